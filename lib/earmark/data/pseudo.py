"""The table of pseudo-labels: where each clip lies in its file, and then a score for each class."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import Dataset

PLACE = ["path", "audio_id", "start", "end"]


def as_clips(dataset: Dataset, rows: pd.DataFrame, rate: int) -> Clips:
    """The clips at these `PLACE`s. They count as verified, so that nothing vets their labels."""
    names = rows["path"] + [f" at {start:g} s" if start >= 0 else "" for start in rows["start"]]
    groups = dataset.clips["source"].max() + 1 + pd.factorize(rows["audio_id"])[0]
    rows = rows.assign(fname=names, source=groups, label="", split="", annotated="", verified=1)
    clips = dataset.split(rows.assign(seconds=0, rate=dataset.train["rate"].median()), rate)
    seconds = clips.ends - clips.starts
    for row in np.flatnonzero(np.isnan(seconds)).tolist():
        seconds[row] = len(clips.wave(row)) / rate
    return replace(clips, seconds=seconds)


def with_pseudo_labels(train: Clips, dataset: Dataset, path: Path) -> Clips:
    """The training clips, and then those in the table, with their teachers' scores as targets."""
    names = [*PLACE, *map(str, range(len(dataset.classes)))]  # a class may be named `start`
    types = dict.fromkeys(names, float) | {"path": str, "audio_id": str}
    table = pd.read_csv(
        path, header=0, names=names, dtype=types, keep_default_na=False, na_values=""
    )
    scores = table.drop(columns=PLACE).to_numpy()
    return train + as_clips(dataset, table[PLACE], train.rate).relabelled(scores)
