"""Pictures of one training, and of scores over time."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from earmark.data.split import Split
from earmark.display import page, sounds
from earmark.scoring.metrics import main_metric, score
from earmark.system.terminal import HEADINGS
from earmark.training.batches import mix, random_crop
from earmark.training.loop import History
from earmark.training.ridge import Ridge


def label_of(split: Split, row: int, classes: list[str]) -> str:
    targets = split.targets[row]
    return ", ".join(np.array(classes)[(targets == targets.max()) & (targets > 0)])


def mixup_example(split: Split, classes: list[str], *, share: float, samples: int) -> None:
    """Two clips of different classes and their mixture, made by the function that training uses."""
    rows = (0, int(np.abs(split.targets - split.targets[0]).sum(axis=1).argmax()))
    length = min(max(samples, split.rate), page.EXCERPT_SECONDS * split.rate)
    a, b = (
        random_crop(sounds.loudest(split.wave(row), split.rate)[:length], length, None)
        for row in rows
    )
    first, second = (label_of(split, row, classes) for row in rows)
    target = f"target: {share:.1f} {first} + {1 - share:.1f} {second}"
    shown = [(first, "the dominant clip", a), (second, "a random other clip", b)]
    sounds.cards([*shown, ("Their mixture", target, mix(a, b, share, spectra=False))], split.rate)


def learning_curves(history: History, *, multilabel: bool) -> None:
    points = history.table()
    checked = points.dropna(subset="validation")
    drawn = page.figure(10, 2.7)
    loss, rate, *rest = drawn.subplots(1, 3 if len(checked) else 2)
    loss.plot(points["step"], points["loss"], marker=".")
    loss.set(title="Training loss", xlabel="step", ylabel="cross-entropy (nats)")
    rate.plot(points["step"], points["learning_rate"], marker=".")
    rate.set(title="Schedule", xlabel="step", ylabel="learning rate", ylim=(0, None))
    for axes in rest:
        metric = main_metric(multilabel)
        axes.plot(checked["step"], checked["validation"], marker=".")
        axes.plot(history.best_step, history.best_score, "o", color="C1", label="kept")
        axes.set(title="Validation slice", xlabel="step", ylabel=HEADINGS.get(metric, metric))
        axes.legend()
    page.show(drawn)
    resumed = f", resumed at step {', '.join(map(str, history.resumed_at))}" * bool(
        history.resumed_at
    )
    page.say(f"{history.step:,} steps in {history.seconds:,.0f} s{resumed}.")


def score_by_size(features: np.ndarray, train: Split, *, penalty: float) -> None:
    """A ridge head's leave-one-out score on growing parts of the training clips."""
    order = np.random.default_rng(0).permutation(len(train))[:1500]
    sizes = np.unique(np.linspace(0, len(order), 7)[1:].round().astype(int).clip(min=1))
    metric, values = main_metric(train.multilabel), []
    for rows in (order[:size] for size in sizes):
        targets = train.targets[rows]
        values.append(score(targets, Ridge(features[rows], penalty).left_out(targets), metric))
    drawn = page.figure(6, 2.6)
    axes = drawn.subplots()
    axes.plot(sizes, values, marker=".")
    axes.set(
        title="Leave-one-out score within the training folds",
        xlabel="training clips",
        ylabel=HEADINGS.get(metric, metric),
    )
    page.show(drawn)


def masking(history: History, split: Split, classes: list[str]) -> None:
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
            sounds.loudest(split.wave(int(row)), split.rate),
        )
        for row in worst
    ]
    sounds.cards(shown, split.rate)


def scores_over_time(scores: pd.DataFrame, title: str, most: int = 5) -> Figure:
    """The classes that peak highest. `scores` is indexed by seconds."""
    drawn = page.figure(9, 2.8)
    axes = drawn.subplots()
    top = scores.max().sort_values(ascending=False).index[:most]
    lines = axes.plot(
        scores.index, scores[top], marker="." if len(scores) < 100 else "", linewidth=1.2
    )
    axes.set(
        title=page.short(title, 90), xlabel="seconds", ylabel="probability", ylim=(-0.03, 1.03)
    )
    drawn.legend(lines, [f" {page.short(name)}" for name in top], loc="outside right upper")
    return drawn


def timeline_figure(table: pd.DataFrame, name: str) -> Figure:
    """A tagger's timeline, with the windows that got no label in grey."""
    spans = table.index.to_frame().to_numpy(float)
    drawn = scores_over_time(
        table.iloc[:, 1:].set_axis(spans.mean(axis=1)), f"{name} (grey: silent or unsure)", 8
    )
    sure = [(start, end - start) for start, end in spans[table.iloc[:, 0] != ""]]
    for bars, colour in (([(0, spans.max())], "0.88"), (sure, "white")):
        drawn.axes[0].broken_barh(bars, (-0.03, 1.06), color=colour, linewidth=0, zorder=0)
    return drawn
