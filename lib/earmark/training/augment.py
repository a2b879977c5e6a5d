"""Changes to a (frames, bands) spectrogram of magnitudes, for a notebook to apply at random."""

import numpy as np

from earmark.inference.frames import interpolated


def stretched(spectra: np.ndarray, frames: int) -> np.ndarray:
    """Played faster or slower, so that it lasts `frames`."""
    return interpolated(spectra, np.linspace(0, len(spectra) - 1, frames))


def shifted(spectra: np.ndarray, bands: float) -> np.ndarray:
    """Moved down by this many bands."""
    return interpolated(spectra.T, np.arange(spectra.shape[1]) + bands).T


def equalised(spectra: np.ndarray, decibels: np.ndarray) -> np.ndarray:
    """Filtered by a curve through these gains, which are spread evenly over the bands."""
    curve = np.interp(
        np.linspace(0, 1, spectra.shape[1]), np.linspace(0, 1, len(decibels)), decibels
    )
    return spectra * (10 ** (curve / 20)).astype(np.float32)


def masked(
    spectra: np.ndarray, random: np.random.Generator, *, bands: float, frames: float
) -> np.ndarray:
    """SpecAugment: a stripe of each kind, up to these shares wide, takes its bands' mean levels."""
    result, usual = spectra.copy(), np.exp(np.log(spectra + 1e-9).mean(axis=0))

    def stripe(total: int, share: float) -> slice:
        width = int(random.integers(int(total * share) + 1))
        return slice(start := int(random.integers(total - width + 1)), start + width)

    across, along = stripe(spectra.shape[1], bands), stripe(len(spectra), frames)
    result[:, across], result[along] = usual[across], usual
    return result


def background(spectra: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The noise behind a sound: as many frames again, drawn from its quietest third."""
    quiet = np.argsort(spectra.sum(axis=1))[: len(spectra) // 3 + 1]
    return spectra[random.choice(quiet, len(spectra))]
