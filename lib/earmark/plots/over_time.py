"""Pictures of scores over time."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from earmark.inference.timeline import Timeline
from earmark.plots import page


def scores_over_time(scores: pd.DataFrame, title: str, most: int = 5) -> Figure:
    """The classes that peak highest. `scores` is indexed by seconds."""
    drawn = page.figure(9, 2.8)
    axes = drawn.subplots()
    top = scores.max().sort_values(ascending=False).index[:most]
    lines = axes.plot(scores.index, scores[top], marker="." * (len(scores) < 100), linewidth=1.2)
    axes.set(
        title=page.short(title, 90), xlabel="seconds", ylabel="probability", ylim=(-0.03, 1.03)
    )
    drawn.legend(
        lines, [f" {name}" for name in page.legible(drawn, top, 26)], loc="outside right upper"
    )
    return drawn


def timeline_figure(timeline: Timeline, classes: list[str], name: str) -> Figure:
    """With the windows that got no label in grey."""
    spans = np.array(timeline.spans)
    scores = pd.DataFrame(timeline.scores, spans.mean(axis=1), classes)
    drawn = scores_over_time(scores, f"{name} (grey: silent, unfamiliar or unsure)", 8)
    sure = [(start, end - start) for start, end, _ in timeline.events()]
    for bars, colour in (([(0, spans.max())], "0.88"), (sure, "white")):
        drawn.axes[0].broken_barh(bars, (-0.03, 1.06), color=colour, linewidth=0, zorder=0)
    return drawn
