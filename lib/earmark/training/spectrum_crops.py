"""Training crops cut from cached mel magnitudes, with augmentation."""

import numpy as np

from earmark.data.mel import Mel
from earmark.data.split import Split
from earmark.errors import EarmarkError
from earmark.training.batches import Crop, Random, cut


def _resample(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows of `values` at fractional positions, interpolated; edges repeat."""
    positions = positions.clip(0, len(values) - 1)
    below = positions.astype(int)
    share = (positions - below).astype(np.float32)[:, None]
    return values[below] * (1 - share) + values[np.minimum(below + 1, len(values) - 1)] * share


def spectrum_crops(
    split: Split,
    mel: Mel | None,
    *,
    samples: int,
    crops: str,
    stretch: float = 0.0,
    band_shift: float = 0.0,
    equalise_db: float = 0.0,
) -> Crop:
    """Crops of cached magnitudes: "random", "loud" or "centre".

    Each is played up to `stretch` faster or slower, moved by up to `band_shift` bands, and
    filtered by a smooth random curve within `equalise_db` decibels.
    """
    if mel is None:
        raise EarmarkError("mix: spectra needs the logmel front end. Use mix: waveforms.")
    frames, bands = mel.frames(samples), np.arange(mel.bands)

    def crop(row: int, random: Random) -> np.ndarray:
        length = max(round(frames * (1 + stretch) ** random.uniform(-1, 1)), 1)
        values = cut(mel.of_clip(split, row), length, crops, random)
        if length != frames:
            values = _resample(values, np.linspace(0, length - 1, frames))
        if band_shift:
            values = _resample(values.T, bands + random.uniform(-band_shift, band_shift)).T
        if equalise_db:
            knots = random.uniform(-equalise_db, equalise_db, 5)
            curve = np.interp(bands, np.linspace(0, mel.bands - 1, 5), knots)
            values = values * (10 ** (curve / 20)).astype(np.float32)
        return values

    return crop
