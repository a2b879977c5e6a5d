"""One labels table: which column is which, and what each row says about a clip."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from earmark.data import labels
from earmark.data.options import GROUP_COLUMNS, Columns
from earmark.errors import EarmarkError, format_list, suggest
from earmark.inference.listing import is_audio
from earmark.inference.names import words
from earmark.inference.text import column_key
from earmark.readers.class_columns import class_columns, with_label_column
from earmark.readers.folder import Folder
from earmark.readers.problems import Problems
from earmark.readers.tables import Table, header_with, read_table

PLAIN_LABEL_NAMES = ("label", "labels", "primary_label")  # these outrank any other column
USUAL_NAMES = {
    "fname": (
        *("fname", "filename", "slice_file_name", "file", "filepath", "path", "audio_file"),
        *("audio_filename", "audio_path", "audio", "wav", "clip", "recording", "name", "id"),
    ),
    "label": (
        *(*PLAIN_LABEL_NAMES, "category", "class", "class_name", "classes", "tag", "tags"),
        *("scene_label", "event_label", "species", "target", "class_id"),
    ),
    "secondary": ("secondary_labels",),
    "verified": ("manually_verified", "verified", "is_verified"),
    "fold": ("fold", "kfold", "cv_fold"),
    "group": GROUP_COLUMNS,
    "split": ("split", "subset", "partition", "set"),
    "usage": ("usage",),
}
YES, NO = {"1", "yes", "y", "true", "t", "x"}, {"0", "no", "n", "false", "f", ""}
NO_LABEL = {"?", "#N/A", "#REF!", "#VALUE!", "#NAME?"}
UNLABELLED_WORDS = {"unlabeled", "unlabelled"}
TEST_WORDS = {*UNLABELLED_WORDS, "test", "testing", "eval", "evaluation"}
TRAIN_WORDS = {"train", "training", "val", "valid", "validation", "dev", "development"}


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


def whole_number(cell: str) -> str:
    """1.0 and 1,0 as 1, which is how spreadsheets and pandas save a column with gaps."""
    return re.sub(r"^(\d+)(?:[.,]0*)?(?:[eE]\+0+)?$", r"\1", cell)


def truth(cell: str) -> bool | None:
    word = whole_number(cell.casefold())
    return True if word in YES else False if word in NO else None


def split_named(name_words: Iterable[str]) -> str | None:
    """The split that a name such as test_labels gives, if any."""
    named = set(name_words)
    return "train" if named & TRAIN_WORDS else "test" if named & TEST_WORDS else None


def label_column(table: Table, names: Sequence[str]) -> list[int]:
    """The column of labels, if one has any of these names; or several that disagree.

    Two columns with a label's name must agree, as class and class_id do.
    """
    if (plain := table.column(*PLAIN_LABEL_NAMES)) is not None:
        return [plain]
    named = [at for name in names if (at := table.column(name)) is not None]
    filled = [at for at in named if any(cells[at] for _, cells in table.rows)]
    rows = {tuple(cells[at] for at in filled) for _, cells in table.rows}
    distinct = {tuple(map(labels.normalise_label, row)) for row in rows if all(row)}
    disagree = any(len(set(column)) < len(distinct) for column in zip(*distinct, strict=True))
    return filled if disagree else filled[:1]


def is_sample_submission(path: Path) -> bool:
    name = column_key(path.stem)
    return "submission" in name and bool(re.search("sample|example|format|template", name))


class LabelsTable:
    """A table with a column of file names. `at` gives the position of each column that it has."""

    def __init__(self, table: Table, folder: Folder, columns: Columns) -> None:
        self.table, self.folder = table, folder
        self.words = words(table.path.stem)
        self.is_sample = is_sample_submission(table.path)
        self.is_test = self.is_sample or split_named(self.words) == "test"
        self.classes: list[str] = []  # where each has a column of its own
        self.at: dict[str, int] = {}
        self.lacks: list[str] = []
        for role, usual in USUAL_NAMES.items():
            named = getattr(columns, role, None)
            found = table.column(*([named] if named else usual)) if named != "" else None
            if found is not None:
                self.at[role] = found
            elif named:
                hint = suggest(named, table.header)
                self.lacks.append(f"{table.path.name} has no column {named!r}. {hint}")
        if columns.label is None and not self.is_sample:
            self._refuse_rival_labels()
        if self.at.get("group", -1) == self.at.get("label"):
            del self.at["group"]
        has_fname_header = "fname" in self.at
        hits = [
            sum(bool(cells[at] and folder.matches(cells[at])) for _, cells in table.rows[:200])
            for at in range(len(table.header))
        ]
        if max(hits) and ("fname" not in self.at or not (columns.fname or hits[self.at["fname"]])):
            self.at["fname"] = hits.index(max(hits))
        names = [cells[self.at["fname"]] for _, cells in table.rows[:200] if "fname" in self.at]
        # Under an unknown header, a few cells can match by chance, as row numbers match 7.wav.
        by_chance = 0 if has_fname_header else (len(names) - 1) // 2
        self.names_audio = max(hits) > max(by_chance, 0) or any(map(is_audio, names))

    def _refuse_rival_labels(self) -> None:
        table, filled = self.table, label_column(self.table, USUAL_NAMES["label"])
        if len(filled) > 1:
            del self.at["label"]
            self.lacks.append(
                f"Which column of {table.path.name} holds the labels: "
                f"{' or '.join(table.header[at] for at in filled)}? "
                "Name it with --set data.columns.label=NAME."
            )
        elif filled:
            self.at["label"] = filled[0]

    @classmethod
    def read(cls, path: Path, folder: Folder, columns: Columns) -> LabelsTable | None:
        """The table in this file, unless the file is about something else."""
        named = [name for name in (columns.fname, columns.label) if name]
        by_name = header_with(*USUAL_NAMES["fname"], *USUAL_NAMES["label"], *named)

        def find_header(rows: list[list[str]]) -> int | None:
            """The row above the first file name: one with a known name, or one as wide."""
            files = [any(is_audio(c) or folder.matches(c) for c in row if c) for row in rows]
            if sum(files) <= (len(rows) / 2 if path.suffix.lower() == ".txt" else 0):
                return None  # about something else, or prose that mentions a file
            first = next((at for at, row in enumerate(rows) if files[at] and len(row) > 1), None)
            if (at := by_name(rows[:first])) is not None or first is None:
                return at
            as_wide = first and sum(map(bool, rows[first - 1])) >= sum(map(bool, rows[first]))
            return first - 1 if as_wide or not first else None

        table = read_table(path, find_header)
        if table is None or table.column("suggested", "audio_id") is not None:  # Earmark's own
            return None
        found = cls(table, folder, columns)
        return found if found.names_audio and "fname" in found.at else None

    def describe(self) -> str:
        """The file's name, with what each column was taken for."""
        roles = {at: role for role, at in self.at.items()}
        header = list(enumerate(self.table.header))
        used = [
            name if name == roles[at] else f"{name} as {roles[at]}"
            for at, name in header
            if at in roles
        ]
        unused = format_list((self.table.header[at] for at in self._unused()), 8)
        if self.classes:
            used[-1] = f"{len(self.classes)} columns of 0 and 1 as labels"
        return f"{self.table.path.name} ({', '.join(used)}{'; unused: ' * bool(unused)}{unused})"

    def _unused(self) -> list[int]:
        header = enumerate(self.table.header)
        return [at for at, name in header if name and at not in self.at.values()]

    def paths(self) -> set[str]:
        """The audio that its rows may mean."""
        names = (cells[self.at["fname"]] for _, cells in self.table.rows)
        return {path for name in names for path in self.folder.matches(name)}

    def take_class_columns(self) -> None:
        """With no column of labels, columns of 0 and 1 are the classes."""
        if "label" in self.at or self.lacks or self.is_sample:
            return
        if columns := class_columns(self.table, self._unused()):
            self.classes = [self.table.header[at] for at in columns]
            self.at["label"] = len(self.table.header)
            self.table = with_label_column(self.table, columns)

    def take_other_column_as_label(self) -> None:
        """With one column that nothing else explains, that one is the label."""
        rest = self._unused()
        if "label" not in self.at and len(rest) == 1:
            self.at["label"] = rest[0]

    def listings(self, problems: Problems, only: str | None = None) -> list[Listing]:
        """The rows (those that are true in column `only`), adding what is wrong to `problems`."""
        if self.lacks and not self.is_test:
            raise EarmarkError("\n".join(self.lacks))
        result, subset = [], self.table.column(only) if only else None
        unused = [] if self.is_sample else self._unused()
        for line, cells in self.table.rows:
            if subset is not None and not truth(cells[subset]):
                continue
            row = {role: cells[at] for role, at in self.at.items()}
            listing = self._listing(self.table.where(line), row, problems)
            hints = [listing.split, *self.words, listing.label, f"fold{listing.fold}"]
            found = self.folder.matches(listing.name, hints) if listing.name else []
            if len(found) == 1:
                listing.path = found[0]
                listing.extras = {self.table.header[at]: whole_number(cells[at]) for at in unused}
                result.append(listing)
            elif found:
                either = format_list(found, 4, " or ")
                problems.add(
                    "that could be several files",
                    f"{listing.where}: {listing.name!r} could be {either}",
                )
            elif listing.usage != "Ignored":
                problems.add(
                    "with no audio file", f"{listing.where}: no audio file for {listing.name!r}"
                )
        return result

    def _listing(self, where: str, row: dict[str, str], problems: Problems) -> Listing:
        listing = Listing(where, row["fname"], split="test" if self.is_test else "train")
        if self.is_sample:
            return listing
        if part := set(words(row.get("split", ""))) & (TEST_WORDS | TRAIN_WORDS):
            listing.split = "test" if part & TEST_WORDS else "train"
        listing.usage = row.get("usage", "").capitalize() or None
        listing.label, listing.secondary = row.get("label", ""), row.get("secondary", "")
        listing.label_unknown = listing.label in NO_LABEL
        if listing.usage == "Ignored" or listing.label_unknown:
            listing.label = ""
        listing.group = whole_number(row.get("group", "")) or None
        if listing.split == "test":
            return listing
        if "fold" in row:
            listing.fold = whole_number(row["fold"])
        if "verified" in row:
            listing.verified = truth(row["verified"])
            if listing.verified is None:
                problems.add(
                    "where verified is unclear",
                    f"{where}: verified is {row['verified']!r}; write 1 or 0",
                )
        elif "noisy" in self.words:
            listing.verified = False
        return listing
