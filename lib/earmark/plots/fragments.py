"""Pieces of HTML that notebooks and the report share. Users' text is always escaped."""

import base64
import json
from collections.abc import Mapping
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from earmark.inference.decode import mp3
from earmark.inference.waves import Wave
from earmark.system.terminal import presentable

EXCERPT_SECONDS = 3


def table_html(rows: pd.DataFrame, *, index: bool = True) -> str:
    """Whole numbers without decimals, and scores with three."""

    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{3 if abs(value) < 10 else 2}f}"

    named = presentable(rows).rename_axis(index=None, columns=None)
    with pd.option_context("display.max_colwidth", None):
        return named.to_html(float_format=number, na_rep="", border=0, index=index)


def facts_html(values: Mapping[str, Any]) -> str:
    rows, left = "", 'style="text-align:left;vertical-align:top"'
    for name, value in values.items():
        if isinstance(value, Mapping):
            dumps = partial(json.dumps, ensure_ascii=False, default=str)
            value = ", ".join(f"{key} = {dumps(own)}" for key, own in value.items())
        rows += f"<tr><th {left}>{escape(str(name))}</th><td {left}>{escape(str(value))}</td></tr>"
    return f'<table class="facts">{rows}</table>'


def loudest(wave: Wave, rate: int) -> np.ndarray:
    """The excerpt around a clip's loudest sample."""
    length = EXCERPT_SECONDS * rate
    start = int(np.clip(wave.codes.argmax() - length // 3, 0, max(len(wave) - length, 0)))
    return wave.normalised(start, start + length)


def player_html(samples: np.ndarray, rate: int) -> str:
    """A player for a few seconds of sound, as MP3, which every browser plays."""
    samples = np.pad(samples, (0, rate // 10))
    sound = mp3(0.8 * samples / max(np.abs(samples).max(), 1e-9), rate, small=True)
    source = f"data:audio/mpeg;base64,{base64.b64encode(sound).decode()}"
    return f'<audio controls style="height:32px;width:100%" src="{source}"></audio>'
