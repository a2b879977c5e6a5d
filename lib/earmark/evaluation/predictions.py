"""The prediction table, where all members meet: `fname`, then each class's or target's value."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.errors import EarmarkError
from earmark.system.files import write_text


def table(
    names: Iterable[str], classes: Sequence[str], scores: np.ndarray, *, numeric: bool = False
) -> pd.DataFrame:
    """A checked table. Unless `numeric`, its values must be probabilities."""
    index = pd.Index(list(names), name="fname", dtype=str)
    scores = np.asarray(scores, float)
    if numeric and scores.ndim == 1:  # as a regressor gives one target
        scores = scores[:, None]
    if len(index) and scores.shape != (len(index), len(classes)):
        raise EarmarkError(
            f"Expected a probability for each of {len(index)} clips and {len(classes)} classes, "
            f"and got the shape {scores.shape}."
        )
    if not np.isfinite(scores).all():
        raise EarmarkError("The model predicts NaN: training diverged. Lower learning_rate.")
    if scores.size and not numeric and (scores.min() < 0 or scores.max() > 1.001):
        raise EarmarkError("Predictions must be probabilities, between 0 and 1.")
    return pd.DataFrame(scores.reshape(len(index), len(classes)), index, list(classes))


def text(predictions: pd.DataFrame) -> str:
    return predictions.to_csv(float_format="%.7g", lineterminator="\n")


def write(path: Path, predictions: pd.DataFrame) -> None:
    write_text(path, text(predictions))


def read(path: Path) -> pd.DataFrame:
    with path.open(encoding="utf-8", newline="") as file:
        classes = next(csv.reader(file))[1:]
    columns = range(len(classes) + 1)
    rows = pd.read_csv(path, header=0, names=columns, dtype={0: str}, na_filter=False)
    return table(rows[0], classes, rows.iloc[:, 1:].to_numpy(float), numeric=True)
