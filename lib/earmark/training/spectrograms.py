"""Spectrograms for training: choosing their settings from the data, and augmenting them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import UNKNOWN
from earmark.inference.frames import interpolated
from earmark.training.views import pitch

FRAMES_PER_EVENT = 32
FINEST_HOP, FINE_CLIP_HOP, COARSE_CLIP_HOP = 0.00125, 0.01, 0.02  # seconds
LONGEST_STFT_HOP, SHORTEST_FFT = 640, 256  # samples
FILES_SAMPLED, SECONDS_SAMPLED = 64, 1200  # few, since each file is decoded again
EVENTS_SAMPLED = 256
HIGHEST_RATE = 384_000


@dataclass(frozen=True)
class SpectrogramSettings:
    """Bands from `low` to `high` hertz, and a frame every `hop` samples at `rate` hertz.

    A frame is the mean of `transforms` Fourier transforms, each of `n_fft` samples.
    """

    rate: int
    low: float
    high: float
    hop: int
    transforms: int
    n_fft: int


def choose_spectrogram(
    clips: Clips,
    events: pd.DataFrame | None = None,
    *,
    frames: int,
    band: tuple[float, float] | None = None,
    hop_seconds: float | None = None,
) -> SpectrogramSettings:
    """Choose mel spectrogram settings that suit the pitch and the length of the sounds.

    Args:
        clips: the training clips or recordings.
        events: their annotations, as in `run.events`, or None for clip labels.
        frames: how many frames the network takes at once.
        band: the lowest and highest frequency in hertz. With None, the clips' sample rate is
            doubled until nine sounds in ten are pitched below its top octave.
        hop_seconds: the time between frames. With None, the median event lasts about 32 frames.
            Clips get 10 ms, or 20 ms if the median clip is longer than 1.5 x `frames` of those.

    Returns:
        The sample `rate`, and the `low` and `high` ends of the bands, in hertz. A frame comes
        every `hop` samples, and is the mean of `transforms` FFTs of `n_fft` samples.

    Example:
        mel = em.choose_spectrogram(run.train, frames=192)
        train = run.train.at_rate(mel.rate)
    """
    if events is not None:
        events = events[events["present"] != UNKNOWN]
    rate, low, high = (clips.rate, *band) if band else _rate_and_band(clips, events)
    samples = rate * (hop_seconds or _hop_seconds(clips, events, frames))
    transforms = math.ceil(samples / LONGEST_STFT_HOP)
    stft_hop = max(round(samples / transforms), 1)
    n_fft = max(2 ** math.ceil(math.log2(1.5 * stft_hop)), SHORTEST_FFT)
    return SpectrogramSettings(rate, low, high, transforms * stft_hop, transforms, n_fft)


def _hop_seconds(clips: Clips, events: pd.DataFrame | None, frames: int) -> float:
    """For events it moves in octaves, so that folds mostly share one cached spectrogram."""
    if events is None:
        are_long = np.median(clips.seconds) > 1.5 * frames * FINE_CLIP_HOP
        return COARSE_CLIP_HOP if are_long else FINE_CLIP_HOP
    wanted = (events["end"] - events["start"]).median() / FRAMES_PER_EVENT
    return FINEST_HOP * 2 ** round(math.log2(max(wanted / FINEST_HOP, 1)))


def _rate_and_band(clips: Clips, events: pd.DataFrame | None) -> tuple[int, float, float]:
    """The rate never passes the recordings' own. Under high sounds, the rumble is left out."""
    top, rows = int(min(np.median(clips.recorded_rates), HIGHEST_RATE)), np.argsort(clips.audio_ids)
    if events is not None:
        rows = rows[np.isin(clips.names[rows], events["fname"].unique())]
    before = np.r_[0, clips.seconds[rows[:-1]].cumsum()]
    sounds = clips[rows[before < SECONDS_SAMPLED][:FILES_SAMPLED]].at_rate(max(top, clips.rate))
    if events is not None:
        events = events[events["fname"].isin(sounds.names)]
        events = events.iloc[:: len(events) // EVENTS_SAMPLED + 1]
        starts, ends = events["start"].to_numpy(), events["end"].to_numpy()
        rows = sounds.rows_of(events["fname"])
        sounds = replace(sounds[rows], starts=starts, ends=np.minimum(ends, starts + 10))
    lowest, highest = np.quantile([pitch(x, sounds.rate)[0] for x in sounds.waves()], [0.25, 0.9])
    rate = min(clips.rate * 2 ** max(math.ceil(math.log2(4 * highest / clips.rate)), 0), top)
    return rate, rate / 64 if lowest > rate / 24 else 0.0, rate / 2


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
