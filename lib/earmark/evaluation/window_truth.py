"""The true labels of a submission's windows, from a table of spans in the same recordings."""

import posixpath
from collections import defaultdict
from pathlib import Path

import pandas as pd

from earmark.data import labels
from earmark.errors import EarmarkError, format_list
from earmark.inference.names import stem
from earmark.inference.submission_format import last_ends, place, row_id, window_seconds
from earmark.readers.event_tables import read_events
from earmark.readers.spans import UNNAMED


def window_answers(rows: list[str], truth: Path) -> tuple[pd.DataFrame, list[str]]:
    """The label and usage of each scored row, and remarks. A window has each label that touches it.

    Where the spans are themselves windows, those that are not listed are unknown. Between spans of
    any other kind, time is background.
    """
    events, window = read_events(truth), window_seconds(rows)
    stems = events["fname"].map(_stem)
    named, submitted = {*stems, *map(_stem, events.attrs["no_events"])}, last_ends(rows)
    if named.isdisjoint(submitted):
        raise EarmarkError(
            f"The submission and {truth} have no recording in common: one has "
            f"{format_list(submitted, 3)}, and the other {format_list(sorted(named), 3) or 'none'}."
        )
    heard: dict[str, set[str]] = defaultdict(set)
    for name, (start, end, label) in zip(
        stems, events[["start", "end", "label"]].to_numpy(), strict=True
    ):
        for number in range(int(start // window), -int(-end // window)):
            heard[row_id(name, window * (number + 1))] |= {label} - {"nocall", UNNAMED}
    if ((events["start"] % window == 0) & (events["end"] - events["start"] == window)).all():
        background = named - set(stems)
        scored = [*heard, *(row for row in rows if place(row)[0] in background)]
    else:
        scored = [row for row in rows if place(row)[0] in named]
        scored += [row for row in heard if place(row)[0] not in submitted]
    cells = [labels.join(sorted(heard[row])) for row in scored]
    note = f"{len(scored):,} of the {len(rows):,} rows are windows that {truth.name} covers."
    return pd.DataFrame({"label": cells, "usage": ""}, scored), [note]


def _stem(name: str) -> str:
    return stem(posixpath.basename(name.replace("\\", "/")))
