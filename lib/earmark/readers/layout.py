"""A data set's layout: which files are training and test clips, and with which labels."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from earmark.data import labels
from earmark.data.options import DataOptions
from earmark.errors import EarmarkError, format_list
from earmark.inference.names import folder_words
from earmark.inference.text import column_key
from earmark.readers import table_choice
from earmark.readers.class_folders import ClassFolders
from earmark.readers.folder import Folder
from earmark.readers.listings import (
    UNLABELLED_WORDS,
    LabelsTable,
    Listing,
    is_sample_submission,
)
from earmark.readers.pattern import NamePattern
from earmark.readers.problems import Problems
from earmark.readers.spans import Span


@dataclass
class Layout:
    """`listings` have one entry per clip, under its final name.

    `grouped_by` names where their groups came from: a column's header, or data.pattern.
    `classes` are those that the data declares, which may have no clips. `events` name their
    recordings by path. The rest is as in `Dataset`.
    """

    root: Path
    description: str
    listings: list[Listing] = field(default_factory=list)
    multilabel: bool = False
    submission_header: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    grouped_by: str = ""
    classes: list[str] = field(default_factory=list)
    events: list[Span] | None = None
    submission_rows: list[str] = field(default_factory=list)
    submission_window: float = 0.0
    unlabelled: list[str] = field(default_factory=list)


def clip_layout(
    place: Path,
    folder: Folder,
    found: list[LabelsTable],
    options: DataOptions,
    only: str | None = None,
    classes: Sequence[str] = (),
) -> Layout:
    """Clips that are labelled as a whole: by the tables that were `found`, or by their paths."""
    pattern = NamePattern(options.pattern) if options.pattern else None
    named = pattern.roles if pattern else []
    placed = ClassFolders(folder.audio)
    folder_classes = {row.label for row in placed.listings if row.split == "train"} - {""}
    training = table_choice.training_tables(
        found,
        place,
        [path.name for path in folder.tables],
        has_classes="label" in named or len(folder_classes) > 1,
    )
    if placed.doubt and not training and "label" not in named:
        raise EarmarkError(placed.doubt)
    tests = table_choice.tables_of_test_clips(found, training)
    sample = next((table for table in tests if table.is_sample), None)

    origins = [table.describe() for table in training]
    origins = origins or [placed.description] * ("label" not in named)
    origins += [f"names like {options.pattern}"] * bool(named)
    layout = Layout(folder.root, ", ".join(origins + [t.table.path.name for t in tests]))
    layout.classes = [*classes, *(name for table in training for name in table.classes)]
    headers = [t.table.header[t.at["group"]] for t in training if "group" in t.at]
    layout.grouped_by = "data.pattern" if "group" in named else "".join(headers[:1])

    problems = Problems()
    listed = {table: table.listings(problems, only) for table in training + tests}
    table_choice.refuse_rivals({table: listed[table] for table in training})
    rows = [listing for listings in listed.values() for listing in listings]
    unlisted = _unlisted(placed.listings, rows, by_table=bool(training), by_sample=bool(sample))
    if pattern:
        pattern.apply([row for row in rows if row.split == "train"] + unlisted, problems)
        pattern.add_groups([row for row in rows if row.split == "test"])
        problems.raise_if_any(place)
    rows += unlisted
    _forget_stray_test_labels(unlisted, {row.label for row in rows if row.split == "train"})
    plural = any(column_key(t.table.header[t.at["label"]]) in ("labels", "tags") for t in training)
    _settle_labels(layout, rows, plural, options.multilabel if training else False)
    if any("secondary" in table.at for table in training):
        _add_secondary_labels(layout, rows)
    layout.listings = merged(rows, problems)
    set_aside_unlabelled(layout, {*folder.audio} - {r.path for t in listed.values() for r in t})
    keep = {row.path for row in listed[sample]} if sample else set()
    for split in ("train", "test"):
        name_clips([r for r in layout.listings if r.split == split and r.path not in keep])
    _require_labels_and_folds(layout, problems, by_table=bool(training))
    problems.raise_if_any(place)

    if sample:
        layout.submission_header = sample.table.header
        asked = {row.path for row in listed[sample]}
        layout.listings = [r for r in layout.listings if r.split == "train" or r.path in asked]
    else:
        _name_unmatched_sample(layout, folder)
    layout.notes += [
        f"{t.table.path.name} seems to be in {t.table.encoding}. "
        "If the classes' names look wrong, save it as UTF-8."
        for t in training
        if not t.table.encoding.lower().startswith(("utf", "ascii"))
    ]
    taken = {*layout.unlabelled, *(row.path for row in layout.listings)}
    unused = {
        "Audio that no table lists is unused": [] if only else sorted({*folder.audio} - taken),
        "Files that are not named as audio or video are passed over": folder.unknown,
        "Other tables with labels are unused": [
            t.table.path.name for t in found if "label" in t.at and t not in listed
        ],
    }
    layout.notes += [
        f"{what} ({len(f):,}): {format_list(f, 10)}" for what, f in unused.items() if f
    ]
    return layout


def set_aside_unlabelled(layout: Layout, unlisted: Iterable[str]) -> None:
    """Beside a test set, a folder named unlabelled is more audio to learn from."""
    spare = {path for path in unlisted if folder_words(path) & UNLABELLED_WORDS}
    spare -= {row.path for row in layout.listings if row.split == "train" or row.label}
    if any(row.split == "test" and row.path not in spare for row in layout.listings):
        layout.listings = [row for row in layout.listings if row.path not in spare]
        layout.unlabelled = sorted(spare)


def _unlisted(
    placed: list[Listing], rows: list[Listing], *, by_table: bool, by_sample: bool
) -> list[Listing]:
    """What the folders add to the tables' rows."""
    known, result = {row.path for row in rows}, []
    for listing in placed:
        in_table, in_test_folder = listing.path in known, listing.split == "test"
        unlisted_test_clip = in_test_folder and not in_table and not by_sample
        # A test table's row takes its label from a test folder, and overrules a training folder.
        labelled_by_folder = not by_table and in_table == in_test_folder
        if unlisted_test_clip or labelled_by_folder:
            result.append(listing)
    return result


def _forget_stray_test_labels(unlisted: list[Listing], cells: set[str]) -> None:
    """Names such as test/unknown/ are no labels: not one of them is a class."""
    known = set(map(labels.normalise_label, cells))
    tests = [row for row in unlisted if row.split == "test"]
    if not any(labels.normalise_label(row.label) in known for row in tests):
        for row in tests:
            row.label = ""


def _require_labels_and_folds(layout: Layout, problems: Problems, *, by_table: bool) -> None:
    remedy = "" if by_table else "Move such a file into a class's folder, or into one named test."
    blank = 0
    for row in (row for row in layout.listings if row.split == "train"):
        if not row.label and (row.label_unknown or not layout.multilabel):
            problems.add("with no label", f"{row.where}: {row.name!r} has no label", remedy)
        if row.fold == "":
            problems.add("with no fold", f"{row.where}: {row.name!r} has no fold")
        blank += not row.label
    if blank:
        layout.notes.append(
            f"Clips with a blank cell of labels have none of the classes: {blank:,}"
        )


def _name_unmatched_sample(layout: Layout, folder: Folder) -> None:
    """A submission for the test clips in any other shape than the sample's would be rejected."""
    tests = [row.name for row in layout.listings if row.split == "test"]
    for path in filter(is_sample_submission, folder.tables):
        if tests:
            raise EarmarkError(
                f"No row of {path.name} names an audio file, such as the test clip {tests[0]!r}. "
                "Give it the test clips' names, or move it out of the data folder."
            )
        layout.notes.append(
            f"No row of {path.name} names an audio file, and there are no test clips, "
            "so no submission is written."
        )


def _settle_labels(layout: Layout, rows: list[Listing], plural: bool, several: bool | None) -> None:
    """Give each class one spelling, and each cell one form."""
    if (filled := {row.label for row in rows} - {""}) and all(map(labels.is_list, filled)):
        plural = True
        for row in rows:
            row.label = labels.from_list(row.label)
    cells = [row.label for row in rows if row.split == "train"]
    mark = labels.find_separator(cells, plural=plural, multilabel=several)
    layout.multilabel = mark is not None
    parts = {
        cell: labels.split(cell, mark) if mark else [labels.tidy(cell)]
        for cell in {row.label for row in rows}
    }
    usual = labels.usual_spellings(part for cell in cells for part in parts[cell])
    by_identity = {labels.normalise_label(label): label for label in usual.values()}
    layout.notes += labels.respellings(usual)
    final = {}
    for cell, written in parts.items():
        spelled = sorted({by_identity.get(labels.normalise_label(part), part) for part in written})
        final[cell] = labels.join(spelled) if mark else spelled[0]
    for row in rows:
        row.label = final[row.label]


def _add_secondary_labels(layout: Layout, rows: list[Listing]) -> None:
    """Where the data declares its classes, a secondary label outside them is left out."""
    primary = [labels.parts(row.label, multilabel=layout.multilabel) for row in rows]
    known = [*(name for names in primary for name in names), *layout.classes]
    spell, outside = labels.speller(known), set()
    allowed = set(known)
    for row, names in zip(rows, primary, strict=True):
        cell = labels.from_list(row.secondary) if labels.is_list(row.secondary) else row.secondary
        others = {*map(spell, labels.split(cell, max(labels.SEPARATORS, key=cell.count)))}
        if layout.classes:
            outside |= others - allowed
            others &= allowed
        row.label_unknown |= not names and not layout.multilabel
        row.secondary = labels.join(sorted(others - {*names}))
        row.label = labels.join(sorted({*names, *others}))
    layout.multilabel = True
    if outside:
        layout.notes.append(
            f"Secondary labels that are not among the classes are unused: {format_list(sorted(outside))}"
        )


def merged(rows: list[Listing], problems: Problems) -> list[Listing]:
    """One listing per file. Rows may repeat and complete each other."""
    first: dict[str, Listing] = {}
    for row in rows:
        kept = first.setdefault(row.path, row)
        if kept is row:
            continue
        kept.extras = row.extras | kept.extras
        for fact in ("split", "label", "verified", "fold", "group", "usage", "annotated"):
            ours, theirs = getattr(kept, fact), getattr(row, fact)
            if ours in (None, ""):
                setattr(kept, fact, ours if theirs is None else theirs)
            elif theirs not in (None, "", ours):
                problems.add(
                    f"whose {fact} is in dispute",
                    f"{row.where}: the {fact} of {row.name!r} is {theirs!r}, "
                    f"but {kept.where} says {ours!r}",
                    table_choice.SEVERAL_LABELS * (fact == "label"),
                )
    return list(first.values())


def name_clips(clips: list[Listing]) -> None:
    """Name each clip by its file, with folders where they tell clips apart."""
    if not clips:
        return
    common = posixpath.commonpath([posixpath.dirname(row.path) for row in clips])
    bases = Counter(posixpath.basename(row.path) for row in clips)
    plain = len(bases) == len(clips) and not any(re.search(r"[/\\]", r.name) for r in clips)
    for row in clips:
        row.name = posixpath.basename(row.path) if plain else row.path[len(common) :].lstrip("/")
