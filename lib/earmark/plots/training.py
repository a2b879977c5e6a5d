"""Pictures of a training batch and of a training's history."""

import numpy as np
import pandas as pd

from earmark.plots import page, sounds
from earmark.training.batches import Batch
from earmark.training.loop import History

EXAMPLES_SHOWN, LABELS_SHOWN = 3, 3
TITLES = {
    "loss": "Training loss",
    "learning_rate": "Learning rate",
    "validation": "Validation score (higher is better)",
    "dropped": "Share of examples with no loss",
}


def plot_batch(batch: Batch, classes: list[str], *, sample_rate: int | None = None) -> None:
    """Show the first three examples of a batch, with their targets.

    Args:
        batch: its inputs are (examples, samples) waveforms, which get players, or
            (examples, frames, bands) spectrograms. Its targets are (examples, classes).
        classes: the class names, `run.classes`.
        sample_rate: of waveforms, in hertz.

    Example:
        em.plot_batch(examples(np.random.default_rng(0)), run.classes, sample_rate=16000)
    """
    inputs, targets = (np.asarray(part)[:EXAMPLES_SHOWN] for part in batch[:2])
    labels = [pd.Series(row, classes).nlargest(LABELS_SHOWN).round(2) for row in targets]
    terms = [[f"{value:.2f} {name}" for name, value in own.items() if value] for own in labels]
    if inputs.ndim == 2:
        sounds.play(inputs, [" + ".join(own) for own in terms], sample_rate=sample_rate)
        return
    figure = page.figure(10, 2.8)
    for axes, own, x in zip(figure.subplots(1, EXAMPLES_SHOWN), terms, inputs, strict=False):
        levels = np.log(x + 1e-3 * x.max() + 1e-12) if x.min() >= 0 else x
        axes.imshow(np.squeeze(levels).T, origin="lower", aspect="auto", cmap="magma")
        axes.set(title="\n".join(own), xlabel="frame", ylabel="mel band")
    page.show(figure)


def plot_history(history: History | pd.DataFrame) -> None:
    """Plot the loss, the learning rate and any validation score of a training.

    Args:
        history: what `run.fit` returns, or a table with a row for each epoch or `step`. Each
            column of numbers gets a panel, unless it is empty or all zeros.

    Example:
        em.plot_history(run.fit(learner, examples, schedule))
    """
    table = history if isinstance(history, pd.DataFrame) else history.table()
    unit = "step" if "step" in table else "epoch"
    table = (table.set_index(unit) if unit in table else table).select_dtypes("number")
    names = [name for name in table if table[name].any()]
    figure = page.figure(3.4 * max(len(names), 1), 2.7)
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(1, len(names), number)
        axes.plot(table[name].dropna(), marker=".")
        axes.set(title=TITLES.get(str(name), name), xlabel=unit, ylabel=str(name).replace("_", " "))
    page.show(figure)
    if isinstance(history, History):
        lines = [f"{history.step:,} steps took {history.seconds:,.0f} s."]
        lines += [f"Training resumed at step {step:,}." for step in history.resumed_at]
        if history.best_step:
            lines.append(f"The weights of step {history.best_step:,} scored best, and were kept.")
        page.show(" ".join(lines))
