"""The picture of a recording's scores over time, for `earmark predict --plot`."""

import numpy as np
from matplotlib.figure import Figure

from earmark.inference.events import Timeline
from earmark.plots import page

MOST_CLASSES = 8


def timeline_figure(timeline: Timeline, classes: list[str], name: str) -> Figure:
    """The classes that peak highest. Windows that got no label are grey."""
    spans, top = np.array(timeline.spans), np.argsort(-timeline.scores.max(axis=0))[:MOST_CLASSES]
    drawn = page.figure(9, 2.8)
    axes = drawn.subplots(subplot_kw={"facecolor": "0.88", "ylim": (-0.03, 1.03)})
    labelled = [(start, end - start) for start, end, *_ in timeline.events]
    axes.broken_barh(labelled, (-0.03, 1.06), color="white", linewidth=0)
    lines = axes.plot(
        spans.mean(axis=1), timeline.scores[:, top], ".-" if len(spans) < 100 else "-"
    )
    title = f"{page.short(name, 50)} (grey: silent, unfamiliar or unsure)"
    axes.set(title=title, xlabel="seconds", ylabel="probability", xlim=(0, spans.max()))
    drawn.legend(lines, [classes[at] for at in top], loc="outside right upper")
    return drawn
