"""Tables, sentences, players and figures in a notebook. Users' text is always escaped."""

import html
import io
import warnings
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib as mpl
import pandas as pd
from IPython.display import HTML, Image, display
from matplotlib import font_manager
from matplotlib.figure import Figure

from earmark.plots.fragments import EXCERPT_SECONDS as EXCERPT_SECONDS
from earmark.plots.fragments import facts_html, table_html
from earmark.plots.fragments import player_html as player_html

_keys: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()  # by figure: numbered names

warnings.filterwarnings("ignore", "IProgress not found")  # tqdm, on import, wants widgets
mpl.rcParams.update(
    {
        "text.parse_math": False,
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


def markup(fragment: str) -> None:
    """Show HTML that is already escaped. The classes keep MathJax off any `$` in it."""
    display(HTML(f'<div class="tex2jax_ignore mathjax_ignore">{fragment}</div>'))


def say(*lines: str) -> None:
    if lines:
        markup("".join(f"<p>{html.escape(line)}</p>" for line in lines))


def table(rows: pd.DataFrame, *, most: int = 50, empty: str = "None.") -> None:
    if rows.empty:
        say(empty)
        return
    more = f"<p>and {len(rows) - most:,} more</p>" if len(rows) > most else ""
    markup(table_html(rows.head(most), index=not isinstance(rows.index, pd.RangeIndex)) + more)


def facts(values: Mapping[str, Any]) -> None:
    markup(facts_html(values))


def figure(width: float, height: float, *, arranged: bool = True) -> Figure:
    return Figure(figsize=(width, height), dpi=90, layout="constrained" if arranged else None)


def picture(drawn: Figure, kind: str = "png", **options: Any) -> bytes:
    data = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a label in a script that the font lacks
        drawn.savefig(data, format=kind, **options)
    return data.getvalue()


def show_figure(drawn: Figure) -> None:
    titles = [drawn.get_suptitle(), *(axes.get_title() for axes in drawn.axes)]
    display(Image(picture(drawn), metadata={"alt": "; ".join(filter(None, titles))}))
    if key := _keys.get(drawn):
        say("In the picture: " + "; ".join(f"{mark} is {name}" for name, mark in key.items()) + ".")


def legible(drawn: Any, names: Iterable[object], most: int = 34) -> list[str]:
    """Names for a figure. One that is too long, or that the font lacks, gets a number.

    `show` gives those names in full under the figure.
    """
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    key, shown = _keys.setdefault(drawn, {}), []
    for name in map(str, names):
        drawable = all(font.get_char_index(ord(letter)) for letter in name)
        if drawable and len(name) <= most:
            shown.append(name)
        else:
            mark = key.setdefault(name, f"#{len(key) + 1}")
            shown.append(f"{mark} {short(name, most - 4)}" if drawable else mark)
    return shown


def short(text: object, most: int = 26) -> str:
    return str(text) if len(str(text)) <= most else f"{str(text)[: most - 1]}…"


def show(*items: Any, rows: int = 50, empty: str = "None.") -> None:
    """Display sentences, DataFrames, mappings of facts and figures. Text is never read as markup."""
    for item in items:
        if isinstance(item, pd.DataFrame):
            table(item, most=rows, empty=empty)
        elif isinstance(item, Mapping):
            facts(item)
        elif isinstance(item, Figure):
            show_figure(item)
        else:
            say(str(item))
