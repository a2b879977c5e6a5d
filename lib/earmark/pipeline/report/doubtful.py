"""The page of doubtful labels, with a player for every one."""

import os
from contextlib import suppress
from html import escape
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.pipeline.report.document import BACK, document
from earmark.plots.fragments import EXCERPT_SECONDS, loudest, player_html

MOST_EXCERPTS = 200  # each adds 20 kB to the page
RATE = 32000


def doubtful_page(out: Path, dataset: Dataset, file: str, suspects: pd.DataFrame) -> str:
    rows = dataset.train.loc[suspects.index]
    cards = [
        f"<li><b>{escape(row['label'] or 'no label')}</b>, or {escape(row['suggested'])}? "
        f"({row['score']:.2f})<br><small>{escape(row['fname'])}</small>"
        f"{_player(out, dataset, rows[at : at + 1], excerpt=at < MOST_EXCERPTS)}</li>"
        for at, row in enumerate(suspects.to_dict("records"))
    ]
    later = f" After the first {MOST_EXCERPTS}, it is the whole file from the data folder."
    body = (
        f"{BACK}<h1>Doubtful labels</h1>"
        f'<p>The {len(suspects):,} clips of <a href="../{quote(file)}">{escape(file)}</a>, '
        "likeliest mistake first: the label, what was heard, and the chance of a wrong label. "
        f"A player has the loudest {EXCERPT_SECONDS} seconds.{later * (len(cards) > MOST_EXCERPTS)}"
        f'</p><ol class="clips">{"".join(cards)}</ol>'
    )
    return document("Doubtful labels", body)


def _player(out: Path, dataset: Dataset, row: pd.DataFrame, *, excerpt: bool) -> str:
    if excerpt:
        with suppress(EarmarkError, OSError):  # the file has changed since it was read
            (wave,) = dataset.split(row, RATE).waves()
            return player_html(loudest(wave, RATE), RATE)
    path = os.path.relpath(dataset.root / row["path"].iloc[0], out / "report")
    source = quote(os.fsencode(Path(path).as_posix()))
    return f'<audio controls preload="none" src="{source}"></audio>'
