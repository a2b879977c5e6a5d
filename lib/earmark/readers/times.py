"""Times in a table: which columns hold them, and what a cell says in seconds."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from earmark.data.options import Columns
from earmark.inference.text import column_key

START = "start|begin|onset|from|tmin|xmin|mint"
END = "end|offset|stop|finish|to|tmax|xmax|maxt"
LENGTH = "duration|length|dur|delta"
UNITS = dict.fromkeys(("", "s", "sec", "secs", "second", "seconds", "hhmmss", "mmss"), 1.0)
UNITS |= dict.fromkeys(("ms", "msec", "milliseconds"), 0.001)
UNITS |= dict.fromkeys(("min", "minutes"), 60.0)
NUMBER = r"\d+\.?\d*(?:e[+-]?\d{1,2})?|\.\d+"
THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class TimeColumn(NamedTuple):
    at: int
    unit: float  # in seconds


class TimeColumns(NamedTuple):
    start: TimeColumn
    end: TimeColumn
    end_is_length: bool


def time_columns(header: list[str], named: Columns) -> TimeColumns | None:
    """A start with an end or a length. Beside only a length, an offset is the start."""

    def find(names: str, chosen: str | None = None) -> TimeColumn | None:
        for at, cell in enumerate(header):
            if chosen and column_key(cell) == column_key(chosen):
                return TimeColumn(at, UNITS.get(re.split(r"[\W_]+", cell.strip(")]"))[-1], 1.0))
            form = rf"(?:event|time|t)?(?:{names})(?:time)?(?:in)?({'|'.join(UNITS)})"
            if not chosen and (found := re.fullmatch(form, column_key(cell))):
                return TimeColumn(at, UNITS[found[1]])
        return None

    start, end, length = find(START, named.start), find(END, named.end), find(LENGTH)
    if start and end:
        return TimeColumns(start, end, end_is_length=False)
    start = start or find("offset")
    return TimeColumns(start, length, end_is_length=True) if start and length else None


def seconds(cell: str, unit: float = 1.0) -> float | None:
    """12.5, 12,5, 0:12.5 or 00:00:12.5 as a number. None for anything else."""
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", cell.strip().casefold())
    if "," in text and "." in text:
        text = text.replace(min(",.", key=text.rindex), "")
    text = text.replace(",", ".")
    if plain := re.fullmatch(rf"\+?(-?(?:{NUMBER}))\s*(s|sec)?", text):
        return float(plain[1]) * (1.0 if plain[2] else unit)
    if clock := re.fullmatch(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)", text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    return None


def ambiguous(cells: Iterable[str]) -> set[str]:
    """Cells such as 1,234 in a table whose other times have a decimal point."""
    cells = set(cells)
    pointed = any(re.fullmatch(r"\d+\.\d+", cell) for cell in cells)
    return {cell for cell in cells if pointed and THOUSANDS.fullmatch(cell)}
