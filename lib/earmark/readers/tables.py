"""Tables as people save them, read as rows of text."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

import chardet

from earmark.data import labels
from earmark.errors import EarmarkError, format_list
from earmark.inference.text import column_key

SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}
ROW_NAMES = {".json": "task", ".textgrid": "entry"}
HEADER_SEARCH_ROWS = 50
QUOTED_BETWEEN_TABS = re.compile(r'(?<![^\t\n])"((?:[^"\t]|"")*)"(?![^\t\n])')
YES, NO = {"1", "yes", "y", "true", "t", "x"}, {"0", "no", "n", "false", "f", ""}
TICKED, UNTICKED = {"1", "true"}, {"0", "false", ""}  # in a column for one class

type Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """Each row is its line number, and as many cells as the header has."""

    path: Path
    header: list[str]
    rows: list[Row]

    def column(self, *names: str) -> int | None:
        """The position of the first of `names` in the header, whatever its case and spacing."""
        keys = [column_key(cell) for cell in self.header]
        for name in names:
            if found := [at for at, key in enumerate(keys) if key == column_key(name)]:
                if any(self.cells(at) != self.cells(found[0]) for at in found[1:]):
                    raise EarmarkError(f"{self.path.name} has two columns named {name!r}.")
                return found[0]
        return None

    def cells(self, at: int) -> list[str]:
        return [cells[at] for _, cells in self.rows]

    def others(self, used: Iterable[int]) -> list[int]:
        """The positions of the named columns that are not `used`."""
        return sorted({at for at, name in enumerate(self.header) if name} - set(used))

    def where(self, line: int) -> str:
        return f"{self.path.name} {ROW_NAMES.get(self.path.suffix.lower(), 'line')} {line}"


def read_text(path: Path) -> str:
    return _decoded(path.read_bytes())[0]


def encoding_of(path: Path) -> str:
    return _decoded(path.read_bytes())[1] or "utf-8"


@lru_cache(maxsize=4)  # a file is tried as several kinds of table
def _decoded(raw: bytes) -> tuple[str, str]:
    """The text, with plain line ends, and its encoding. A file that is no text has neither."""
    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(raw, encoding_era=era, max_bytes=len(raw) + 1)["encoding"]
    if not encoding:
        return "", ""
    return io.TextIOWrapper(io.BytesIO(raw), encoding, errors="replace").read(), encoding


def grids(path: Path) -> Iterator[Iterator[Row]]:
    """Each way to see the file as rows of cells: every sheet, or every separator."""
    if path.suffix.lower() == ".xlsx":
        import openpyxl

        try:
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError) as error:
            raise EarmarkError(f"{path.name} can't be read as a table: {error}") from error
        yield from (_rows(path, sheet.iter_rows(values_only=True)) for sheet in book)
        return
    text = read_text(path)
    # Raven and Audacity quote nothing, so between tabs only a whole cell counts as quoted.
    bare = QUOTED_BETWEEN_TABS.sub(lambda m: m[1].replace('""', '"').replace("\n", " "), text)
    yield _rows(path, (line.split("\t") for line in io.StringIO(bare)))
    for mark in ";,|":
        yield _rows(path, csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True))


def _rows(path: Path, grid: Iterable[Sequence[object]]) -> Iterator[Row]:
    try:
        for line, values in enumerate(grid, 1):
            if any(cells := [_cell(value) for value in values]):
                yield line, cells
    except csv.Error as error:
        raise EarmarkError(f"{path.name} can't be read as a table: {error}") from error


def _cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip().strip("\ufeff\u200b\x1a\0")


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def read_table(path: Path, find_header: Callable[[list[list[str]]], int | None]) -> Table | None:
    """The widest table whose header `find_header` picks among the first rows; -1 is no header."""
    readings = []
    for rows in grids(path):
        top = list(islice(rows, HEADER_SEARCH_ROWS))
        if (at := find_header([cells for _, cells in top])) is not None:
            header = top[at][1] if at >= 0 else [f"column {n + 1}" for n in range(len(top[0][1]))]
            readings.append((header, top[at + 1 :], rows))
    if not readings:
        return None
    header, top, rows = max(readings, key=lambda reading: len(reading[0]))
    body = [row for row in (*top, *rows) if row[1] != header and not is_comment(row[1])]
    return table_of(path, header, body)


def table_of(path: Path, header: list[str], rows: list[Row]) -> Table:
    """A table of these rows, padded to the header's width."""
    width = len(header)
    if long := [line for line, cells in rows if any(cells[width:])]:
        raise EarmarkError(
            f"{path.name} has more cells than its header on line {format_list(long)}. "
            "Put quotes around a value that contains the separator."
        )
    return Table(path, header, [(line, (cells + [""] * width)[:width]) for line, cells in rows])


def header_with(*names: str) -> Callable[[list[list[str]]], int | None]:
    """For `read_table`: the header is the widest row that has one of these names as a cell."""
    keys = {column_key(name) for name in names}

    def find(rows: list[list[str]]) -> int | None:
        named = [at for at, cells in enumerate(rows) if keys & {column_key(cell) for cell in cells}]
        return max(named, key=lambda at: sum(map(bool, rows[at])), default=None)

    return find


def whole_number(cell: str) -> str:
    """1.0 and 1,0 as 1, which is how spreadsheets and pandas save a column with gaps."""
    return re.sub(r"^(\d+)(?:[.,]0*)?(?:[eE]\+0+)?$", r"\1", cell)


def yes_or_no(cell: str) -> bool | None:
    word = whole_number(cell.casefold())
    return word in YES if word in YES | NO else None


def class_columns(table: Table, unused: Iterable[int]) -> list[int]:
    """Those of the `unused` columns that hold only 0 and 1, if there are two or more."""
    values = {at: {whole_number(cell.casefold()) for cell in set(table.cells(at))} for at in unused}
    found = [at for at, cells in values.items() if any(cells) and cells <= TICKED | UNTICKED]
    return found if len(found) > 1 else []


def with_label_column(table: Table, columns: list[int]) -> Table:
    """The table with its `class_columns` unnamed, and a last one that names each row's classes."""
    named = [[table.header[at] for at in columns if yes_or_no(row[at])] for _, row in table.rows]
    several = any(len(names) != 1 for names in named)
    header = ["" if at in columns else name for at, name in enumerate(table.header)]
    rows = [
        (line, [*cells, labels.join(names) if several else names[0]])
        for (line, cells), names in zip(table.rows, named, strict=True)
    ]
    return replace(table, header=[*header, "labels" if several else "label"], rows=rows)
