"""Tables, sentences, players and figures in a notebook. Users' text is always escaped."""

import base64
import html
import io
import json
import warnings
from collections.abc import Mapping
from typing import Any

import av
import matplotlib as mpl
import numpy as np
import pandas as pd
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure

from earmark.system.terminal import presentable

EXCERPT_SECONDS = 3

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


def table_html(rows: pd.DataFrame, *, index: bool = True) -> str:
    """Whole numbers without decimals, and scores with three."""

    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}"

    named = presentable(rows).rename_axis(index=None, columns=None)
    with pd.option_context("display.max_colwidth", None):
        return named.to_html(float_format=number, na_rep="", border=0, index=index)


def table(rows: pd.DataFrame, *, most: int = 50, empty: str = "None.") -> None:
    if rows.empty:
        say(empty)
        return
    more = f"<p>and {len(rows) - most:,} more</p>" if len(rows) > most else ""
    markup(table_html(rows.head(most), index=not isinstance(rows.index, pd.RangeIndex)) + more)


def facts(values: Mapping[str, Any]) -> None:
    def text(value: Any) -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in value.items())
        return str(value)

    cell = '<{0} style="text-align:left;vertical-align:top">{1}</{0}>'.format
    rows = [
        cell("th", html.escape(k)) + cell("td", html.escape(text(v)))
        for k, v in values.items()
        if v != []
    ]
    markup(f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>")


def figure(width: float, height: float, *, arranged: bool = True) -> Figure:
    return Figure(figsize=(width, height), dpi=90, layout="constrained" if arranged else None)


def picture(drawn: Figure, kind: str = "png", **options: Any) -> bytes:
    data = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a label in a script that the font lacks
        drawn.savefig(data, format=kind, **options)
    return data.getvalue()


def show(drawn: Figure) -> None:
    titles = [drawn.get_suptitle(), *(axes.get_title() for axes in drawn.axes)]
    display(Image(picture(drawn), alt="; ".join(filter(None, titles))))


def short(text: object, most: int = 26) -> str:
    return str(text) if len(str(text)) <= most else f"{str(text)[: most - 1]}…"


def player_html(samples: np.ndarray, rate: int) -> str:
    """A player for a few seconds of sound, as MP3, which every browser plays."""
    samples = np.pad(samples, (0, rate // 10))
    samples = (0.8 * samples / max(np.abs(samples).max(), 1e-9)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
    frame.sample_rate = rate
    data = io.BytesIO()
    with av.open(data, "w", format="mp3") as container:
        stream: Any = container.add_stream("mp3", rate=32000, layout="mono", bit_rate=40000)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    source = f"data:audio/mpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
    return f'<audio controls style="height:32px;width:100%" src="{source}"></audio>'
