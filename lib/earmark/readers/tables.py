"""Tables as people save them, read as rows of text, and written back."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import chardet

from earmark.errors import EarmarkError, format_list
from earmark.inference.text import column_key
from earmark.system.files import write_text

SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}
DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 50

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """Each row is its line number, and as many cells as the header has."""

    path: Path
    header: list[str]
    rows: list[Row]
    encoding: str = "utf-8"

    def column(self, *names: str) -> int | None:
        """The position of the first of `names` in the header, whatever its case and spacing."""
        keys = [column_key(cell) for cell in self.header]
        found = next(
            (keys.index(column_key(name)) for name in names if column_key(name) in keys), None
        )
        twins = [at for at, other in enumerate(keys) if found is not None and other == keys[found]]
        if len(twins) > 1 and any(len({cells[at] for at in twins}) > 1 for _, cells in self.rows):
            raise EarmarkError(f"{self.path.name} has two columns named {self.header[twins[0]]!r}.")
        return found

    def where(self, line: int) -> str:
        return f"{self.path.name} line {line}"


def read_text(path: Path) -> str:
    return _decoded(path)[0]


def _decoded(path: Path) -> tuple[str, str]:
    """The text and its encoding. A file that is no text has neither."""
    return _text_of(path.read_bytes())


@lru_cache(maxsize=4)  # a file is tried as several kinds of table
def _text_of(raw: bytes) -> tuple[str, str]:
    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(raw, encoding_era=era, max_bytes=len(raw) + 1)["encoding"]
    return (raw.decode(encoding, errors="replace"), encoding) if encoding else ("", "")


def _cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip().strip("\ufeff\u200b\x1a")


def _readings(path: Path, text: str) -> Iterator[Iterable[Sequence[object]]]:
    """Each way to see the file as a grid: every sheet, or every delimiter."""
    if path.suffix.lower() == ".xlsx":
        import openpyxl

        for sheet in openpyxl.load_workbook(path, read_only=True, data_only=True):
            yield sheet.iter_rows(values_only=True)
    else:
        for mark in DELIMITERS:
            yield csv.reader(io.StringIO(text, newline=None), delimiter=mark, skipinitialspace=True)


def read_table(path: Path, find_header: Callable[[list[list[str]]], int | None]) -> Table | None:
    """The table whose header `find_header` picks among the first rows; -1 says it has none."""
    best: tuple[int, int, list[Row], Iterator[Row]] | None = None
    text, encoding = ("", "utf-8") if path.suffix.lower() == ".xlsx" else _decoded(path)
    try:
        for grid in _readings(path, text):
            cleaned = ((line, [_cell(value) for value in row]) for line, row in enumerate(grid, 1))
            rows: Iterator[Row] = (row for row in cleaned if any(row[1]))
            top = list(islice(rows, HEADER_SEARCH_ROWS))
            at = find_header([cells for _, cells in top])
            if at is not None and (best is None or len(top[max(at, 0)][1]) > best[0]):
                best = (len(top[max(at, 0)][1]), at, top, rows)
        if best is None:
            return None
        width, at, top, rows = best
        header = top[at][1] if at >= 0 else [f"column {n + 1}" for n in range(width)]
        body = [row for row in (*top[at + 1 :], *rows) if row[1] != header]
    except (csv.Error, zipfile.BadZipFile, KeyError) as error:
        raise EarmarkError(f"{path.name} can't be read as a table: {error}") from error
    body = [row for row in body if not (row[1][0].startswith("# ") or _is_remark(row[1]))]
    if long := [line for line, cells in body if any(cells[width:])]:
        raise EarmarkError(
            f"{path.name} has more cells than its header on line {format_list(long)}. "
            "Put quotes around a value that contains the separator."
        )
    padded = [(line, (cells + [""] * width)[:width]) for line, cells in body]
    return Table(path, header, padded, encoding)


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[1:])


def header_with(*names: str) -> Callable[[list[list[str]]], int | None]:
    """For `read_table`: the header is the widest row that has one of these names as a cell."""
    keys = {column_key(name) for name in names}

    def find(rows: list[list[str]]) -> int | None:
        named = [at for at, cells in enumerate(rows) if keys & {column_key(cell) for cell in cells}]
        return max(named, key=lambda at: sum(map(bool, rows[at])), default=None)

    return find


def write_table(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    for_spreadsheets: bool = False,
) -> None:
    """Write a CSV. Excel shows accents rightly only after a byte-order mark."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    mark = "\ufeff" if for_spreadsheets and not text.getvalue().isascii() else ""
    write_text(path, mark + text.getvalue())
