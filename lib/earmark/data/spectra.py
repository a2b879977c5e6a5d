"""Where each class's energy lies in frequency, from a few clips at their own sample rate."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from earmark.inference.decode import UnreadableAudioError, blocks
from earmark.inference.waves import downmixed
from earmark.inference.windows import loud

if TYPE_CHECKING:
    from earmark.data.dataset import Dataset

LOWEST, HIGHEST = 20, 192_000  # hertz
BANDS_PER_OCTAVE = 6


def class_spectra(dataset: Dataset, most: int = 60) -> pd.DataFrame:
    """The share of each class's energy in each frequency band, for the first `most` classes.

    There is a row for each class, which sums to 1, and a column for each band, named by its
    centre in hertz. Only files that are still in the data folder are measured.
    """
    clips = dataset.examples(int(np.clip(most // len(dataset.classes), 1, 3)))[:most]
    top = min(dataset.train["rate"].max() / 2, HIGHEST)
    edges = np.geomspace(LOWEST, top, round(BANDS_PER_OCTAVE * np.log2(top / LOWEST)) + 1)
    shares = [_shares(dataset.root / path, edges) for path in clips["path"]]
    table = pd.DataFrame(shares, clips.index, np.sqrt(edges[:-1] * edges[1:]))
    return table.dropna().groupby(level=0, sort=False).mean()


def _shares(path: Path, edges: np.ndarray) -> np.ndarray:
    """Each band's part of the energy in the louder frames of a file's first block, or NaN."""
    block = None
    with suppress(UnreadableAudioError, OSError):
        block = next(downmixed(blocks(path), "robust"), None)
    if block is None:
        return np.full(len(edges) - 1, np.nan)
    length = 2 ** round(np.log2(block.rate / 8))
    samples = np.pad(block.samples - block.samples.mean(), (length // 2, length))
    frames = np.lib.stride_tricks.sliding_window_view(samples, length)[:: length // 2]
    frames = frames * np.hanning(length).astype(np.float32)
    power = np.square(np.abs(np.fft.rfft(frames[loud(np.square(frames).sum(axis=1))]))).sum(axis=0)
    tops = (np.arange(len(power)) + 0.5) * block.rate / length
    energy = np.diff(np.interp(edges, tops, np.cumsum(power, dtype=float)))
    return energy / (energy.sum() or np.nan)
