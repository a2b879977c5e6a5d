"""Where each class's energy lies in frequency, from a few clips at their own sampling rate."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.inference.decode import UnreadableAudioError, blocks
from earmark.inference.waves import downmixed
from earmark.inference.windows import loud

LOWEST, HIGHEST = 20, 192_000  # hertz
BANDS_PER_OCTAVE = 6
MOST_CLIPS = 48  # over all classes, though each has at least one


def class_spectra(dataset: Dataset, *, clips_per_class: int = 3, classes: int = 60) -> pd.DataFrame:
    """A row per class and a column per band, an interval in hertz. Each row sums to 1.

    Only the first `classes` are measured, and only from files that are still in place.
    """
    train = dataset.train
    targets = dataset.targets(train["label"])
    top = min(train["rate"].max() / 2, HIGHEST)
    edges = np.geomspace(LOWEST, top, round(BANDS_PER_OCTAVE * np.log2(top / LOWEST)) + 1)
    names = dataset.classes[:classes]
    count = int(np.clip(MOST_CLIPS // len(names), 1, clips_per_class))
    merit = 4 * (train["problem"] == "") + 2 * (targets.sum(axis=1) == 1) + train["verified"]
    rows = {}
    for name, column in zip(names, targets.T, strict=False):
        best = train["path"][(column > 0) & (merit == merit[column > 0].max())]
        chosen = best.iloc[:: max(len(best) // count, 1)][:count]
        total = np.sum([_shares(dataset.root / path, edges) for path in chosen], axis=0)
        if total.any():
            rows[name] = total / total.sum()
    bands = pd.IntervalIndex.from_breaks(edges)
    return pd.DataFrame(np.reshape([*rows.values()], (-1, len(bands))), list(rows), bands)


def share_between(spectra: pd.DataFrame, low: float, high: float) -> pd.Series:
    """The part of each class's energy that lies between two frequencies."""
    bands = pd.IntervalIndex(spectra.columns)
    left, right = bands.left.to_numpy(), bands.right.to_numpy()
    inside = (right.clip(low, high) - left.clip(low, high)) / (right - left)
    return (spectra * inside).sum(axis=1)


def _shares(path: Path, edges: np.ndarray) -> np.ndarray:
    """Each band's part of the energy in the louder frames of a file's first block."""
    block = None
    with suppress(UnreadableAudioError, OSError):
        block = next(downmixed(blocks(path), "robust"), None)
    if block is None:
        return np.zeros(len(edges) - 1)
    length = 2 ** round(np.log2(block.rate / 8))
    samples = np.pad(block.samples - block.samples.mean(), (length // 2, length))
    frames = np.lib.stride_tricks.sliding_window_view(samples, length)[:: length // 2]
    frames = frames * np.hanning(length).astype(np.float32)
    power = np.square(np.abs(np.fft.rfft(frames[loud(np.square(frames).sum(axis=1))]))).sum(axis=0)
    tops = (np.arange(len(power)) + 0.5) * block.rate / length
    energy = np.diff(np.interp(edges, tops, np.cumsum(power, dtype=float)))
    return energy / (energy.sum() or 1)
