"""What the data asks for: the shape of a submission, and the metric that leads."""

from functools import cache
from pathlib import Path

from earmark.data.dataset import Dataset
from earmark.evaluation import metrics
from earmark.inference.submission_format import PROBABILITY, SAMPLED_ROWS, Shape, shape_of
from earmark.inference.text import column_key
from earmark.readers.listings import is_sample_submission
from earmark.readers.tables import SUFFIXES, header_with, read_table


def headline_metric(dataset: Dataset) -> str:
    """The recipe's metric, or else the one that suits the data."""
    return dataset.metric or default_metric(
        _asked(dataset), multilabel=dataset.multilabel, windows=bool(dataset.submission_window)
    )


def default_metric(shape: Shape | None, *, multilabel: bool, windows: bool = False) -> str:
    """Balanced accuracy is the fallback, as no constant guess scores well on it."""
    if windows and shape and shape.kind == "columns":
        return "roc_auc"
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
    if dataset.multilabel or metrics.find(name).reads == "scores":
        return Shape("columns")
    return Shape("ranked", metrics.places(name) or 1)


def _asked(dataset: Dataset) -> Shape | None:
    header = dataset.submission_header
    if len(header) < 2:
        is_fsdkaggle2018 = "post_competition" in dataset.description and not dataset.multilabel
        return Shape("ranked", 3) if is_fsdkaggle2018 else None
    cells = _sample_cells(dataset.root, tuple(header)) if len(header) == 2 else []
    if cells is None:  # the data has moved: labels are then taken to be ranked, three to a clip
        cells = [] if PROBABILITY.search(column_key(header[1])) else ["first second third"]
    return shape_of(header, cells, dataset.classes, dataset.multilabel)


@cache
def _sample_cells(root: Path, header: tuple[str, ...]) -> list[str] | None:
    """The second column of the sample submission's first rows."""
    for pattern in ("*", "*/*", "*/*/*"):
        for path in sorted(root.glob(pattern)):
            if path.suffix.lower() in SUFFIXES and is_sample_submission(path):
                table = read_table(path, header_with(header[0]))
                if table and tuple(table.header) == header:
                    return [cells[1] for _, cells in table.rows[:SAMPLED_ROWS]]
    return None
