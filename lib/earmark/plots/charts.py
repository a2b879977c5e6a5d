"""The kinds of chart that several notebooks share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from earmark.plots import page

MOST_ROWS = 60
MOST_NUMBERS = 400


def tall(rows: int, width: float = 7) -> tuple[Figure, Axes]:
    drawn = page.figure(width, 1.3 + (0.28 if rows < 20 else 0.18) * rows)
    return drawn, drawn.subplots()


def name_rows(axes: Axes, names: pd.Index) -> np.ndarray:
    axes.set_yticks(range(len(names)), page.legible(axes.figure, names))
    axes.set_ylim(len(names) - 0.4, -0.6)
    return np.arange(len(names))


def heatmap(
    cells: pd.DataFrame, *, title: str, x: str, y: str, unit: str, form: str = "{:.0f}"
) -> None:
    cells = cells.iloc[:MOST_ROWS, :MOST_ROWS]
    side = 0.5 if max(cells.shape) <= 14 else 0.19
    drawn = page.figure(2.6 + max(side * cells.shape[1], 2.5), 1.9 + 0.8 * side * len(cells))
    axes = drawn.subplots()
    lowest = 0 if unit in ("clips", "events") else None
    image = axes.imshow(cells.to_numpy(float), cmap="Blues", aspect="auto", vmin=lowest)
    if cells.size > MOST_NUMBERS:  # otherwise each cell shows its number
        drawn.colorbar(image, label=unit, shrink=0.8)
    name_rows(axes, cells.index)
    names = page.legible(drawn, cells.columns)
    slanted = max(map(len, names)) > (7 if len(names) < 6 else 3)
    axes.set_xticks(
        range(len(names)),
        names,
        rotation=45 * slanted,
        ha="right" if slanted else "center",
        rotation_mode="anchor",
    )
    axes.set(title=title, xlabel=x, ylabel=y, ylim=(len(cells) - 0.5, -0.5))
    for (row, column), value in np.ndenumerate(cells.to_numpy(float)):
        if value and not np.isnan(value) and cells.size <= MOST_NUMBERS:
            colour = "white" if np.asarray(image.norm(value)) > 0.6 else "black"
            place: dict[str, Any] = {"ha": "center", "va": "center", "in_layout": False}
            axes.text(column, row, form.format(value), None, color=colour, size=8, **place)
    page.show(drawn)


def plot_intervals(
    rows: pd.DataFrame, value: str, *, title: str, x: str, zero: bool = False
) -> Figure:
    """A dot for the column `value`, on a line from the column "low" to "high"."""
    drawn, axes = tall(len(rows))
    places = name_rows(axes, rows.index)
    axes.hlines(places, rows["low"], rows["high"], color="C0")
    axes.plot(rows[value], places, "o", color="C0")
    if zero:
        axes.axvline(0, color="grey", linewidth=0.8)
    axes.set(title=title, xlabel=x)
    axes.grid(axis="x", alpha=0.3)
    return drawn
