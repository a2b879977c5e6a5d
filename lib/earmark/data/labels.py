"""Label text: spellings of one class, and how a table holds several labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference.text import FLOATED, SEPARATORS, join, normalise_label, split, tidy

QUOTED = "'[^']*'|\"[^\"]*\""


def parts(cell: str, *, multilabel: bool) -> list[str]:
    """The labels in a cell of the clip table."""
    if multilabel:
        return split(cell)
    return [cell] if cell else []


def is_list(cell: str) -> bool:
    """Whether the cell is like ['dog', 'rain'], as pandas and JSON write a list."""
    return bool(re.fullmatch(rf"\[\s*(?:(?:{QUOTED})[,\s]*)*\]", cell))


def from_list(cell: str) -> str:
    return join(part[1:-1] for part in re.findall(QUOTED, cell))


def several(cell: str) -> list[str]:
    """The labels in a cell that is known to hold any number: a list, or joined by a separator."""
    if is_list(cell):
        return split(from_list(cell))
    return split(cell, max(SEPARATORS, key=cell.count))


def find_separator(cells: Iterable[str], *, plural: bool, multilabel: bool | None) -> str | None:
    """What separates the labels in a cell, or None if each cell is one label.

    "dog,rain" is two labels if the column's name is plural, or if "dog" also stands alone.
    "Chink, clink" is one if its parts occur nowhere else. Anything between is for the user to say.
    Under a plural name, a blank cell is a clip with no label, which one label per clip can't be.
    """
    distinct = {tidy(cell) for cell in cells}
    mark = max(SEPARATORS, key=lambda mark: sum(mark in cell for cell in distinct))
    joined = sorted(cell for cell in distinct if mark in cell)
    if multilabel is None and plural and "" in distinct:
        return mark
    if multilabel is not None or not joined:
        return (mark if joined else " ") if multilabel else None
    uses = Counter(normalise_label(part) for cell in joined for part in set(split(cell, mark)))
    if plural or any(normalise_label(cell) in uses for cell in distinct):
        return mark
    if max(uses.values(), default=1) == 1:
        return None
    raise EarmarkError(
        f"Is {joined[0]!r} one label or several? Say which with --set data.multilabel=false "
        "or --set data.multilabel=true."
    )


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the commonest way that its class is written."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        counts[normalise_label(label)][label] = count
    usual: dict[str, str] = {}
    for ways in counts.values():
        *_, best = min((bool(FLOATED.match(way)), -count, way) for way, count in ways.items())
        usual |= dict.fromkeys(ways, best)
    return usual


def respellings(usual: dict[str, str]) -> list[str]:
    """A remark on what `usual_spellings` merged, if anything."""
    merged = sorted(f"{odd!r} as {label!r}" for odd, label in usual.items() if odd != label)
    note = f"Labels that differ only in how they are written are read: {format_list(merged)}"
    return [note] if merged else []


def speller(known: Iterable[str]) -> Callable[[str], str]:
    """A function that spells a label as it is in `known`, or else as it first saw it."""
    first: dict[str, str] = {}
    for name in dict.fromkeys(known):
        first.setdefault(normalise_label(name), name)
    return lambda label: first.setdefault(normalise_label(label), tidy(label))


def to_targets(cells: Iterable[str], classes: Sequence[str], *, multilabel: bool) -> np.ndarray:
    """(clips, classes) of 0 and 1. Labels outside `classes` leave no mark."""
    cells, position = list(cells), {name: index for index, name in enumerate(classes)}
    columns = {
        cell: [position[p] for p in parts(cell, multilabel=multilabel) if p in position]
        for cell in set(cells)
    }
    targets = np.zeros((len(cells), len(classes)), np.float32)
    for row, cell in enumerate(cells):
        targets[row, columns[cell]] = 1
    return targets
