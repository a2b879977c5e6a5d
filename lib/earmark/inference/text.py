"""Text in the cells of tables: spellings, several labels in one, and what looks like a formula."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from earmark.errors import EarmarkError

SEPARATORS = ",;|"
FLOATED = re.compile(r"^(-?\d+)\.0+$")  # a whole number, saved from a column of floats
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def tidy(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def normalise_label(label: str) -> str:
    """One form for labels that differ only in case or spacing, or as 3 and 3.0 do."""
    return FLOATED.sub(r"\1", tidy(label).casefold().replace(" ", ""))


def to_number(cell: str) -> float:
    """The finite number in a cell, with a decimal point or comma. Anything else is NaN."""
    text = cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else math.nan


def join(labels: Iterable[str], separator: str = ",") -> str:
    """Labels in one cell, with quotes around any that contain the separator."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="").writerow(labels)
    return text.getvalue()


def split(cell: str, separator: str = ",") -> list[str]:
    parts = next(csv.reader([tidy(cell)], delimiter=separator, skipinitialspace=True), [])
    return [part.strip() for part in parts if part.strip()]


def csv_rows(table: Path | str) -> tuple[list[list[str]], str]:
    """The rows of a CSV file or text, with the header first, and its separator."""
    try:
        text = table.read_text(encoding="utf-8-sig") if isinstance(table, Path) else table
        mark = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        lines = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in lines if any(row)] or [[]], mark
    except (UnicodeDecodeError, csv.Error) as error:
        raise EarmarkError(f"{str(table)[:200]} is not a CSV file in UTF-8: {error}") from error


def escape_formula(text: str) -> str:
    """`text` behind an apostrophe if a spreadsheet would take it for a formula."""
    return f"'{text}" if FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def column_key(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold()) or name
