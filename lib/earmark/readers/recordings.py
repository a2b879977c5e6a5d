"""Annotated recordings: what is known of each, from event times and from tables of clip labels."""

import posixpath
from collections import defaultdict
from pathlib import Path

from earmark.data import labels
from earmark.data.options import DataOptions
from earmark.errors import format_list
from earmark.inference.names import words
from earmark.inference.text import column_key
from earmark.readers.annotations import describe, located
from earmark.readers.class_folders import ClassFolders
from earmark.readers.folder import Folder
from earmark.readers.layout import Layout, merged, name_clips, set_aside_unlabelled
from earmark.readers.listings import LabelsTable, Listing, split_named
from earmark.readers.pattern import NamePattern
from earmark.readers.problems import Problems
from earmark.readers.spans import Annotations, settled


def event_layout(
    place: Path,
    folder: Folder,
    files: list[Annotations],
    tables: list[LabelsTable],
    options: DataOptions,
) -> Layout:
    """One listing for each recording. `tables` may add clip labels, folds and groups."""
    problems = Problems()
    files = [located(file, folder, problems) for file in files]
    problems.raise_if_any(place)
    layout = Layout(folder.root, "", multilabel=True)
    layout.events = settled([span for file in files for span in file.spans], layout.notes)
    placed = {row.path: row for row in ClassFolders(folder.audio).listings}
    timed = [row for file in files for row in _listings(file, placed)]
    annotated = {row.path for row in timed}
    tables = [t for t in tables if not t.is_sample and (place.is_dir() or t.paths() & annotated)]
    listed = [row for table in tables for row in _clip_listings(table, options, problems)]
    rows = merged([*listed, *timed], problems)

    known = {row.path for row in rows}
    home = "" if place.is_dir() else posixpath.commonpath([*map(posixpath.dirname, known)] or [""])
    rest = [p for p in folder.audio if p not in known and (not home or p.startswith(f"{home}/"))]
    rows += [Listing(path, path, path) for path in rest]
    _settle(rows, layout, annotated)
    if options.pattern:
        pattern = NamePattern(options.pattern)
        pattern.apply([row for row in rows if row.split == "train"], problems, but=["label"])
        pattern.add_groups([row for row in rows if row.split == "test"])
        layout.grouped_by = "data.pattern" * ("group" in pattern.roles)
    for row in (row for row in rows if row.split == "train" and row.fold == ""):
        problems.add("with no fold", f"{row.where}: {row.name!r} has no fold")
    problems.raise_if_any(place)

    headers = [file.headers["group"] for file in files if "group" in file.headers]
    headers += [t.table.header[t.at["group"]] for t in tables if "group" in t.at]
    layout.grouped_by = layout.grouped_by or "".join(headers[:1])
    layout.description = ", ".join(describe(files) + [table.describe() for table in tables])
    layout.listings = rows
    set_aside_unlabelled(layout, rest)
    for row in layout.listings:
        row.name = posixpath.basename(row.path)
    name_clips(layout.listings)
    layout.notes += _notes(layout, files)
    return layout


def _listings(file: Annotations, placed: dict[str, Listing]) -> list[Listing]:
    """What the file's rows, its name and the audio's folders say of each recording."""
    rows: dict[tuple[str | None, ...], Listing] = {}
    by_name = split_named(words(file.path.stem)) if file.names_files else None
    for span in (*file.spans, *file.empty):
        path, facts = span.name, span.facts
        split = split_named(words(facts.get("split", ""))) or by_name or placed[path].split
        fold = facts.get("fold", placed[path].fold) if split == "train" else None
        group = facts.get("group") or None
        row = Listing(span.where, path, path, "", split, fold=fold, group=group)
        kept = rows.setdefault((path, split, fold, group), row)
        steady = span.extras if kept is row else kept.extras  # facts of the recording as a whole
        kept.extras = {k: v if span.extras.get(k) == v else "" for k, v in steady.items()}
    return list(rows.values())


def _clip_listings(table: LabelsTable, options: DataOptions, problems: Problems) -> list[Listing]:
    table.take_class_columns()
    rows = table.listings(problems)
    if "label" not in table.at:
        return rows
    plural = column_key(table.table.header[table.at["label"]]) in ("labels", "tags")
    cells = [labels.from_list(r.label) if labels.is_list(r.label) else r.label for r in rows]
    plural |= any(labels.is_list(row.label) for row in rows)
    mark = labels.find_separator(cells, plural=plural, multilabel=options.multilabel)
    for row, cell in zip(rows, cells, strict=True):
        row.label = labels.join(sorted(labels.split(cell, mark)) if mark else [cell] * bool(cell))
        if row.label or (plural and not row.label_unknown and row.split == "train"):
            row.annotated = "clip" if row.label else "events"  # no class at all is no events
    return rows


def _settle(rows: list[Listing], layout: Layout, annotated: set[str]) -> None:
    """Give each recording all its labels. One of which nothing is known is not trained on."""
    events = layout.events or []
    timed = defaultdict(set)
    for span in events:
        timed[span.name].add(span.label)
    spell, untimed = labels.speller(span.label for span in events), []
    for row in rows:
        named = set(map(spell, labels.split(row.label)))
        row.label = labels.join(sorted(named | timed[row.path]))
        if row.path in annotated:
            row.annotated = "events"
            untimed += [f"{row.path} ({name})" for name in sorted(named - timed[row.path])]
        elif not row.annotated:
            row.split, row.fold = "test", None
    if untimed:
        layout.notes.append(
            f"Clip labels with no event among their recording's annotations ({len(untimed):,}): "
            f"{format_list(untimed, 5)}"
        )


def _notes(layout: Layout, files: list[Annotations]) -> list[str]:
    sources = defaultdict(list)
    for file in files:
        for path in {span.name for span in file.spans}:
            sources[path].append(file.path.name)
    found = {
        "Recordings with no annotations are unlabelled, not silent, and are not trained on": [
            row.name for row in layout.listings if not row.annotated
        ],
        "Recordings with clip labels and no times are not scored for events": [
            row.name for row in layout.listings if row.annotated == "clip"
        ],
        "Recordings with several annotation files have the events of all": [
            " and ".join(names) for _, names in sorted(sources.items()) if len(names) > 1
        ],
    }
    return [f"{what} ({len(f):,}): {format_list(f, 5)}" for what, f in found.items() if f]
