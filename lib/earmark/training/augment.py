"""Augmentation of magnitude spectrograms."""

import numpy as np

from earmark.inference.frames import interpolated


def augment_spectrogram(
    spectrogram: np.ndarray,
    random: np.random.Generator,
    *,
    frames: int | None = None,
    background: np.ndarray | None = None,
    shift: float = 0,
    gains_db: np.ndarray | None = None,
    mask_bands: float = 0,
    mask_frames: float = 0,
) -> np.ndarray:
    """Change a spectrogram in the ways that you name, in the order of the arguments.

    Args:
        spectrogram: (frames, bands) magnitudes, not decibels. It is not changed.
        random: draws the frames of the background and the places of the masks.
        frames: stretch or squeeze it in time, to this many frames.
        background: another spectrogram. The quietest third of its frames is added as noise.
        shift: move it down by this many bands, or up if negative. Fractions are interpolated.
        gains_db: filter it by a curve through these gains, which are spread evenly over the bands.
        mask_bands: SpecAugment: hide one stripe of up to this share of the bands.
        mask_frames: hide one stripe of up to this share of the frames.

    Returns:
        (frames, bands) magnitudes.

    Example:
        x = em.augment_spectrogram(x, random, shift=random.uniform(-1, 1), mask_bands=0.15)
    """
    x, bands = spectrogram, np.arange(spectrogram.shape[1])
    if frames is not None:
        x = interpolated(x, np.linspace(0, len(x) - 1, frames))
    if background is not None:
        quiet = np.argsort(background.sum(axis=1))[: len(background) // 3 + 1]
        x = np.hypot(x, background[random.choice(quiet, len(x))])
    if shift:
        x = interpolated(x.T, bands + shift).T
    if gains_db is not None:
        curve = np.interp(bands, np.linspace(0, bands[-1], len(gains_db)), gains_db)
        x = x * (10 ** (curve / 20)).astype(np.float32)
    if mask_bands or mask_frames:
        x, usual = x.copy(), np.exp(np.log(x + 1e-9).mean(axis=0))  # each band's geometric mean
        hidden = _stripe(len(bands), mask_bands, random)
        x[:, hidden] = usual[hidden]
        x[_stripe(len(x), mask_frames, random)] = usual
    return x


def _stripe(total: int, widest: float, random: np.random.Generator) -> slice:
    width = int(random.integers(int(total * widest) + 1))
    start = int(random.integers(total - width + 1))
    return slice(start, start + width)
