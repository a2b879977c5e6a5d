"""Metadata as a model's second input: a table's row for each recording, as a vector."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference.names import NameIndex
from earmark.inference.text import column_key, csv_rows, normalise_label, to_number

Row = Mapping[str, str]


@dataclass(frozen=True)
class Column:
    """A column's features: a 0 or 1 for each of `values`, then any number that it holds.

    With a `spread`, the number is standardised. A blank or unknown cell gives zeros.
    """

    name: str
    values: list[str]
    mean: float = 0.0
    spread: float = 0.0

    def features(self, cell: str) -> list[float]:
        number, value = to_number(cell), category(cell)
        is_number = self.spread and not math.isnan(number)
        scaled = (number - self.mean) / self.spread if is_number else 0.0
        return [*(float(value == known) for known in self.values), scaled]


def category(cell: str) -> str:
    """One form for cells that mean the same, such as North and north, or 05 and 5.0."""
    return normalise_label(cell) if math.isnan(number := to_number(cell)) else repr(number)


def encode(columns: Sequence[Column], row: Row) -> np.ndarray:
    """One clip's (width,) features."""
    parts = (column.features(row.get(column.name, "")) for column in columns)
    return np.array([value for part in parts for value in part], np.float32)


def rows_for(paths: Sequence[str], columns: Sequence[str], table: Any) -> list[Row]:
    """Each recording's cells: from a CSV file or a DataFrame, or one mapping for all of them."""
    if table is None:
        raise EarmarkError(
            f"This model also reads {format_list(columns)}. Give it a table of those columns and "
            "the file names, with --metadata TABLE (in Python, metadata=)."
        )
    header, *rows = _cells(table)
    keys = [column_key(name) for name in header]
    if missing := [name for name in columns if column_key(name) not in keys]:
        raise EarmarkError(f"The metadata lacks {format_list(missing)}, which the model reads.")
    cells = [{name: row[keys.index(column_key(name))] for name in columns} for row in rows]
    if isinstance(table, Mapping):
        return [cells[0]] * len(paths)
    index, found = NameIndex(paths), dict[str, Row]()
    names = list(zip(*rows, strict=False)) or [()]
    at = max(range(len(names)), key=lambda n: sum(bool(index.matches(k)) for k in names[n]))
    named = index.find_all(names[at])
    for name, own in zip(names[at], cells, strict=True):
        if name in named and found.setdefault(named[name], own) != own:
            raise EarmarkError(f"The metadata has two different rows for {name}.")
    if missing := [Path(path).name for path in paths if path not in found]:
        raise EarmarkError(f"The metadata has no row for {format_list(missing, 5)}.")
    return [found[path] for path in paths]


def unknown_values(columns: Sequence[Column], rows: Sequence[Row]) -> list[str]:
    """A sentence for each column of categories that has cells which no network has learnt."""
    lines = []
    for name in sorted({column.name for column in columns if not column.spread}):
        known = {value for column in columns if column.name == name for value in column.values}
        if new := {row[name] for row in rows if row[name] and category(row[name]) not in known}:
            lines.append(
                f"The model reads {name} = {format_list(sorted(new), 5)} as blank. "
                f"It knows {format_list(sorted(known), 10)}."
            )
    return lines


def _cells(table: Any) -> list[list[str]]:
    """The header and the rows, as text."""
    if isinstance(table, Mapping):
        return [list(table), [str(value) for value in table.values()]]
    is_path = isinstance(table, str | PathLike)
    rows, _ = csv_rows(Path(table).expanduser() if is_path else table.to_csv())
    return [row + [""] * (len(rows[0]) - len(row)) for row in rows]
