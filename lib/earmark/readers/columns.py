"""Which column of a table is which: by its usual names, or as the user names it."""

import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from earmark.data import labels
from earmark.data.options import GROUP_COLUMNS, Columns
from earmark.errors import format_list, suggest
from earmark.inference.text import column_key
from earmark.readers.tables import Table

KNOWN = tomllib.loads(Path(__file__).with_name("formats.toml").read_text(encoding="utf-8"))
USUAL_NAMES = KNOWN["columns"] | {"group": GROUP_COLUMNS}
WORDS = {kind: set(words) for kind, words in KNOWN["words"].items()}
PLAIN_LABEL_NAMES = ("label", "labels", "primary_label")  # these outrank any other column
NO_LABEL = {"?", "#N/A", "#REF!", "#VALUE!", "#NAME?"}
SAMPLED_ROWS = 200


class Roles:
    """A table whose columns have roles, such as fname and label.

    `at` has the position of each role that was found. `questions` are about those that are unclear.
    """

    def __init__(self, table: Table, usual: Mapping[str, Sequence[str]], named: Columns) -> None:
        self.table, self.path, self.named = table, table.path, named
        self.at: dict[str, int] = {}
        self.questions: dict[str, str] = {}
        for role, names in usual.items():
            chosen = getattr(named, role, None)
            if (
                at := table.column(*filter(None, names if chosen is None else [chosen]))
            ) is not None:
                self.at[role] = at
            elif chosen:
                hint = suggest(chosen, table.header)
                self.questions[role] = f"{self.path.name} has no column {chosen!r}. {hint}"
        if named.label is None and table.column(*PLAIN_LABEL_NAMES) is None:
            self._choose_label([at for n in usual["label"] if (at := table.column(n)) is not None])
        if self.at.get("group", -1) == self.at.get("label"):
            del self.at["group"]

    def _choose_label(self, named: list[int]) -> None:
        """Two columns with a label's name must agree, as class and class_id do."""
        filled = [at for at in named if any(self.table.cells(at))]
        rows = set(zip(*map(self.table.cells, filled), strict=True))
        distinct = {tuple(map(labels.normalise_label, row)) for row in rows if all(row)}
        if any(len(set(column)) < len(distinct) for column in zip(*distinct, strict=True)):
            self.ask_for_label(filled)
        elif filled:
            self.at["label"] = filled[0]

    def ask_for_label(self, among: list[int]) -> None:
        names = [self.table.header[at] for at in among]
        fewest = min(among, key=lambda at: len(set(self.table.cells(at))))  # unlike a row's id
        self.at.pop("label", None)
        self.questions["label"] = (
            f"Which column of {self.path.name} holds the labels: {format_list(names, 8, ' or ')}? "
            f"If it is {self.table.header[fewest]}, rename it to label, or use "
            f"--set 'data.columns.label={self.table.header[fewest]}'"
        )

    def find_files(self, is_recording: Callable[[str], bool], but: Collection[int] = ()) -> bool:
        """Whether a column names recordings. If it isn't the one named so, it becomes fname.

        Under an unknown header most cells must match, since row numbers match 7.wav by chance.
        """
        top = [cells for _, cells in self.table.rows[:SAMPLED_ROWS]]
        others = [at for at in range(len(self.table.header)) if at not in but]
        hits = {at: sum(is_recording(row[at]) for row in top if row[at]) for at in others}
        if "fname" in self.at and (self.named.fname or hits.get(self.at["fname"])):
            return True
        if is_found := 2 * max(hits.values(), default=0) >= max(len(top), 1):
            self.at["fname"] = max(hits, key=hits.__getitem__)
        return is_found

    def header(self, role: str) -> str:
        """The name of the column with this role, or ""."""
        return self.table.header[self.at[role]] if role in self.at else ""

    def cells(self, role: str) -> list[str]:
        return self.table.cells(self.at[role]) if role in self.at else []

    def unused(self) -> list[int]:
        return self.table.others(self.at.values())

    def has_plural_labels(self) -> bool:
        return column_key(self.header("label")) in ("labels", "tags")

    def rows(self) -> Iterator[tuple[str, dict[str, str], dict[str, str]]]:
        """Each row's place in the file, its cells by role, and its unused cells by header."""
        header, unused = self.table.header, self.unused()
        for line, cells in self.table.rows:
            used = {role: cells[at] for role, at in self.at.items()}
            yield self.table.where(line), used, {header[at]: cells[at] for at in unused}
