"""The tables' other columns, such as a site or a month, as a second input for a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError, format_list
from earmark.inference.metadata import Column, category, encode
from earmark.inference.text import column_key, to_number

MOST_VALUES, LEAST_CLIPS = 100, 3  # of a column's values that get a feature of their own
GIVEN_AWAY = 0.99  # the share of labels, or the rank correlation, that no honest column reaches


@dataclass(frozen=True)
class Metadata:
    """What `run.metadata` returns. `cells` has the text of the chosen columns, by each clip's path.

    `train` are the clips whose values decide the features. With no columns, it is false.
    """

    cells: pd.DataFrame
    train: Clips

    def __bool__(self) -> bool:
        return len(self.cells.columns) > 0

    def table(self, clips: Clips) -> pd.DataFrame:
        """The columns as text, with a row for each clip. A cell that no table fills is blank."""
        return self.cells.reindex(clips.paths).fillna("").set_axis(clips.names)

    def features(self, clips: Clips) -> np.ndarray:
        """(clips, width): each column's common values one-hot, and its standardised number."""
        rows = [encode(self.columns, row) for row in self.rows(clips)]
        return np.array(rows, np.float32).reshape(len(clips), self.width)

    def rows(self, clips: Clips) -> list[dict[str, str]]:
        """Each clip's cells by column, as a saved model gets them."""
        table = self.table(clips)
        return [dict(zip(table, row, strict=True)) for row in table.to_numpy()]

    @property
    def width(self) -> int:
        """The number of features."""
        return len(encode(self.columns, {}))

    @cached_property
    def columns(self) -> list[Column]:
        """How each column becomes features. The model's card keeps this."""
        columns = []
        for name, cells in self.table(self.train).items():
            counts = cells[cells != ""].map(category).value_counts()[:MOST_VALUES]
            numbers = _numbers(cells).dropna()
            scale = (float(numbers.mean()), float(numbers.std(ddof=0))) if len(numbers) else (0, 0)
            columns.append(Column(str(name), sorted(counts.index[counts >= LEAST_CLIPS]), *scale))
        return columns


def _numbers(cells: pd.Series) -> pd.Series:
    """The cells as numbers, or all NaN unless most of the filled ones are numbers."""
    numbers = cells.map(to_number).astype(float)
    return numbers if 2 * numbers.count() > (cells != "").sum() else numbers * np.nan


def checked_columns(dataset: Dataset, names: Sequence[str]) -> pd.DataFrame:
    """These columns for the rows of `dataset.clips`, if a model may take each as an input."""
    headers, chosen = {column_key(header): header for header in dataset.extras}, {}
    is_train = dataset.clips["split"] == "train"
    if names and dataset.events is not None:
        raise EarmarkError("Metadata is for clips. A detector of event times reads only audio.")
    for name in names:
        header = headers.get(column_key(name))
        if header is None or not (cells := dataset.column(header))[is_train].any():
            raise EarmarkError(
                f"The training clips have no metadata column {name!r}. The label can't be one, "
                f"and the other columns are: {format_list(dataset.extras.columns, 20) or 'none'}."
            )
        if len(dataset.test) and not cells[~is_train].any():
            raise EarmarkError(
                f"The test clips lack the metadata column {header!r}, so a model that reads it "
                "can't predict them. Add it to a table named test.csv, or leave it out."
            )
        if _gives_label_away(cells[is_train].set_axis(dataset.train.index), dataset):
            raise EarmarkError(
                f"The metadata column {header!r} gives the label away: it alone predicts the "
                "training labels, so the scores would say nothing about the audio. Leave it out."
            )
        chosen[header] = cells
    return pd.DataFrame(chosen, dataset.clips.index)


def _gives_label_away(cells: pd.Series, dataset: Dataset) -> bool:
    """Whether a value means one label in several groups, or the labels follow a number's order."""
    train, numbers = dataset.train, _numbers(cells)
    by_value = train.groupby(cells.map(category))
    kinds = by_value[["label", "source"]].transform("nunique")
    is_pure, is_shared = kinds["label"] == 1, kinds["source"] > 1
    if is_pure.mean() >= GIVEN_AWAY and is_shared.mean() > 0.5:
        return True
    if numbers.nunique() < 2 or numbers.notna().mean() < GIVEN_AWAY:
        return False
    if dataset.numeric:
        targets = pd.DataFrame(dataset.targets(train["label"]), train.index)
        return bool(targets.rank().corrwith(numbers.rank()).abs().max() >= GIVEN_AWAY)
    in_order = train["label"][numbers.sort_values().index]
    runs = (in_order != in_order.shift()).sum()
    return bool(is_pure.all() and runs == in_order.nunique() <= train["source"].nunique() / 5)
