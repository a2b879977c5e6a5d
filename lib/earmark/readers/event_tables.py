"""Events from one annotation file or a folder of them, with no need for the audio."""

from pathlib import Path

import pandas as pd

from earmark.data.options import Columns
from earmark.errors import EarmarkError
from earmark.readers.annotations import own_recordings, read_all, read_annotations
from earmark.readers.audacity import TRACK
from earmark.readers.folder import Folder
from earmark.readers.problems import Problems
from earmark.readers.spans import Annotations, settled


def holds_events(path: Path) -> bool:
    """Whether this is a folder, or a file with a start and an end in each row."""
    file = read_annotations(path, Columns()) if path.is_file() else None
    return path.is_dir() or bool(file and (file.kind != TRACK or path.suffix.lower() != ".csv"))


def read_events(path: Path, columns: Columns | None = None) -> pd.DataFrame:
    """`fname,start,end,label`, and `score` if there is one.

    `attrs["no_events"]` lists the recordings that are said to have none, and `attrs["notes"]` what
    was changed in reading. In a folder that holds both, annotations outrank a detector's output.
    """
    columns, problems = columns or Columns(), Problems()
    if not path.exists():
        raise EarmarkError(f"{path} does not exist.")
    folder = Folder(path) if path.is_dir() else None
    files = read_all(folder, columns) if folder else [read_annotations(path, columns)]
    found = [file for file in files if file]
    found = [file for file in found if not file.is_output] or found
    if not found:
        raise EarmarkError(
            f"{path} holds no events: they need a start, an end or a length, and a label."
        )
    named = set()
    for file in found:
        problems.include(file.problems)
        own = "" if file.names_files else _own_name(file, folder)
        for span in (*file.spans, *file.empty):
            span.name = span.name or own
        named |= {own, *(span.name for span in file.empty)} - {""}
    problems.raise_if_any(path)
    notes: list[str] = []
    spans = settled([span for file in found for span in file.spans], notes)
    types = {"fname": str, "start": float, "end": float, "label": str, "score": float}
    rows = [(span.name, span.start, span.end, span.label, span.score) for span in spans]
    events = pd.DataFrame(rows, columns=list(types)).astype(types)
    if events["score"].isna().all() and not all(file.is_output for file in found):
        events = events.drop(columns="score")
    events.attrs = {"no_events": sorted(named - set(events["fname"])), "notes": notes}
    return events


def _own_name(file: Annotations, folder: Folder | None) -> str:
    if folder is None:
        return file.recording_name
    beside = file.path.with_name(file.recording_name).relative_to(folder.root).as_posix()
    return audio[0] if len(audio := own_recordings(file, folder)) == 1 else beside
