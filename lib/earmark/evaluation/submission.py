"""Writing a submission in the competition's own shape."""

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.evaluation.competition import submission_shape
from earmark.inference.submission_format import filled_cells, unheard


def submission(dataset: Dataset, predictions: pd.DataFrame) -> pd.DataFrame:
    """The sample submission's rows and columns, filled as the sample is."""
    shape, header = submission_shape(dataset), dataset.submission_header
    if len(header) < 2:
        header = ["fname", *(dataset.classes if shape.kind == "columns" else ["label"])]
    if names := dataset.test.index.tolist():
        scores = predictions.loc[names, dataset.classes].to_numpy()
    else:
        names = dataset.submission_rows
        scores = np.tile(unheard(dataset.classes, dataset.multilabel), (len(names), 1))
    cells = filled_cells(shape, header, dataset.classes, scores)
    return pd.DataFrame([[k, *row] for k, row in zip(names, cells, strict=True)], columns=header)
