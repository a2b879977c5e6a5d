"""Writing a submission in the competition's own shape."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError, format_list
from earmark.evaluation.competition import submission_shape
from earmark.inference.submission_format import Shape, filled_cells, unheard


def has_submission(dataset: Dataset) -> bool:
    """Whether there are test clips, or a sample's rows that stand in for a hidden test set."""
    return bool(len(dataset.test) or dataset.submission_rows)


def submission(dataset: Dataset, predictions: pd.DataFrame) -> pd.DataFrame:
    """The sample submission's rows and columns, filled as it is."""
    names, shape = dataset.test.index.tolist(), submission_shape(dataset)
    require_same_clips(predictions.index.tolist(), names, "the sample submission")
    scores, header = predictions.loc[names, dataset.classes].to_numpy(), _header(dataset, shape)
    if not names:
        names = dataset.submission_rows
        scores = np.tile(unheard(dataset.classes, dataset.multilabel), (len(names), 1))
    cells = filled_cells(shape, header, dataset.classes, scores)
    rows = [[name, *row] for name, row in zip(names, cells, strict=True)]
    return pd.DataFrame(rows, columns=header)


def _header(dataset: Dataset, shape: Shape) -> list[str]:
    if len(dataset.submission_header) > 1:
        return dataset.submission_header
    return ["fname", *(dataset.classes if shape.kind == "columns" else ["label"])]


def require_same_clips(
    ours: Sequence[str], theirs: Sequence[str], source: str, *, extra: bool = False
) -> None:
    """Refuse a submission whose rows are not those of `source`. With `extra`, more may be there."""
    index = pd.Index(ours)
    faults = {
        "repeats": index[index.duplicated()].tolist(),
        "has no row for": sorted(set(theirs) - set(ours)),
        f"has rows that {source} lacks:": [] if extra else sorted(set(ours) - set(theirs)),
    }
    if found := [
        f"The submission {fault} {format_list(names, 5)}."
        for fault, names in faults.items()
        if names
    ]:
        raise EarmarkError(" ".join(found))
