"""Annotated recordings: what is known of each, from event times and from tables of clip labels."""

import os
import posixpath
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from earmark.data import labels
from earmark.data.dataset import PRESENT
from earmark.data.options import DataOptions
from earmark.errors import EarmarkError
from earmark.inference.decode import stated_seconds
from earmark.readers.annotations import describe
from earmark.readers.class_folders import ClassFolders
from earmark.readers.folder import Folder
from earmark.readers.layout import Layout, merged, name_clips, set_aside_unlabelled, tidy_labels
from earmark.readers.listings import LabelsTable, Listing, read_splits, split_named
from earmark.readers.pattern import NamePattern
from earmark.readers.spans import UNANNOTATED, Annotations, Span, tidied
from earmark.readers.verdicts import read_verdicts

UNLABELLED_NOTE = "Recordings with no annotations are unlabelled, not silent, and not trained on"
TAGGED_NOTE = "Recordings with clip labels and no times are not scored for events"
JOINED_NOTE = "Recordings with several annotation files have the events of all"
LONG_TAIL_NOTE = (
    "Recordings end with a long unmarked stretch, which is taught as background. If the "
    f"annotation is unfinished, add a point labelled {UNANNOTATED} where it stops"
)
LONG_TAIL_SHARE = 1 / 3  # of a recording, after its last mark
LONG_TAIL_EVENTS = 5  # that would be expected there, at the rate of the marked time


def event_layout(
    place: Path, folder: Folder, files: list[Annotations], tables: list[LabelsTable]
) -> Layout:
    """One listing for each recording. `tables` may add clip labels, folds and groups."""
    layout = Layout(folder.root, multilabel=True, notes=folder.notes)
    options, problems, timed = folder.options, folder.problems, _recordings(files, folder)
    annotated = {row.path for row in timed}
    tables = [t for t in tables if not t.is_sample and (place.is_dir() or t.paths() & annotated)]
    tagged = [row for table in tables for row in _clips(table)]
    tags = {name for row in tagged for name in labels.split(row.label)}
    spans = tidied([span for file in files for span in file.spans], layout.notes, tags)
    rows = merged([*tagged, *timed], problems)

    known = {row.path for row in rows}
    home = "" if place.is_dir() else posixpath.commonpath([*map(posixpath.dirname, known)] or [""])
    rest = [p for p in folder.audio if p not in known and (not home or p.startswith(f"{home}/"))]
    layout.listings = [*rows, *(Listing(path, path, path) for path in rest)]
    untimed = _join_labels(layout.listings, spans, annotated)
    classes = {name for row in layout.rows("train") for name in labels.split(row.label)}
    layout.events = [span for span in spans if span.present == PRESENT or span.label in classes]
    groups = [file.headers.get("group") for file in files] + [t.header("group") for t in tables]
    if options.pattern:
        pattern = NamePattern(options.pattern)
        pattern.apply(layout.listings, problems, labels=False)
        if "group" in pattern.roles:
            groups = ["data.pattern"]
    problems.raise_if_any(place)

    layout.grouped_by = next(filter(None, groups), "")
    layout.description = ", ".join(describe(files) + [table.describe() for table in tables])
    set_aside_unlabelled(layout, rest)
    for row in layout.listings:
        row.name = posixpath.basename(row.path)
    name_clips(layout.listings)
    files_of = Counter(path for file in files for path in {span.name for span in file.spans})
    folder.note("Clip labels with no event among their recording's annotations", untimed)
    folder.note(UNLABELLED_NOTE, [row.name for row in layout.listings if not row.annotated])
    folder.note(TAGGED_NOTE, [row.name for row in layout.listings if row.annotated == "clip"])
    folder.note(JOINED_NOTE, [path for path in sorted(files_of) if files_of[path] > 1])
    folder.note(LONG_TAIL_NOTE, _long_tails(spans, folder.root))
    return layout


def verdict_layout(table: Annotations, options: DataOptions) -> Layout:
    """A search's verdicts as the only labels: this table's, and those of `data.reviews`."""
    tables = {Path(name).resolve(): name for name in (str(table.path), *options.reviews)}
    home, options = (
        table.path.parent.resolve(),
        options.model_copy(update={"reviews": [*tables.values()]}),
    )
    spans = read_verdicts(options, home, None)
    if not any(span.present == PRESENT for span in spans):
        raise EarmarkError(f"No hit in {table.path} is confirmed, so there is nothing to learn.")
    paths = [Path(os.path.normpath(home / span.name)) for span in spans]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    for span, path in zip(spans, paths, strict=True):
        span.name, span.facts = path.relative_to(root).as_posix(), span.facts | {"split": "train"}
    folder = Folder(root, options, {span.name for span in spans})
    layout = event_layout(root, folder, [replace(table, spans=spans, empty=[])], [])
    for row in layout.listings:
        row.annotated = "reviewed"
    layout.notes = [note for note in layout.notes if not note.startswith(LONG_TAIL_NOTE)]
    layout.description = f"verdicts in {', '.join(path.name for path in tables)}"
    return layout


def _recordings(files: list[Annotations], folder: Folder) -> list[Listing]:
    """What the files' rows, their names and the audio's folders say of each recording."""
    placed = {row.path: row for row in ClassFolders(folder.audio).listings}
    spans = [(file, span) for file in files for span in (*file.spans, *file.empty)]
    splits = read_splits((s.facts["split"] for _, s in spans if "split" in s.facts), folder.notes)
    rows: dict[tuple[object, ...], Listing] = {}
    for file, span in spans:
        path, facts = span.name, span.facts
        by_name = split_named(file.path.stem) if file.names_files else None
        by_cell = splits.get(facts["split"]) if "split" in facts else None
        split, group = by_cell or by_name or placed[path].split, facts.get("group") or None
        fold = facts.get("fold", placed[path].fold) if split == "train" else None
        row = Listing(span.where, path, path, "", split, fold=fold, group=group)
        kept = rows.setdefault((file.path, path, split, fold, row.group), row)
        steady = span.extras if kept is row else kept.extras  # facts of the whole recording
        kept.extras = {k: v if span.extras.get(k) == v else "" for k, v in steady.items()}
    return list(rows.values())


def _clips(table: LabelsTable) -> list[Listing]:
    """A table's rows. Among several labels per clip, a blank cell is a recording with no events."""
    table.infer_labels(from_last_column=False)
    rows = table.listings()
    several = "label" in table.at and tidy_labels(rows, [table], table.folder)
    for row in rows:
        if row.label:
            row.annotated, row.label = "clip", row.label if several else labels.join([row.label])
        elif several and not row.label_unknown and row.split == "train":
            row.annotated = "events"
    return rows


def _join_labels(rows: list[Listing], spans: list[Span], annotated: set[str]) -> list[str]:
    """Give each recording all its labels. Returns the clip labels that lack an event.

    A recording of which nothing is known is not trained on.
    """
    timed = defaultdict(set)
    for span in (span for span in spans if span.present == PRESENT):
        timed[span.name].add(span.label)
    spell, untimed = labels.speller(span.label for span in spans), []
    for row in rows:
        named = set(map(spell, labels.split(row.label)))
        row.label = labels.join(sorted(named | timed[row.path]))
        if row.path in annotated:
            row.annotated = "events"
            untimed += [f"{row.path} ({name})" for name in sorted(named - timed[row.path])]
        elif not row.annotated:
            row.split, row.fold = "test", None
    return untimed


def _long_tails(spans: list[Span], root: Path) -> list[str]:
    """The recordings whose marks stop early, each with the time of its last."""
    ends: dict[str, float] = defaultdict(float)
    for span in spans:
        ends[span.name] = max(ends[span.name], span.end)
    lengths = {path: stated_seconds(root / path) for path in sorted(ends)}
    marked = sum(min(ends[path], length) for path, length in lengths.items())
    rate = sum(span.present == PRESENT for span in spans) / max(marked, 1)
    return [
        f"{path} (after {ends[path]:.1f} of {length:.1f} s)"
        for path, length in lengths.items()
        if length - ends[path] >= max(LONG_TAIL_SHARE * length, LONG_TAIL_EVENTS / max(rate, 1e-9))
    ]
