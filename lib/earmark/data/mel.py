"""Mel magnitudes as kapre computes them, sooner on a CPU, and cached."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product

import librosa
import numpy as np
import scipy.fft
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

from earmark.data.split import Split
from earmark.data.waves import Wave
from earmark.system import hardware
from earmark.system.files import code_digest, digest

FRAMES_AT_ONCE = 250  # few enough to stay in the CPU's cache


@dataclass(frozen=True)
class Mel:
    """The front end's settings: a Hann window of `n_fft`, and bands up to half the rate."""

    sample_rate: int
    n_fft: int
    hop: int
    bands: int

    def frames(self, samples: int) -> int:
        return -(-samples // self.hop)

    def of_batch(self, waves: np.ndarray) -> np.ndarray:
        """(clips, samples) to (clips, frames, bands), padded as by kapre's `pad_end`."""
        window, bank = _constants(self)
        count = self.frames(waves.shape[1])
        result = np.empty((len(waves), count, self.bands), np.float32)
        padded = np.pad(waves, ((0, 0), (0, self.n_fft)))
        frames = sliding_window_view(padded, self.n_fft, axis=1)[:, :: self.hop][:, :count]
        clips = max(FRAMES_AT_ONCE // max(count, 1), 1)

        def fill(part: tuple[slice, slice]) -> None:
            spectra = np.abs(scipy.fft.rfft(frames[part] * window))
            mel = bank @ spectra.reshape(-1, spectra.shape[-1]).T
            result[part] = mel.T.reshape(result[part].shape)

        corners = product(range(0, len(waves), clips), range(0, count, FRAMES_AT_ONCE))
        list(
            _workers().map(fill, [np.s_[c : c + clips, f : f + FRAMES_AT_ONCE] for c, f in corners])
        )
        return result

    def of(self, samples: np.ndarray) -> np.ndarray:
        return self.of_batch(samples[None])[0]

    def of_clip(self, split: Split, row: int) -> np.ndarray:
        """The cached magnitudes of a whole, peak-normalised clip."""
        return split.derived(_kind(self), self.of_wave, row)

    def of_wave(self, wave: Wave) -> np.ndarray:
        return self.of(wave.normalised())


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(hardware.threads())


@cache
def _constants(mel: Mel) -> tuple[np.ndarray, scipy.sparse.csr_array]:
    window = np.hanning(mel.n_fft + 1)[:-1].astype(np.float32)
    bank = librosa.filters.mel(sr=mel.sample_rate, n_fft=mel.n_fft, n_mels=mel.bands)
    return window, scipy.sparse.csr_array(bank)


@cache
def _kind(mel: Mel) -> str:
    return f"mel-{digest(asdict(mel), code_digest(__file__))}"
