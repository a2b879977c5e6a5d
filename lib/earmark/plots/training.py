"""Pictures of one training."""

from typing import Any

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.inference.logits import probabilities
from earmark.plots import page, sounds
from earmark.plots.fragments import loudest
from earmark.plots.over_time import scores_over_time
from earmark.training.batches import Batch
from earmark.training.heads import Score
from earmark.training.loop import History
from earmark.training.model import Model
from earmark.training.ridge import Ridge


def label_of(split: Clips, row: int, classes: list[str]) -> str:
    targets = split.targets[row]
    return ", ".join(np.array(classes)[(targets == targets.max()) & (targets > 0)])


def examples(batch: Batch, classes: list[str], rate: int, most: int = 3) -> None:
    """The first examples of a batch as the network gets them: waveforms, or spectrograms."""
    titles = [
        " + ".join(
            f"{row[at]:.2f} {classes[at]}" for at in np.argsort(-row)[:3] if row[at] >= 0.005
        )
        for row in np.asarray(batch.targets)[:most]
    ]
    inputs = np.asarray(batch.inputs)[:most]
    if inputs.ndim == 2:
        excerpts = inputs[:, : page.EXCERPT_SECONDS * rate]
        sounds.cards(
            [(title, "the target", x) for title, x in zip(titles, excerpts, strict=True)], rate
        )
        return
    drawn = page.figure(10, 2.4)
    for axes, title, x in zip(
        drawn.subplots(1, most), page.legible(drawn, titles, 44), inputs, strict=False
    ):
        levels = x.reshape(len(x), -1).T
        levels = np.log(levels + 1e-3 * levels.max() + 1e-12) if levels.min() >= 0 else levels
        axes.imshow(levels, origin="lower", aspect="auto", cmap="magma")
        axes.set(title=title, xlabel="frame", ylabel="mel band")
    page.show(drawn)


def sizes(**parts: Any) -> None:
    """The trainable parameters of each Keras model or PyTorch module, and of all of them."""

    def count(part: Any) -> int:
        weights = getattr(part, "trainable_weights", None)
        weights = [w for w in part.parameters() if w.requires_grad] if weights is None else weights
        return sum(int(np.prod(weight.shape)) for weight in weights)

    counts = {name: count(part) for name, part in parts.items()}
    each = ", ".join(f"{name} {size:,}" for name, size in counts.items())
    page.say(f"{sum(counts.values()):,} trainable parameters: {each}.")


def plot_history(history: History) -> None:
    points = history.table()
    checked = points.dropna(subset="validation")
    drawn = page.figure(10, 2.7)
    loss, rate, *rest = drawn.subplots(1, 3 if len(checked) else 2)
    loss.plot(points["step"], points["loss"], marker=".")
    loss.set(title="Training loss", xlabel="step", ylabel="loss")
    rate.plot(points["step"], points["learning_rate"], marker=".")
    rate.set(title="Schedule", xlabel="step", ylabel="learning rate", ylim=(0, None))
    for axes in rest:
        axes.plot(checked["step"], checked["validation"], marker=".")
        axes.plot(history.best_step, history.best_score, "o", color="C1", label="kept")
        axes.set(title="Validation slice", xlabel="step", ylabel="score (higher is better)")
        axes.legend()
    page.show(drawn)
    resumed = f", resumed at step {', '.join(map(str, history.resumed_at))}" * bool(
        history.resumed_at
    )
    page.say(f"{history.step:,} steps in {history.seconds:,.0f} s{resumed}.")


def score_by_size(features: np.ndarray, train: Clips, score: Score) -> None:
    """A ridge head's left-out score on a quarter, a half and all of the training sources."""
    sources = np.unique(train.groups, return_inverse=True)[1]
    order = np.argsort(np.random.default_rng(0).permutation(sources.max() + 1)[sources])[:1000]
    sizes, values = sorted({max(len(order) // part, 2) for part in (4, 2, 1)}), []
    for rows in (order[:size] for size in sizes):
        left_out = Ridge(features[rows], train.groups[rows]).left_out(train.targets[rows], 0.1)
        scores = probabilities(10 * left_out - 5, multilabel=train.multilabel)
        values.append(score(train.targets[rows], scores))
    drawn = page.figure(5.5, 2.4, arranged=False)
    drawn.subplots_adjust(0.14, 0.2, 0.97, 0.87)
    axes = drawn.subplots()
    axes.plot(sizes, values, marker=".")
    axes.set(
        title="Score within the training folds",
        xlabel="training clips",
        ylabel="score",
        xticks=sizes,
    )
    page.show(drawn)


def masking(history: History, split: Clips, classes: list[str]) -> None:
    """How much the mask dropped as training went on, and the clips that it dropped most."""
    if not history.dropped:
        page.say("Nothing was dropped: the mask is off, or every clip is verified.")
        return
    drawn, points = page.figure(8, 2.4), history.table()
    axes = drawn.subplots()
    axes.plot(points["step"], 100 * points["dropped"], marker=".")
    axes.set(
        title="Examples dropped by the mask", xlabel="step", ylabel="% of a batch", ylim=(0, None)
    )
    page.show(drawn)
    worst = sorted(
        history.dropped, key=lambda row: -history.dropped[row] / (history.drawn[row] + 2)
    )[:3]
    shown = [
        (
            f"Labelled {label_of(split, int(row), classes)}",
            f"{split.names[int(row)]}: dropped {history.dropped[row]} of {history.drawn[row]}",
            loudest(split.wave(int(row)), split.rate),
        )
        for row in worst
    ]
    sounds.cards(shown, split.rate)


def one_clip(model: Model, clip: Clips, classes: list[str]) -> None:
    """The scores of a clip's windows, and its first ten seconds to play."""
    wave = clip.wave(0)
    centres = (model.windows.starts(wave) + min(model.windows.length, len(wave)) / 2) / clip.rate
    scores = model.over_time(next(model.outputs(clip)), multilabel=clip.multilabel)
    title = f"{clip.names[0]}, labelled {label_of(clip, 0, classes)}"
    page.show(scores_over_time(pd.DataFrame(scores, centres, classes), title))
    page.markup(page.player_html(wave.normalised(0, 10 * clip.rate), clip.rate))
