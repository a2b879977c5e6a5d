"""`earmark score` against annotations: of detected events, or of a submission's windows."""

import math
import posixpath
from collections import defaultdict
from pathlib import Path

import pandas as pd

from earmark.data import labels
from earmark.data.dataset import PRESENT
from earmark.errors import EarmarkError, format_list
from earmark.evaluation.event_metrics import event_scores
from earmark.inference.decode import stated_seconds
from earmark.inference.names import NameIndex, stem
from earmark.inference.submission_format import last_ends, place, row_id, window_seconds
from earmark.readers.event_tables import read_events
from earmark.readers.problems import listed
from earmark.readers.spans import UNNAMED


def grade_events(
    found_path: Path, truth_path: Path
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The tables of `event_scores` over the recordings that the truth names, and notes."""
    found = read_events(found_path)
    truth = read_events(truth_path, as_truth=True, classes=set(found["label"]))
    names, audio = sorted({*truth["fname"], *truth.attrs["no_events"]}), truth.attrs["audio"]
    detected = sorted({*found["fname"], *found.attrs["no_events"]})
    true_names = _in_common(detected, names, truth_path)
    unscored = sorted(set(found["fname"]) - true_names.keys())
    notes = [*truth.attrs["notes"], *found.attrs["notes"]]
    notes += listed({f"Recordings that {truth_path.name} doesn't name are not scored": unscored})
    found = found[(found["present"] == PRESENT) & found["fname"].isin(true_names)]
    spell = labels.speller(truth["label"])
    found = found.assign(fname=found["fname"].map(true_names), label=found["label"].map(spell))

    last = pd.concat([truth, found]).replace({"end": {math.inf: 0}}).groupby("fname")["end"].max()
    lengths = {name: stated_seconds(path) for name, path in audio.items()}
    seconds = pd.Series({name: lengths.get(name) or last.get(name, 0.0) for name in names})
    truth["end"] = truth["end"].replace(math.inf, math.nan).fillna(truth["fname"].map(seconds))
    if len(audio) < len(names):
        notes.append(
            "A recording whose audio is not beside the truth is taken to end with its last event, "
            "so false alarms an hour may be too high."
        )
    notes.append(
        f"{len(found):,} detections against {(truth['present'] == PRESENT).sum():,} events "
        f"in {len(names):,} recordings, with 95% intervals by recording:"
    )
    return *event_scores(found, truth[truth["start"] < truth["end"]], seconds), notes


def window_answers(rows: list[str], truth: Path) -> tuple[pd.DataFrame, list[str]]:
    """The label and usage of each scored row, and notes. A window has each label that touches it.

    Where the spans are themselves windows, those that are not listed are unknown. Between spans of
    any other kind, time is background.
    """
    events, window = read_events(truth, as_truth=True), window_seconds(rows)
    submitted, names = last_ends(rows), sorted({*events["fname"], *events.attrs["no_events"]})
    stems = {name: stem(posixpath.basename(name.replace("\\", "/"))) for name in names}
    stems |= _in_common(names, list(submitted), truth)
    present: dict[str, set[str]] = defaultdict(set)
    unknown = set()
    for name, start, end, label, state in events.iloc[:, :5].to_numpy():
        end = submitted.get(stems[name], start) if end == math.inf else end
        for number in range(int(start // window), math.ceil(end / window)):
            row = row_id(stems[name], window * (number + 1))
            present[row] |= {label} - {"nocall", UNNAMED}
            if state != PRESENT:
                unknown.add(row)
    if ((events["start"] % window == 0) & (events["end"] - events["start"] == window)).all():
        background = {stems[name] for name in events.attrs["no_events"]}
        scored = [*present, *(row for row in rows if place(row)[0] in background)]
    else:
        covered = set(stems.values())
        scored = [row for row in rows if place(row)[0] in covered]
        scored += [row for row in present if place(row)[0] not in submitted]
    cells = {row: labels.join(sorted(present[row])) for row in scored if row not in unknown}
    note = f"{len(cells):,} of the {len(rows):,} rows are windows that {truth.name} covers."
    return pd.DataFrame({"label": list(cells.values()), "usage": ""}, list(cells)), [note]


def _in_common(names: list[str], others: list[str], truth: Path) -> dict[str, str]:
    """Which of `others` each name is. Either side may leave out extensions and outer folders."""
    found = NameIndex(others, strict=True).find_all(names)
    if names and not found:
        raise EarmarkError(
            f"{truth} and what is scored have no recording in common: one has "
            f"{format_list(names, 3)}, and the other {format_list(others, 3) or 'none'}."
        )
    return found
