"""Tables that have a column of 0 and 1 for each class."""

import re
from collections.abc import Iterable
from dataclasses import replace

from earmark.data import labels
from earmark.readers.tables import Table

PRESENT = re.compile(r"(?i)1([.,]0*)?|true")
ABSENT = re.compile(r"(?i)0([.,]0*)?|false|")


def class_columns(table: Table, unused: Iterable[int]) -> list[int]:
    """Those of the `unused` columns that hold only 0 and 1, if there are two or more."""
    values = {at: {cells[at] for _, cells in table.rows} for at in unused}
    found = [
        at
        for at, cells in values.items()
        if any(cells) and all(PRESENT.fullmatch(c) or ABSENT.fullmatch(c) for c in cells)
    ]
    return found if len(found) > 1 else []


def with_label_column(table: Table, columns: list[int]) -> Table:
    """The table with these columns unnamed, and a last one that names each row's classes."""
    named = [
        [table.header[at] for at in columns if PRESENT.fullmatch(cells[at])]
        for _, cells in table.rows
    ]
    several = any(len(names) != 1 for names in named)
    header = ["" if at in columns else name for at, name in enumerate(table.header)]
    rows = [
        (line, [*cells, labels.join(names) if several else names[0]])
        for (line, cells), names in zip(table.rows, named, strict=True)
    ]
    return replace(table, header=[*header, "labels" if several else "label"], rows=rows)
