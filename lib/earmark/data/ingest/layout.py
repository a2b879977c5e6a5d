"""Recognising a data set: which files are training and test clips, and with which labels."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from earmark.data import labels
from earmark.data.ingest.folder import Folder, words
from earmark.data.ingest.listings import TEST_WORDS, TRAIN_WORDS, LabelsTable, Listing
from earmark.data.ingest.tables import key
from earmark.data.options import DataOptions
from earmark.errors import EarmarkError, some

SEVERAL_LABELS = "Several labels for one clip go in one cell of a column named labels: dog,rain"
FILLER_WORDS = {"audio", "wav", "wavs", "clips", "data", "set", "files", "fsdkaggle", "fold"}


@dataclass
class Layout:
    """`listings` have one entry per clip, under its final name."""

    root: Path
    description: str
    listings: list[Listing] = field(default_factory=list)
    multilabel: bool = False
    submission_header: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def recognise(place: Path, options: DataOptions, only: str | None = None) -> Layout:
    """Read a data folder, or one labels table with the audio around it."""
    folder = Folder(place if place.is_dir() else place.parent)
    if place.is_file() and not folder.audio:
        folder = Folder(place.parent.parent)
    if not folder.audio:
        raise EarmarkError(f"There are no audio files under {place}. Unpack any archives first.")
    found = [t for path in folder.tables if (t := LabelsTable.read(path, folder, options.columns))]
    found = [t for t in found if not t.is_sample or "sample" in t.words]
    placed = _by_folders(folder.audio)
    training = _training_tables(found, place, placed, [path.name for path in folder.tables])
    used = training + sorted((t for t in found if t.is_test), key=lambda t: not t.is_sample)
    names = [table.describe() for table in training] or ["one folder per class, the outermost"]
    layout = Layout(
        folder.root, ", ".join(names + [t.table.path.name for t in used if t not in training])
    )

    problems: list[str] = []
    listed = {table: table.listings(problems, only) for table in used}
    _refuse_rivals({table: listed[table] for table in training})
    rows = [listing for listings in listed.values() for listing in listings]
    known = {listing.path for listing in rows}
    sample = next((table for table in used if table.is_sample), None)
    for listing in placed:
        in_table, in_test_folder = listing.path in known, listing.split == "test"
        unlisted_test_clip = in_test_folder and not in_table and not sample
        # A test table's row takes its label from a test folder, and overrules a training folder.
        labelled_by_folder = not training and in_table == in_test_folder
        if unlisted_test_clip or labelled_by_folder:
            rows.append(listing)
    plural = any(key(t.table.header[t.at["label"]]) in ("labels", "tags") for t in training)
    _settle_labels(layout, rows, plural, options.multilabel if training else False)
    layout.listings, disputed = _merged(rows, problems)
    _name_clips(layout.listings, keep={row.path for row in listed[sample]} if sample else set())
    remedy = "" if training else ": move it into a class's folder, or into one named test"
    for row in (row for row in layout.listings if row.split == "train"):
        if not row.label and (row.label_unknown or not layout.multilabel):
            problems.append(f"{row.where}: {row.name!r} has no label" + remedy)
        if row.fold == "":
            problems.append(f"{row.where}: {row.name!r} has no fold")
    if problems:
        heading = f"{len(problems):,} problem{'s' * (len(problems) > 1)} in {place}:"
        hint = f"\n{SEVERAL_LABELS}" * ("label" in disputed)
        raise EarmarkError(some([heading, *problems], 201, "\n  ") + hint)

    if sample:
        layout.submission_header = sample.table.header
        asked = {row.path for row in listed[sample]}
        layout.listings = [r for r in layout.listings if r.split == "train" or r.path in asked]
    taken = {row.path for row in layout.listings}
    if not only and (rest := [path for path in folder.audio if path not in taken]):
        layout.notes.append(f"Audio that no table lists is unused ({len(rest):,}): {some(rest, 5)}")
    return layout


def _role(folder: str) -> str | None:
    """The split of a name such as audio_test; "" for fold3 or audio; None for a class."""
    telling = {word for word in words(folder) if not word.isdigit()}
    if not telling or not folder.isascii():
        return None
    telling -= FILLER_WORDS
    if telling <= TRAIN_WORDS:
        return "train" if telling else ""
    return "test" if telling <= TEST_WORDS else None


def _by_folders(paths: list[str]) -> list[Listing]:
    """What the folders alone say. The outermost folder that can be a class is one."""
    folders = {posixpath.dirname(path) for path in paths}
    common = posixpath.commonpath(list(folders))
    below = {
        folder: [part for part in folder[len(common) :].split("/") if part] for folder in folders
    }
    hold_classes = {
        tuple(parts[:at])
        for parts in below.values()
        for at, part in enumerate(parts)
        if _role(part) is None
    }

    def meaning(parts: list[str]) -> tuple[str, str, str | None]:
        split, fold = "train", None
        for at, part in enumerate(parts):
            role = _role(part)
            among_classes = at == len(parts) - 1 and (
                tuple(parts[:at]) in hold_classes or (split, role) == ("test", "train")
            )
            if role is None or (among_classes and role != "test"):  # a class may be called train
                return part, split, fold
            split = "test" if role == "test" else split
            fold = part if re.fullmatch(r"(?i)fold[ _-]?\d+", part) else fold
        return "", split, fold

    meanings = {folder: meaning(parts) for folder, parts in below.items()}
    listings = []
    for path in paths:
        label, split, fold = meanings[posixpath.dirname(path)]
        listings.append(Listing(path, path, path, label, split, fold=fold))
    known = {labels.identity(row.label) for row in listings if row.split == "train"}
    if not any(labels.identity(row.label) in known for row in listings if row.split == "test"):
        for row in (row for row in listings if row.split == "test"):
            row.label = ""  # such as test/unknown/
    return listings


def _training_tables(
    found: list[LabelsTable], place: Path, placed: list[Listing], passed_over: list[str]
) -> list[LabelsTable]:
    """The tables that label training clips. None, where the folders do."""
    tables = [t for t in found if (t.table.path == place if place.is_file() else not t.is_test)]
    tables = [t for t in tables if t.table.path.stem == "esc50"] or tables  # not its listening test
    has_classes = len({row.label for row in placed if row.split == "train"} - {""}) > 1
    if not any("label" in table.at for table in tables) and (place.is_file() or not has_classes):
        for table in found:
            table.take_other_column_as_label()
    labelled = [table for table in tables if "label" in table.at or table.lacks]
    for table in labelled:
        if "label" not in table.at:
            raise EarmarkError("\n".join(table.lacks))
    if labelled or (has_classes and place.is_dir()):
        return labelled
    if tables:
        raise EarmarkError(
            f"Which column of {tables[0].table.path.name} holds the labels? It has "
            f"{some(tables[0].table.header)}. Name it with --set data.columns.label=NAME. "
            + SEVERAL_LABELS
        )
    raise EarmarkError(
        f"No labels found in {place}. Put the clips in one folder per class (two or more), or add "
        "a table with the columns fname and label. "
        + (
            f"No cell of {some(passed_over, 5)} is the name of an audio file."
            if passed_over
            else ""
        )
    )


def _refuse_rivals(listed: dict[LabelsTable, list[Listing]]) -> None:
    """Tables may cover different clips, or the same ones. A partial overlap is two versions."""
    covers = {t.table.path: {row.path for row in rows} for t, rows in listed.items()}
    for (first, ours), (second, theirs) in combinations(covers.items(), 2):
        if ours & theirs and ours != theirs:
            raise EarmarkError(
                f"{first.name} and {second.name} both label some of the clips. "
                f"Name the one to use in place of the folder, as in: --data {first}"
            )


def _settle_labels(layout: Layout, rows: list[Listing], plural: bool, several: bool | None) -> None:
    """Give each class one spelling, and each cell one form."""
    if all(labels.is_list(row.label) for row in rows if row.label):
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
    by_identity = {labels.identity(label): label for label in usual.values()}
    if merged := sorted(f"{odd!r} as {label!r}" for odd, label in usual.items() if odd != label):
        layout.notes.append(f"Labels that differ only by case or spacing are read: {some(merged)}")
    final = {}
    for cell, written in parts.items():
        spelled = sorted({by_identity.get(labels.identity(part), part) for part in written})
        final[cell] = labels.join(spelled) if mark else spelled[0]
    for row in rows:
        row.label = final[row.label]


def _merged(rows: list[Listing], problems: list[str]) -> tuple[list[Listing], set[str]]:
    """One listing per file, and the facts in dispute. Rows may repeat and complete each other."""
    first: dict[str, Listing] = {}
    disputed = set()
    for row in rows:
        kept = first.setdefault(row.path, row)
        for fact in ("split", "label", "verified", "fold", "group", "usage") * (kept is not row):
            ours, theirs = getattr(kept, fact), getattr(row, fact)
            if ours in (None, ""):
                setattr(kept, fact, ours if theirs is None else theirs)
            elif theirs not in (None, "", ours):
                disputed.add(fact)
                problems.append(
                    f"{row.where}: the {fact} of {row.name!r} is {theirs!r}, "
                    f"but {kept.where} says {ours!r}"
                )
    return list(first.values()), disputed


def _name_clips(rows: list[Listing], keep: set[str]) -> None:
    """Name each clip by its file, with folders where they tell clips apart."""
    for split in ("train", "test"):
        clips = [row for row in rows if row.split == split and row.path not in keep]
        if not clips:
            continue
        common = posixpath.commonpath([posixpath.dirname(row.path) for row in clips])
        bases = Counter(posixpath.basename(row.path) for row in clips)
        plain = len(bases) == len(clips) and not any(re.search(r"[/\\]", r.name) for r in clips)
        for row in clips:
            row.name = (
                posixpath.basename(row.path) if plain else row.path[len(common) :].lstrip("/")
            )
