"""Sentences, tables and figures in a notebook. Users' text is never read as markup."""

import html
import io
import re
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd
from IPython.display import HTML, Image, display
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text

from earmark.plots.fragments import facts_html, table_html

DPI = 90
LONGEST_NAME = 34  # characters, on an axis or in a legend
POWER_OF_TEN = re.compile(
    r"\$(\\times)?\\mathdefault(\\times|[-−\d.^{}])+\$"
)  # a log axis's own labels


def show(*items: Any, rows: int = 50, empty: str = "None.") -> None:
    """Display sentences, tables, mappings and matplotlib figures in a notebook.

    Text is never read as HTML or LaTeX, so a class may be named `$x_$`. In a figure, a name that is
    too long, or in a script that the font lacks, is drawn as a number and given in full below. For
    a figure with math text of your own, use `plt.show()`.

    Args:
        items: Strings, DataFrames, Series, mappings or figures. A pyplot figure is closed.
        rows: The most rows of a table to show.
        empty: What to say in place of a table with no rows.

    Example:
        figure, axes = plt.subplots(layout="constrained")
        axes.barh(counts.index, counts)
        em.show(f"There are {len(counts)} classes.", counts, figure)
    """
    for item in items:
        match item:
            case pd.DataFrame() | pd.Series() if item.empty:
                show(empty)
            case pd.DataFrame() | pd.Series():
                table = pd.DataFrame(item.head(rows))
                more = f"<p>and {len(item) - rows:,} more</p>" if len(item) > rows else ""
                markup(table_html(table, index=not isinstance(item.index, pd.RangeIndex)) + more)
            case Mapping():
                markup(facts_html(item))
            case Figure():
                _show_figure(item)
            case _:
                markup(f"<p>{html.escape(str(item))}</p>")


def markup(fragment: str) -> None:
    """Show HTML that is already escaped. The classes keep MathJax off any `$` in it."""
    display(HTML(f'<div class="tex2jax_ignore mathjax_ignore">{fragment}</div>'))


def figure(width: float, height: float, *, arranged: bool = True) -> Figure:
    """A figure that pyplot doesn't know of. Without `arranged`, it draws several times faster."""
    return Figure(figsize=(width, height), dpi=DPI, layout="constrained" if arranged else None)


def picture(drawn: Figure, kind: str = "png", **options: Any) -> bytes:
    """The figure as an image file, with no text typeset as math."""
    _keep_names_readable(drawn)
    data = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a crowded layout
        drawn.savefig(data, format=kind, dpi=DPI, **options)
    return data.getvalue()


def _show_figure(drawn: Figure) -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(drawn)  # or Jupyter would show it a second time
    titles = [drawn.get_suptitle(), *(axes.get_title() for axes in drawn.axes)]
    numbers = _keep_names_readable(drawn)
    display(Image(picture(drawn), metadata={"alt": "; ".join(filter(None, titles))}))
    if numbers:
        key = "; ".join(f"{number} is {name}" for name, number in numbers.items())
        show(f"In the picture: {key}.")


def _keep_names_readable(drawn: Figure) -> dict[str, str]:
    """Turn off math text, and number each name that is too long or can't be drawn."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    numbers: dict[str, str] = {}

    def readable(name: str, most: int = LONGEST_NAME) -> str:
        drawable = all(letter == "\n" or font.get_char_index(ord(letter)) for letter in name)
        if drawable and len(name) <= most:
            return name
        number = numbers.setdefault(name, f"#{len(numbers) + 1}")
        return f"{number} {short(name, most - 4)}" if drawable else number

    for axis in (axis for axes in drawn.axes for axis in (axes.xaxis, axes.yaxis)):
        names = [label.get_text() for label in axis.get_ticklabels()]
        if (shown := [readable(name) for name in names]) != names:
            axis.set_ticks(axis.get_ticklocs(), shown)
    for legend in drawn.findobj(Legend):
        for text in legend.get_texts():
            text.set_text(readable(text.get_text()))
    for text in drawn.findobj(Text):
        if "$" in text.get_text() and not POWER_OF_TEN.fullmatch(text.get_text()):
            text.set_parse_math(False)
        text.set_text(readable(text.get_text(), sys.maxsize))
    return numbers


def short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
