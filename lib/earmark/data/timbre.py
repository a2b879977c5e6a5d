"""A description of how a clip sounds that needs no network."""

from pathlib import Path

import numpy as np

from earmark.data.clips import Clips
from earmark.inference import windows
from earmark.inference.waves import Wave
from earmark.system.files import code_digest


def timbre(wave: Wave, rate: int) -> np.ndarray:
    """A quick description of a clip, for networks that bring no embedding of their own.

    The level, spread and movement of each log-mel band over the louder frames, the same for the
    cepstrum, and how strongly the loudness repeats at each lag.
    """
    from scipy.fft import dct

    from earmark.data.mel import Mel

    spectra = Mel(rate, 2 ** round(np.log2(rate / 32)), rate // 100, 64).of(
        np.pad(wave.normalised(0, 30 * rate), (0, rate // 4))
    )
    energy = np.square(spectra).sum(axis=1)
    bands, kept = np.log(spectra + 1e-4), windows.loud(energy)
    parts = []
    for values in (bands, dct(bands, norm="ortho")[:, :24]):
        moves = [
            np.abs(values - np.roll(values, lag, axis=0))[kept].mean(axis=0) for lag in (1, 4, 16)
        ]
        parts += [
            values[kept].mean(axis=0),
            values[kept].std(axis=0),
            values[kept].max(axis=0),
            *moves,
        ]
    envelope = np.sqrt(energy)
    echo = np.fft.irfft(np.abs(np.fft.rfft(envelope, 2 * len(envelope) + 256)) ** 2)[:128:4]
    return np.log1p(np.abs(flat := np.concatenate([*parts, echo / (echo[0] + 1e-9)]))) * np.sign(
        flat
    )


def timbres(split: Clips) -> np.ndarray:
    shaping = [__file__, Path(__file__).with_name("mel.py"), str(windows.__file__)]
    kind = f"timbre-{split.rate}-{code_digest(*shaping)}"
    rows = [
        split.derived(kind, lambda wave: timbre(wave, split.rate), row) for row in range(len(split))
    ]
    return np.array(rows, np.float32)
