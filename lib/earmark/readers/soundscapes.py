"""Competitions like BirdCLEF: labelled clips, and soundscapes that are scored window by window."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from earmark.data import labels
from earmark.inference import submission_format
from earmark.inference.names import folder_words, stem
from earmark.inference.text import column_key
from earmark.readers.annotations import describe, located
from earmark.readers.folder import Folder
from earmark.readers.layout import Layout
from earmark.readers.listings import UNLABELLED_WORDS, Listing, is_sample_submission
from earmark.readers.problems import Problems
from earmark.readers.spans import Annotations
from earmark.readers.tables import header_with, read_table

SOUNDSCAPE_WORDS = {"soundscape", "soundscapes"}


@dataclass(frozen=True)
class WindowSample:
    """A sample submission whose rows are `<stem>_<end second>`."""

    path: Path
    header: list[str]
    rows: list[str]
    window: int


def window_sample(folder: Folder) -> WindowSample | None:
    for path in filter(is_sample_submission, folder.tables):
        table = read_table(path, lambda rows: 0 if rows else None)
        rows = [cells[0] for _, cells in table.rows] if table else []
        window = submission_format.window_seconds(rows)
        if not table or not window or any(map(folder.matches, rows[:200])):
            continue
        if column_key(table.header[0]) == "rowid" or folder.matches(
            submission_format.place(rows[0])[0]
        ):
            return WindowSample(path, table.header, rows, window)
    return None


def soundscapes(folder: Folder, sample: WindowSample | None) -> dict[str, str]:
    """The role of each long recording: "test", or "train" whether or not it has labels."""
    asked = submission_format.last_ends(sample.rows if sample else [])
    roles = {}
    for path in folder.audio:
        named = folder_words(path)
        if sample and ("test" in named or stem(posixpath.basename(path)) in asked):
            roles[path] = "test"
        elif named & (SOUNDSCAPE_WORDS | UNLABELLED_WORDS):
            roles[path] = "train"
    return roles


def declared_classes(folder: Folder, sample: WindowSample | None) -> list[str]:
    """The competition's classes, with or without audio: the submission's, or the taxonomy's."""
    if sample and len(sample.header) > 2:
        return sample.header[1:]
    for path in (path for path in folder.tables if column_key(path.stem) == "taxonomy"):
        if table := read_table(path, header_with("primary_label")):
            at = table.column("primary_label") or 0
            return [cells[at] for _, cells in table.rows if cells[at]]
    return []


def add_soundscapes(
    layout: Layout,
    folder: Folder,
    files: list[Annotations],
    roles: dict[str, str],
    sample: WindowSample | None,
) -> None:
    """Each labelled span becomes a clip. A test soundscape is listed whole, as its length is not
    yet known."""
    problems = Problems()
    files = [located(file, folder, problems) for file in files]
    problems.raise_if_any(folder.root)
    if not layout.multilabel:
        layout.multilabel = True
        for row in layout.listings:
            row.label = labels.join([row.label] * bool(row.label))
    known = (name for row in layout.listings for name in labels.split(row.label))
    spell = labels.speller([*known, *layout.classes])
    cuts: dict[tuple[str, float, float], Listing] = {}
    present: dict[tuple[str, float, float], set[str]] = defaultdict(set)
    for span in (span for file in files for span in file.spans):
        path, place = span.name, (span.name, span.start, span.end)
        if roles.get(path) != "test":
            cuts.setdefault(place, Listing(span.where, "", path, start=span.start, end=span.end))
            present[place] |= {spell(span.label)} - {"", "nocall"}
    taken = {row.name for row in layout.listings}
    for place, row in cuts.items():
        row.label, row.name = labels.join(sorted(present[place])), cut_name(*place, taken)
    tests = [Listing(p, p, p, split="test") for p, role in roles.items() if role == "test"]
    layout.listings += [*cuts.values(), *tests]
    used = {row.path for row in layout.listings}
    layout.unlabelled = sorted({*layout.unlabelled, *roles} - used)
    layout.description = ", ".join([layout.description, *describe(files)])
    if sample:
        layout.description += f", {sample.path.name} ({sample.window} s windows)"
        layout.submission_header, layout.submission_rows = sample.header, sample.rows
        layout.submission_window = sample.window


def cut_name(path: str, start: float, end: float, taken: set[str]) -> str:
    """`<stem>_<end>`, or a longer name if that is in `taken`, which it joins."""
    short, times = (
        stem(posixpath.basename(path)),
        [f"{t:f}".rstrip("0").rstrip(".") for t in (start, end)],
    )
    names = [f"{short}_{times[1]}", "_".join([short, *times]), "_".join([path, *times])]
    name = next((name for name in names if name not in taken), f"{names[-1]}_{len(taken)}")
    taken.add(name)
    return name
