"""Pseudo-labels: unlabelled audio as clips, and the table that gives those to a student."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import Dataset
from earmark.data.scan_audio import scan_audio
from earmark.errors import EarmarkError
from earmark.system.files import write_text

PLACE = ["path", "audio_id", "start", "end"]


def unlabelled_clips(
    dataset: Dataset, fold: int, rates: list[int], *, window: float, most_files: int
) -> tuple[pd.DataFrame, str]:
    """Rows like the clip table's, and what they are. None has a held-out clip's audio or group.

    They come from the data's unlabelled audio, or else its test clips, or else the fold's own
    training clips. A recording of more than two windows is cut into windows.
    """
    held_out = dataset.train[dataset.train["fold"] == fold]
    if dataset.unlabelled:
        paths = sorted(
            np.random.default_rng(0).permutation(dataset.unlabelled)[:most_files].tolist()
        )
        facts = scan_audio(dataset.root, paths, rates, level=dataset.level)
        rows, what = pd.DataFrame(facts).assign(path=paths, group=""), "unlabelled recordings"
    elif (dataset.test["audio_id"] != "").any():
        rows, what = dataset.test.drop_duplicates("path")[:most_files], "test recordings"
    else:
        rows = dataset.train[~dataset.train["source"].isin(held_out["source"])]
        rows, what = rows.drop_duplicates("path")[:most_files], "training recordings"
    related = rows["audio_id"].isin({"", *held_out["audio_id"]})
    rows = rows[~related & ~rows["group"].isin(set(held_out["group"]) - {""})]
    if rows.empty:
        raise EarmarkError(f"Fold {fold} has no audio to pseudo-label that it doesn't hold out.")
    seconds = rows["seconds"].clip(lower=rows.get("end"))
    cuts = [
        (row.path, row.audio_id, start, start + window)
        for row, length in zip(rows.itertuples(), seconds, strict=True)
        for start in (window * np.arange(length // window) if length > 2 * window else [np.nan])
    ]
    return pd.DataFrame(cuts, columns=PLACE), what


def as_split(dataset: Dataset, rows: pd.DataFrame, rate: int) -> Clips:
    """Each recording is a source of its own. They count as verified, so nothing vets them."""
    names = rows["path"] + rows["start"].map(" at {:g} s".format, na_action="ignore").fillna("")
    sources = dataset.clips["source"].max() + 1 + pd.factorize(rows["audio_id"])[0]
    rows = rows.assign(fname=names, source=sources, label="", split="", annotated="", verified=1)
    rows = rows.assign(seconds=rows["end"] - rows["start"], rate=dataset.train["rate"].median())
    clips = dataset.split(rows, rate)
    seconds = [
        len(clips.wave(row)) / rate if np.isnan(s) else s for row, s in enumerate(clips.seconds)
    ]
    return replace(clips, seconds=np.array(seconds))


def write_labels(path: Path, rows: pd.DataFrame, scores: np.ndarray, classes: list[str]) -> None:
    table = pd.concat(
        [rows[PLACE].reset_index(drop=True), pd.DataFrame(scores.round(5), columns=classes)], axis=1
    )
    write_text(path, table.to_csv(index=False, lineterminator="\n"))


def with_pseudo_labels(train: Clips, dataset: Dataset, path: Path) -> Clips:
    """The training clips, and then those in the table, with their teachers' scores as targets."""
    blank = {2: [""], 3: [""]}
    table = pd.read_csv(
        path,
        header=None,
        skiprows=1,
        dtype={0: str, 1: str},
        keep_default_na=False,
        na_values=blank,
    )
    extra = as_split(dataset, table.iloc[:, :4].set_axis(PLACE, axis=1), train.rate)
    extra = extra.relabelled(table.iloc[:, 4:].to_numpy(float))
    return train + extra
