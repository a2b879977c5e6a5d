"""Events to be scored, from one annotation file or a folder of them. The audio is optional."""

import os
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from earmark.data.dataset import ABSENT, EVENT_COLUMNS
from earmark.data.options import Columns
from earmark.errors import EarmarkError
from earmark.inference.listing import is_audio
from earmark.readers.annotations import own_name, read_all, set_clock
from earmark.readers.folder import Folder
from earmark.readers.spans import read_annotations, tidied
from earmark.readers.verdicts import judged


def holds_events(path: Path) -> bool:
    """Whether this is a folder or a file of annotations, and not a table of clips."""
    file = read_annotations(path, Columns()) if path.is_file() else None
    if file and file.is_track and file.problems:  # a submission's first columns may be numbers too
        return path.suffix.lower() == ".txt"
    return path.is_dir() or file is not None


def read_events(
    path: Path, *, as_truth: bool = False, classes: Collection[str] = ()
) -> pd.DataFrame:
    """A table of `fname,start,end,label,present`, with `score` if there is one.

    `as_truth` applies any verdicts, which may name `classes`. In a folder that holds both,
    annotations outrank a detector's output. The table's `attrs` are `no_events`, the recordings
    that are said to have none; `audio`, the files that were found; and `notes`.
    """
    if not path.exists():
        raise EarmarkError(f"{path} does not exist.")
    if path.is_dir():
        found = read_all(folder := Folder(path))
    else:
        folder = Folder(path.parent, names=filter(is_audio, os.listdir(path.parent)))
        found = [file] if (file := read_annotations(path, Columns())) else []
    found = [file for file in found if not file.is_output] or found
    if not found:
        raise EarmarkError(f"{path} holds no events: they need a start, an end and a label.")
    problems, named, spans = folder.problems, set(), []
    for file in found:
        problems.include(file.problems)
        if not file.names_files:
            if len(audio := folder.matches(own := own_name(file.path, folder))) == 1:
                own = audio[0]
            named.add(own)
            for span in (*file.spans, *file.empty):
                span.name = own
        set_clock(file, folder)
        named |= {span.name for span in (*file.spans, *file.empty)}
        if as_truth and "verdict" in file.headers:
            known = {*classes, *(span.label for span in file.spans)}
            file.spans = [own for span in file.spans for own in judged(span, known, problems)]
        spans += [span for span in file.spans if span.present != ABSENT]
    problems.raise_if_any(path)
    types, spans = EVENT_COLUMNS | {"score": float}, tidied(spans, folder.notes, classes)
    rows = [
        (span.name, span.start, span.end, span.label, span.present, span.score) for span in spans
    ]
    events = pd.DataFrame(rows, columns=list(types)).astype(types)
    if events["score"].isna().all() and not all(file.is_output for file in found):
        events = events.drop(columns="score")
    files = {}
    for name in named:
        is_there = is_audio(name) and (folder.root / name).is_file()
        if len(audio := [name] if is_there else folder.matches(name)) == 1:
            files[name] = folder.root / audio[0]
    no_events = sorted(named - set(events["fname"]))
    events.attrs = {"no_events": no_events, "audio": files, "notes": folder.notes}
    return events
