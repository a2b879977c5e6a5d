"""Competitions like BirdCLEF: labelled clips, and soundscapes that are scored window by window."""

import posixpath
from collections import defaultdict

from earmark.data import labels
from earmark.data.dataset import PRESENT
from earmark.inference.names import folder_words, stem
from earmark.inference.submission_format import last_ends, place, window_seconds
from earmark.inference.text import column_key
from earmark.readers.annotations import describe
from earmark.readers.columns import SAMPLED_ROWS, WORDS
from earmark.readers.folder import Folder
from earmark.readers.layout import Layout
from earmark.readers.listings import Listing, is_sample_submission
from earmark.readers.spans import UNANNOTATED, Annotations
from earmark.readers.tables import Table, header_with, read_table


def window_sample(folder: Folder) -> Table | None:
    """The sample submission, if its rows are windows: `<stem>_<end second>`."""
    for path in filter(is_sample_submission, folder.tables):
        table = read_table(path, lambda rows: 0 if rows else None)
        rows = table.cells(0) if table else []
        if not table or not window_seconds(rows) or any(map(folder.has, rows[:SAMPLED_ROWS])):
            continue
        if column_key(table.header[0]) == "rowid" or folder.has(place(rows[0])[0]):
            return table
    return None


def soundscapes(folder: Folder, sample: Table | None) -> dict[str, str]:
    """The role of each long recording: "test", or "train" whether or not it has labels."""
    asked = last_ends(sample.cells(0) if sample else [])
    roles = {}
    for path in folder.audio:
        named = folder_words(path)
        if sample and ("test" in named or stem(posixpath.basename(path)) in asked):
            roles[path] = "test"
        elif named & WORDS["soundscape"]:
            roles[path] = "train"
    return roles


def declared_classes(folder: Folder, sample: Table | None) -> list[str]:
    """The competition's classes, with or without audio: the submission's, or the taxonomy's."""
    if sample and len(sample.header) > 2:
        return sample.header[1:]
    for path in (path for path in folder.tables if column_key(path.stem) == "taxonomy"):
        if table := read_table(path, header_with("primary_label")):
            return list(filter(None, table.cells(table.column("primary_label") or 0)))
    return []


def add_soundscapes(
    layout: Layout, files: list[Annotations], roles: dict[str, str], sample: Table | None
) -> None:
    """Each labelled span becomes a clip. A test soundscape is listed whole, as its length is not
    yet known."""
    known = (name for row in layout.listings for name in labels.split(row.label))
    spell = labels.speller([*known, *layout.classes])
    spans = defaultdict(list)
    for span in (span for file in files for span in file.spans if roles.get(span.name) != "test"):
        spans[span.name, span.start, span.end].append(span)
    taken = {row.name for row in layout.listings}
    for (path, start, end), same in spans.items():
        names = {spell(span.label) for span in same} - {"", "nocall"}
        if UNANNOTATED not in names and all(span.present == PRESENT for span in same):
            name, label = cut_name(path, start, end, taken), labels.join(sorted(names))
            layout.listings.append(Listing(same[0].where, name, path, label, start=start, end=end))
    layout.listings += [Listing(p, p, p, split="test") for p in roles if roles[p] == "test"]
    used = {row.path for row in layout.listings}
    layout.unlabelled = sorted({*layout.unlabelled, *roles} - used)
    layout.description = ", ".join([layout.description, *describe(files)])
    if sample:
        layout.use_sample(sample)
        layout.submission_rows = sample.cells(0)
        layout.submission_window = window_seconds(layout.submission_rows)
        layout.description += f", {sample.path.name} ({layout.submission_window} s windows)"


def cut_name(path: str, start: float, end: float, taken: set[str]) -> str:
    """`<stem>_<end>`, or a longer name if that is in `taken`, which it joins."""
    short = stem(posixpath.basename(path))
    times = [f"{time:f}".rstrip("0").rstrip(".") for time in (start, end)]
    names = [f"{short}_{times[1]}", "_".join([short, *times]), "_".join([path, *times])]
    name = next((name for name in names if name not in taken), f"{names[-1]}_{len(taken)}")
    taken.add(name)
    return name
