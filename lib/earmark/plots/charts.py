"""Charts: heatmaps and intervals for notebooks, and the timeline of `earmark predict --plot`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from earmark.plots import page

if TYPE_CHECKING:
    from earmark.inference.events import Timeline

MOST_ROWS = 60
MOST_NUMBERS = 400  # a heatmap with more cells gets a colour bar in place of their numbers
MOST_CLASSES = 8


def _name_rows(axes: Axes, names: pd.Index) -> np.ndarray:
    """Name the rows from the top down, and return their positions."""
    axes.set_yticks(range(len(names)), list(map(str, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    return np.arange(len(names))


def heatmap(
    table: pd.DataFrame, *, title: str, x: str = "", y: str = "", unit: str = "", decimals: int = 0
) -> None:
    """Show a table of numbers as coloured cells, such as a confusion matrix.

    Args:
        table: Its index and columns name the cells. The first 60 of each are drawn.
        title: The figure's title.
        x, y: What the columns are, and what the rows are.
        unit: What the numbers are, for the colour bar of a large table.
        decimals: Digits after the point. With 0 the numbers are counts, and zeros stay blank.

    Example:
        em.heatmap(pd.crosstab(labels, guesses), title="Confusion matrix", x="guess", y="label")
    """
    table = table.iloc[:MOST_ROWS, :MOST_ROWS]
    values, names = table.to_numpy(float), list(map(str, table.columns))
    side = 0.5 if max(table.shape) <= 14 else 0.2
    margin = 1.3 + 0.07 * min(max(len(str(name)) for name in table.index), page.LONGEST_NAME)
    drawn = page.figure(margin + max(side * len(names), 2.8), 1.9 + 0.8 * side * len(table))
    axes = drawn.subplots()
    image = axes.imshow(values, cmap="Blues", aspect="auto", vmin=None if decimals else 0)
    _name_rows(axes, table.index)
    axes.set_xticks(range(len(names)), names)
    if (longest := max(map(len, names))) > (7 if len(names) < 6 else 3):
        drawn.set_figheight(drawn.get_figheight() + 0.04 * min(longest, page.LONGEST_NAME))
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set(title=title, xlabel=x, ylabel=y)
    if values.size > MOST_NUMBERS:
        drawn.colorbar(image, label=unit, shrink=0.8)
    else:
        for row, column in np.argwhere(np.isfinite(values) if decimals else values > 0):
            colour = "white" if np.asarray(image.norm(values[row, column])) > 0.6 else "black"
            text = f"{values[row, column]:.{decimals}f}"
            axes.text(
                column, row, text, c=colour, size=8, ha="center", va="center", in_layout=False
            )
    page.show(drawn)


def plot_intervals(
    table: pd.DataFrame, value: str, *, title: str, x: str, zero: bool = False
) -> None:
    """Show a dot for each row of a table, on a line that spans its interval.

    Args:
        table: Has the columns `value`, "low" and "high". The first 60 rows are drawn.
        value: The column that gives the dots.
        title: The figure's title.
        x: The label of the horizontal axis.
        zero: Whether to draw a line at zero, as suits a gain.

    Example:
        em.plot_intervals(board, "roc_auc", title="The leaderboard", x="ROC-AUC")
    """
    table = table[:MOST_ROWS]
    drawn = page.figure(5.5, 1.3 + (0.28 if len(table) < 20 else 0.19) * len(table))
    axes = drawn.subplots()
    places = _name_rows(axes, table.index)
    axes.hlines(places, table["low"], table["high"], color="C0")
    axes.plot(table[value], places, "o", color="C0")
    if zero:
        axes.axvline(0, color="grey", linewidth=0.8)
    drawn.suptitle(title)
    drawn.supxlabel(x, size="medium")
    axes.grid(axis="x", alpha=0.3)
    page.show(drawn)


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
