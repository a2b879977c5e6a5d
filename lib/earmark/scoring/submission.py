"""Writing a submission in the competition's own shape."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.data.ingest.tables import write_table
from earmark.errors import EarmarkError, some
from earmark.scoring.competition import Shape, positive_class, submission_shape
from earmark.scoring.formulas import guesses
from earmark.scoring.predictions import ranked


def submission(dataset: Dataset, predictions: pd.DataFrame) -> pd.DataFrame:
    """The sample submission's rows and columns, filled as it is."""
    names, shape = dataset.test.index, submission_shape(dataset)
    require_same_clips(predictions.index.tolist(), names.tolist(), "the sample submission")
    scores, header = predictions.loc[names, dataset.classes], _header(dataset, shape)
    if shape.kind in ("columns", "probability"):
        wanted = header[1:] if shape.kind == "columns" else [_positive(dataset)]
        scores.columns = pd.Index([labels.identity(name) for name in dataset.classes])
        cells = scores[[labels.identity(name) for name in wanted]].map("{:.7g}".format).to_numpy()
    else:
        values, classes = scores.to_numpy(), np.array(dataset.classes, object)
        chosen = guesses(values, True) if shape.kind == "tags" else ranked(values, shape.count)
        is_lone = shape.kind == "ranked" and shape.count == 1
        texts = [
            classes[r[0]] if is_lone else labels.join(classes[r], shape.separator) for r in chosen
        ]
        cells = np.array(texts, object)[:, None]
    return pd.DataFrame(np.column_stack([names.to_numpy(object), cells]), columns=header)


def describe(dataset: Dataset) -> str:
    """What a row of the submission holds."""
    shape = submission_shape(dataset)
    if shape.kind == "probability":
        return f"the probability of the class {_positive(dataset)}"
    if shape.kind == "ranked":
        return "one label" if shape.count == 1 else f"{shape.count} labels, best first"
    return "every label that applies" if shape.kind == "tags" else "a probability for each class"


def _header(dataset: Dataset, shape: Shape) -> list[str]:
    if len(dataset.submission_header) > 1:
        return dataset.submission_header
    return ["fname", *(dataset.classes if shape.kind == "columns" else ["label"])]


def _positive(dataset: Dataset) -> str:
    column = dataset.submission_header[1]
    if (name := positive_class(column, dataset.classes)) is None:
        raise EarmarkError(
            f"The sample submission asks for one probability, {column!r}, but there are "
            f"{len(dataset.classes)} classes. Name that column after one of them."
        )
    return name


def write_submission(path: Path, table: pd.DataFrame) -> None:
    write_table(path, table.columns.tolist(), table.to_numpy().tolist())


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
        f"The submission {fault} {some(names, 5)}." for fault, names in faults.items() if names
    ]:
        raise EarmarkError(" ".join(found))
