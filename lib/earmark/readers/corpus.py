"""Which clips of a pretraining corpus come from the same recordings as the target data."""

import re

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.group_rules import known
from earmark.data.groups import distinctive_audio
from earmark.inference.text import column_key

FREESOUND_COLUMNS = {"freesound", "srcfile", "fs"}  # as data sets name Freesound's own number
COUNTER = re.compile(r"\d{1,4}")


def overlap(corpus: Dataset, target: Dataset) -> dict[str, pd.Series]:
    """By what is shared, a mask of the corpus's clips. The target's test clips count too.

    Groups are compared with groups, and with an unused column of the same name. Under different
    names, a small number is each table's own counter and matches nothing.
    """
    audio = distinctive_audio(corpus.clips)
    shared = {"audio": (audio != "") & audio.isin(target.clips["audio_id"])}
    kinds = {_kind(data.grouped_by) for data in (corpus, target) if data.grouped_by}
    for name, ours in _identifiers(corpus, kinds).items():
        for other, theirs in _identifiers(target, kinds).items():
            values = set(theirs) - {""}
            if _kind(name) != _kind(other):
                both_group = (name, other) == (corpus.grouped_by, target.grouped_by)
                values = {value for value in values if both_group and not COUNTER.fullmatch(value)}
            shared[name] = ours.isin(values) | shared.get(name, False)
    return {what: mask for what, mask in shared.items() if mask.any()}


def _kind(header: str) -> str:
    name = column_key(header).removesuffix("id")
    return "freesound" if name in FREESOUND_COLUMNS else name


def _identifiers(data: Dataset, kinds: set[str]) -> dict[str, pd.Series]:
    columns = {name: data.column(name) for name in data.extras if _kind(name) in kinds}
    columns |= {data.grouped_by: data.clips["group"]} if data.grouped_by else {}
    return {name: known(values) for name, values in columns.items()}
