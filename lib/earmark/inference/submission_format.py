"""The format of a submission: inferring it from a sample, and filling its rows and cells."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference.text import NUMBER, SEPARATORS, join, normalise_label, split, tidy

SAMPLED_ROWS = 100
PROBABILITY = re.compile(r"prob|score|confidence|likelihood|^p$")
YES = re.compile(r"1(\.0)?|true|yes|y|pos(itive)?|present")
NO = re.compile(
    r"0(\.0)?|false|n|neg(ative)?|absent|none|other|background|normal|no[nt]?([\W_].*)?"
)


@dataclass(frozen=True)
class Shape:
    """A submission's cells. "ranked" is the `count` best labels, and "tags" all that apply."""

    kind: Literal["ranked", "tags", "probability", "columns", "numbers"]
    count: int = 1
    separator: str = " "


def shape_of(header: list[str], cells: list[str], classes: list[str], multilabel: bool) -> Shape:
    """The shape of a table with this header, from the `cells` of its second column."""
    if len(header) > 2:
        return Shape("columns")
    known, filled = {normalise_label(name) for name in classes}, set(cells) - {""}
    if all(NUMBER.fullmatch(cell) for cell in filled):
        named = (
            PROBABILITY.search(header[1].strip().casefold()) or normalise_label(header[1]) in known
        )
        if named or any(0 <= float(cell) <= 1 and "." in cell for cell in filled - {*classes}):
            return Shape("probability")
    several = [cell for cell in filled if normalise_label(cell) not in known]

    def reading(mark: str) -> tuple[int, int]:
        """With this separator: the most classes in a cell, and the most parts."""
        rows = [list(map(normalise_label, split(cell, mark))) for cell in several]
        found = [(sum(part in known for part in row), len(row)) for row in rows]
        return max(found, default=(0, 1))

    mark = max(" " + SEPARATORS, key=reading)
    if multilabel:
        return Shape("tags", separator=mark)
    matched, count = reading(mark)
    is_lone = not matched and len(several) < len(filled)  # the other cells are each one class
    return Shape("ranked", 1 if is_lone else max(count, 1), mark)


def positive_class(column: str, classes: list[str]) -> str | None:
    """The class whose probability a lone column holds: the one it names, or the "yes" of two."""
    names = {normalise_label(name): name for name in classes}
    if normalise_label(column) in names:
        return names[normalise_label(column)]
    if len(classes) != 2:
        return None
    words = re.split(r"[\W_]+", column.casefold())

    def claim(name: str) -> tuple[bool, bool, bool, str]:
        plain = tidy(name).casefold()
        return plain in words, bool(YES.fullmatch(plain)), not NO.fullmatch(plain), name

    return max(classes, key=claim)


def asked_classes(shape: Shape, header: list[str], classes: list[str]) -> list[str]:
    """The classes whose probabilities fill the columns after the first, if any do."""
    if shape.kind == "probability":
        if (name := positive_class(header[1], classes)) is None:
            raise EarmarkError(
                f"The sample submission asks for one probability, {header[1]!r}, but there are "
                f"{len(classes)} classes. Name that column after one of them."
            )
        return [name]
    if shape.kind == "numbers" and len(classes) == len(header) - 1 == 1:
        return classes
    if shape.kind not in ("columns", "numbers"):
        return []
    known = {normalise_label(name): name for name in classes}
    if unknown := [name for name in header[1:] if normalise_label(name) not in known]:
        raise EarmarkError(
            f"The sample submission has columns that are not classes of the model: "
            f"{format_list(unknown, 5)}. The model has {format_list(classes, 5)}."
        )
    return [known[normalise_label(name)] for name in header[1:]]


def filled_cells(
    shape: Shape, header: list[str], classes: list[str], scores: np.ndarray
) -> Iterator[list[str]]:
    """For each row of (rows, classes) probabilities, the cells after its name."""
    columns = [classes.index(name) for name in asked_classes(shape, header, classes)]
    names = np.array(classes, object)
    for row in scores:
        if columns:
            yield [f"{value:.7g}" for value in row[columns].tolist()]
        elif shape.kind == "tags":
            yield [join(names[row >= 0.5], shape.separator)]
        else:
            best = names[np.argsort(-row, kind="stable")[: shape.count]]
            yield [best[0] if shape.count == 1 else join(best, shape.separator)]


def unheard(classes: list[str], multilabel: bool) -> np.ndarray:
    """The scores of a row that has no audio: no label, or where one is needed, even odds."""
    return np.full(len(classes), 0.0 if multilabel else 1 / len(classes))


ROW_ID = re.compile(r"(.+)_(\d{1,6})")
USUAL_SECONDS = 60  # of a soundscape, if none can be read
EXAMPLE_ROWS = 3  # Kaggle's sample has so many while the test set is hidden


def row_id(stem: str, end: float) -> str:
    return f"{stem}_{end:.0f}"


def place(row: str) -> tuple[str, int]:
    """The stem and the end second that a row names."""
    stem, _, end = row.rpartition("_")
    return stem, int(end)


def window_seconds(rows: Sequence[str]) -> int:
    """The windows' length, or 0 unless all of these can be the names of windows."""
    if not all(ROW_ID.fullmatch(row) and place(row)[1] for row in rows):
        return 0
    return math.gcd(*(place(row)[1] for row in rows))


def last_ends(rows: Iterable[str]) -> dict[str, int]:
    """For each stem, the end of its last row."""
    return dict(sorted(map(place, rows)))


def window_ends(
    seconds: Mapping[str, float], window: float, sample: Sequence[str]
) -> list[tuple[str, float]]:
    """The stem and end of every row, for recordings of these lengths. An unreadable one's is 0.

    A sample that names several recordings decides the rows, even if there are other recordings.
    That is unless it only has examples: it names none of these recordings, or its few rows leave
    out both some recordings and part of those that they name.

    With examples, a recording has a row for each window that is at least half full, and at least
    the rows in the sample. An unreadable recording has as many as most others.
    """
    asked = last_ends(sample)
    counts = {stem: max(round(own / window), 1) for stem, own in seconds.items() if own}
    is_partial = any(counts.get(stem, 0) * window > end for stem, end in asked.items())
    has_examples = len(sample) <= EXAMPLE_ROWS and is_partial and seconds.keys() - asked.keys()
    if len(asked) > 1 and asked.keys() & seconds.keys() and not has_examples:
        return [(stem, end) for stem, end in map(place, sample) if stem in seconds]
    ((usual, _),) = Counter(counts.values() or [max(USUAL_SECONDS // window, 1)]).most_common(1)
    return [
        (stem, window * (number + 1))
        for stem in seconds
        for number in range(int(max(counts.get(stem, usual), asked.get(stem, 0) // window)))
    ]
