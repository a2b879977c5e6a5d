"""A description of how a clip sounds that needs no network."""

from functools import partial
from pathlib import Path

import numpy as np

from earmark.data.clips import Clips
from earmark.data.mel import Mel
from earmark.inference import windows
from earmark.inference.waves import Wave
from earmark.system.files import code_digest

LONGEST_SECONDS = 30  # of a clip, that are measured


def timbre(wave: Wave, rate: int) -> np.ndarray:
    """A feature vector for finding clips that sound alike.

    It holds the level, spread and movement of each log-mel band over the louder frames, the same
    for the cepstrum, and how strongly the loudness repeats at each lag.
    """
    from scipy.fft import dct  # slow to import

    mel = Mel(rate, n_fft=2 ** round(np.log2(rate / 32)), hop=rate // 100, bands=64)
    spectra = mel.of(np.pad(wave.normalised(0, LONGEST_SECONDS * rate), (0, rate // 4)))
    energy = np.square(spectra).sum(axis=1)
    bands, kept = np.log(spectra + 1e-4), windows.loud(energy)
    parts = []
    for values in (bands, dct(bands, norm="ortho")[:, :24]):
        parts += [values[kept].mean(axis=0), values[kept].std(axis=0), values[kept].max(axis=0)]
        for lag in (1, 4, 16):
            parts.append(np.abs(values - np.roll(values, lag, axis=0))[kept].mean(axis=0))
    envelope = np.sqrt(energy)
    echo = np.fft.irfft(np.abs(np.fft.rfft(envelope, 2 * len(envelope) + 256)) ** 2)[:128:4]
    features = np.concatenate([*parts, echo / (echo[0] + 1e-9)])
    return np.log1p(np.abs(features)) * np.sign(features)


def timbres(clips: Clips) -> np.ndarray:
    """The (clips, features) timbres, each computed once and then cached."""
    code = code_digest(__file__, Path(__file__).with_name("mel.py"), str(windows.__file__))
    kind, measure = f"timbre-{clips.rate}-{code}", partial(timbre, rate=clips.rate)
    return np.array([clips.derived(kind, measure, row) for row in range(len(clips))], np.float32)
