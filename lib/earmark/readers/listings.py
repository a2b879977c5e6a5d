"""Tables of clip labels: which column is which, and what each row says about a clip."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from earmark.errors import EarmarkError, format_list
from earmark.inference.listing import is_audio
from earmark.inference.names import words
from earmark.inference.text import column_key
from earmark.readers import tables
from earmark.readers.columns import KNOWN, NO_LABEL, USUAL_NAMES, WORDS, Roles
from earmark.readers.folder import Folder
from earmark.readers.problems import Problems
from earmark.readers.tables import Table, whole_number, yes_or_no


@dataclass
class Listing:
    """What a table's row, or a file's place among folders, says about one clip."""

    where: str
    name: str
    path: str = ""
    label: str = ""
    split: str = "train"
    verified: bool | None = None
    fold: str | None = None
    group: str | None = None
    usage: str | None = None
    label_unknown: bool = False  # such as "?", which is not the same as a clip with no labels
    extras: dict[str, str] = field(default_factory=dict)  # the row's unused cells, by header
    annotated: str = ""
    secondary: str = ""
    start: float | None = None  # seconds, for a clip that is cut from the file
    end: float | None = None
    scored: bool = True


def split_named(name: str) -> str | None:
    """The split that a file's name, such as test_labels, gives, if any."""
    named = set(words(name))
    return "train" if named & WORDS["train"] else "test" if named & WORDS["test"] else None


def read_splits(cells: Iterable[str], notes: list[str]) -> dict[str, str]:
    """The split of each value in a column of splits. A value that is unknown is not trained on.

    A blank is unknown beside rows that say train. Otherwise it says nothing, and is left out.
    """
    named = {cell: set(words(cell)) for cell in set(cells)}
    train = {
        cell for cell, own in named.items() if own & WORDS["train"] and not own & WORDS["test"]
    }
    splits = {cell: "train" if cell in train else "test" for cell in named if cell or train}
    if unknown := sorted(cell for cell in splits.keys() - train if not named[cell] & WORDS["test"]):
        text = (
            f"Rows whose split is {format_list(map(repr, unknown), 5, ' or ')} are not trained on. "
            "Write train where they should be, or ignore the column: --set data.columns.split=''"
        )
        if not train and "" not in named:
            raise EarmarkError(text)
        notes.append(text)
    return splits


def is_sample_submission(path: Path) -> bool:
    name = column_key(path.stem)
    return "submission" in name and bool(re.search("sample|example|format|template", name))


class LabelsTable(Roles):
    """A table with a column of file names."""

    def __init__(self, table: Table, folder: Folder) -> None:
        super().__init__(table, USUAL_NAMES | KNOWN["clip_columns"], folder.options.columns)
        self.folder, self.is_sample = folder, is_sample_submission(table.path)
        self.is_test = self.is_sample or split_named(table.path.stem) == "test"
        self.classes: list[str] = []  # where each has a column of its own
        self.targets: list[str] = []  # where several columns of numbers are the label

    @classmethod
    def read(cls, path: Path, folder: Folder) -> LabelsTable | None:
        """The table in this file, unless the file is about something else."""
        named = filter(None, (folder.options.columns.fname, folder.options.columns.label))
        by_name = tables.header_with(*USUAL_NAMES["fname"], *USUAL_NAMES["label"], *named)

        def find_header(rows: list[list[str]]) -> int | None:
            """The row above the first file name: one with a known name, or one as wide."""
            files = [any(is_audio(c) or folder.has(c) for c in row if c) for row in rows]
            if sum(files) <= (len(rows) / 2 if path.suffix.lower() == ".txt" else 0):
                return None  # about something else, or prose that mentions a file
            first = next((at for at, row in enumerate(rows) if files[at] and len(row) > 1), None)
            if (at := by_name(rows[:first])) is not None or first is None:
                return at
            is_as_wide = sum(map(bool, rows[first - 1])) >= sum(map(bool, rows[first]))
            return first - 1 if first == 0 or is_as_wide else None

        table = tables.read_table(path, find_header)
        if table is None or table.column("suggested", "audio_id") is not None:  # Earmark's own
            return None
        found = cls(table, folder)
        has_files = found.find_files(folder.has) or any(map(is_audio, found.cells("fname")))
        is_entry = "submission" in words(path.stem) and not found.is_sample
        return found if has_files and not is_entry else None

    def describe(self) -> str:
        """The file's name, with what each column was taken for."""
        headers = {role: self.header(role) for role in sorted(self.at, key=self.at.__getitem__)}
        used = [name if name == role else f"{name} as {role}" for role, name in headers.items()]
        if self.classes:
            used[-1] = f"{len(self.classes)} columns of 0 and 1 as labels"
        text = ", ".join(used)
        if others := [self.table.header[at] for at in self.unused()]:
            text += f"; other columns: {format_list(others, 8)}"
        return f"{self.path.name} ({text})"

    def paths(self) -> set[str]:
        """The audio that its rows may mean."""
        return {path for name in self.cells("fname") for path in self.folder.matches(name)}

    def infer_labels(self, *, from_last_column: bool) -> None:
        """With no column of labels, take columns of 0 and 1, or else the only other column."""
        if "label" in self.at or self.questions or self.is_sample:
            return
        if columns := tables.class_columns(self.table, self.unused()):
            self.classes = [self.table.header[at] for at in columns]
            self.at["label"] = len(self.table.header)
            self.table = tables.with_label_column(self.table, columns)
        elif from_last_column and len(self.unused()) == 1:
            self.at["label"] = self.unused()[0]

    def listings(self, only: str = "") -> list[Listing]:
        """The rows (those that are true in column `only`), each with its file."""
        if self.questions and not self.is_test:
            raise EarmarkError("\n".join(self.questions.values()))
        result, named = [], words(self.path.stem)
        splits = {} if self.is_test else read_splits(self.cells("split"), self.folder.notes)
        for where, row, extras in self.rows():
            if not yes_or_no(extras.get(only, "1")):
                continue
            if self.is_sample:
                row, extras = {"fname": row["fname"]}, {}
            split = splits.get(row.get("split", ""), "test" if self.is_test else "train")
            clip = _listing(where, row, split, self.folder.problems)
            if "noisy" in named and split == "train" and clip.verified is None:
                clip.verified = False
            hints = [split, *words(row.get("split", "")), *named, clip.label, f"fold{clip.fold}"]
            if clip.usage != "Ignored" or self.folder.has(clip.name):
                clip.path = self.folder.locate(clip.name, where, hints)
            if clip.path:
                clip.extras = {header: whole_number(cell) for header, cell in extras.items()}
                result.append(clip)
        return result


def _listing(where: str, row: dict[str, str], split: str, problems: Problems) -> Listing:
    clip = Listing(where, row["fname"], split=split, secondary=row.get("secondary", ""))
    clip.usage = row.get("usage", "").capitalize() or None
    clip.group = whole_number(row.get("group", "")) or None
    clip.label_unknown = row.get("label") in NO_LABEL
    if clip.usage != "Ignored" and not clip.label_unknown:
        clip.label = row.get("label", "")
    if split == "train" and "fold" in row:
        clip.fold = whole_number(row["fold"])
    if split == "train" and "verified" in row:
        clip.verified = yes_or_no(row["verified"])
        if clip.verified is None:
            line = f"{where}: verified is {row['verified']!r}; write 1 or 0"
            problems.add("where verified is unclear", line)
    return clip
