"""What the data asks for: the shape of a submission, and the metric that leads."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.data.ingest.listings import is_sample_submission
from earmark.data.ingest.tables import SUFFIXES, header_with, key, read_table
from earmark.scoring import formulas

PROBABILITY = re.compile(r"prob|score|confidence|likelihood|^p$")
YES = re.compile(r"1(\.0)?|true|yes|y|pos(itive)?|present")
NO = re.compile(
    r"0(\.0)?|false|n|neg(ative)?|absent|none|other|background|normal|no[nt]?([\W_].*)?"
)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Shape:
    """A submission's cells. "ranked" is the `count` best labels, and "tags" all that apply."""

    kind: Literal["ranked", "tags", "probability", "columns"]
    count: int = 1
    separator: str = " "


def headline_metric(dataset: Dataset) -> str:
    """The recipe's metric, or else the one that suits the data."""
    return dataset.metric or default_metric(_asked(dataset), multilabel=dataset.multilabel)


def default_metric(shape: Shape | None, *, multilabel: bool) -> str:
    """Balanced accuracy is the fallback, as no constant guess scores well on it."""
    if multilabel:
        return "lwlrap"
    if shape and shape.count > 1:
        return f"map{shape.count}"
    return "roc_auc" if shape and shape.kind == "probability" else "balanced_accuracy"


def submission_shape(dataset: Dataset) -> Shape:
    """The sample submission's shape, or without one, what the headline metric reads."""
    name = headline_metric(dataset)
    if shape := _asked(dataset):
        return shape
    if dataset.multilabel or formulas.metric(name).reads == "scores":
        return Shape("columns")
    return Shape("ranked", formulas.places(name) or 1)


def shape_of(header: list[str], cells: list[str], classes: list[str], multilabel: bool) -> Shape:
    """The shape of a table with this header, from the `cells` of its second column."""
    if len(header) > 2:
        return Shape("columns")
    known, filled = {labels.identity(name) for name in classes}, set(cells) - {""}
    if all(NUMBER.fullmatch(cell) for cell in filled):
        named = PROBABILITY.search(key(header[1])) or labels.identity(header[1]) in known
        if named or any(0 <= float(cell) <= 1 and "." in cell for cell in filled - {*classes}):
            return Shape("probability")
    several = [cell for cell in filled if labels.identity(cell) not in known]

    def reading(mark: str) -> tuple[int, int]:
        """With this separator: the most classes in a cell, and the most parts."""
        rows = [list(map(labels.identity, labels.split(cell, mark))) for cell in several]
        found = [(sum(part in known for part in row), len(row)) for row in rows]
        return max(found, default=(0, 1))

    mark = max(" " + labels.SEPARATORS, key=reading)
    if multilabel:
        return Shape("tags", separator=mark)
    matched, count = reading(mark)
    is_lone = not matched and len(several) < len(filled)  # the other cells are each one class
    return Shape("ranked", 1 if is_lone else max(count, 1), mark)


def positive_class(column: str, classes: list[str]) -> str | None:
    """The class whose probability a lone column holds: the one it names, or the "yes" of two."""
    names = {labels.identity(name): name for name in classes}
    if labels.identity(column) in names:
        return names[labels.identity(column)]
    if len(classes) != 2:
        return None
    words = re.split(r"[\W_]+", column.casefold())

    def claim(name: str) -> tuple[bool, bool, bool, str]:
        plain = labels.tidy(name).casefold()
        return plain in words, bool(YES.fullmatch(plain)), not NO.fullmatch(plain), name

    return max(classes, key=claim)


def _asked(dataset: Dataset) -> Shape | None:
    header = dataset.submission_header
    if len(header) < 2:
        is_fsdkaggle2018 = "post_competition" in dataset.description and not dataset.multilabel
        return Shape("ranked", 3) if is_fsdkaggle2018 else None
    cells = _sample_cells(dataset.root, tuple(header)) if len(header) == 2 else []
    if cells is None:  # the data has moved: labels are then taken to be ranked, three to a clip
        cells = [] if PROBABILITY.search(key(header[1])) else ["first second third"]
    return shape_of(header, cells, dataset.classes, dataset.multilabel)


@cache
def _sample_cells(root: Path, header: tuple[str, ...]) -> list[str] | None:
    """The second column of the sample submission's first rows."""
    for pattern in ("*", "*/*", "*/*/*"):
        for path in sorted(root.glob(pattern)):
            if path.suffix.lower() in SUFFIXES and is_sample_submission(path):
                table = read_table(path, header_with(header[0]))
                if table and tuple(table.header) == header:
                    return [cells[1] for _, cells in table.rows[:100]]
    return None
