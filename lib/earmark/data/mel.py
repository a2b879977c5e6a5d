"""The mel spectrogram: in NumPy, and as the two matrices that put it into a graph."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FRAMES_AT_ONCE = 250  # few enough to stay in the CPU's cache


def hann(length: int) -> np.ndarray:
    """The periodic window."""
    return np.hanning(length + 1)[:-1].astype(np.float32)


def fourier_kernel(window: np.ndarray, n_fft: int) -> np.ndarray:
    """(2 * bins, len(window)): filters whose outputs are a frame's real, then imaginary parts."""
    spectra = np.fft.rfft(np.diag(window.astype(float)), n_fft).T
    return np.vstack([spectra.real, spectra.imag]).astype(np.float32)


def triangles(bins: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(bins, bands): each band rises from one edge to 1 at the next, and falls to the third."""
    return np.stack([np.interp(bins, own, [0, 1, 0]) for own in sliding_window_view(edges, 3)], 1)


@dataclass(frozen=True)
class Mel:
    """A Hann window of `n_fft`, and librosa's default bands from `low` to `high` hertz."""

    sample_rate: int
    n_fft: int
    hop: int
    bands: int
    low: float = 0.0
    high: float | None = None  # half the rate

    @property
    def edges(self) -> np.ndarray:
        """Even steps on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
        ends = np.array([self.low, self.high or self.sample_rate / 2]) / 1000
        step = np.log(6.4) / 1.8
        first, last = np.minimum(ends, 1) + np.log(np.maximum(ends, 1)) / step
        mels = np.linspace(first, last, self.bands + 2)
        return 1000 * np.where(mels < 1, mels, np.exp(step * (mels - 1)))

    @property
    def centres(self) -> np.ndarray:
        return self.edges[1:-1]

    @property
    @cache  # noqa: B019 - there are few different settings
    def bank(self) -> np.ndarray:
        """(bins, bands), each band of unit area."""
        bins, edges = np.fft.rfftfreq(self.n_fft, 1 / self.sample_rate), self.edges
        return (triangles(bins, edges) * 2 / (edges[2:] - edges[:-2])).astype(np.float32)

    def of(self, samples: np.ndarray) -> np.ndarray:
        """(frames, bands) magnitudes, with the end padded as by kapre's `pad_end`."""
        from scipy.fft import rfft  # faster than NumPy's, and not needed to predict

        count, window = -(-len(samples) // self.hop), hann(self.n_fft)
        frames = sliding_window_view(np.pad(samples, (0, self.n_fft)), self.n_fft)[:: self.hop]
        parts = np.array_split(frames[:count], count // FRAMES_AT_ONCE + 1)
        return np.vstack([np.abs(rfft(part * window)) @ self.bank for part in parts])
