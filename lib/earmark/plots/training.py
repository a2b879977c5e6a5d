"""The picture of a training's history."""

import pandas as pd

from earmark.plots import page
from earmark.training.loop import History

TITLES = {
    "loss": "Training loss",
    "learning_rate": "Learning rate",
    "validation": "Validation score (higher is better)",
    "dropped": "Share of examples with no loss",
}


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
