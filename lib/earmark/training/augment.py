"""Changes to a (frames, bands) spectrogram of magnitudes, for a notebook to apply at random."""

import numpy as np


def _resampled(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows of `values` at fractional positions, interpolated; edges repeat."""
    positions = positions.clip(0, len(values) - 1)
    below = positions.astype(int)
    share = (positions - below).astype(np.float32)[:, None]
    return values[below] * (1 - share) + values[np.minimum(below + 1, len(values) - 1)] * share


def stretched(spectra: np.ndarray, frames: int) -> np.ndarray:
    """Played faster or slower, so that it lasts `frames`."""
    return _resampled(spectra, np.linspace(0, len(spectra) - 1, frames))


def shifted(spectra: np.ndarray, bands: float) -> np.ndarray:
    """Moved down by this many bands."""
    return _resampled(spectra.T, np.arange(spectra.shape[1]) + bands).T


def equalised(spectra: np.ndarray, decibels: np.ndarray) -> np.ndarray:
    """Filtered by a curve through these gains, which are spread evenly over the bands."""
    curve = np.interp(
        np.linspace(0, 1, spectra.shape[1]), np.linspace(0, 1, len(decibels)), decibels
    )
    return spectra * (10 ** (curve / 20)).astype(np.float32)
