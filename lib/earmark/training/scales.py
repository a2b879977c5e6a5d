"""The time scale and the frequency range that a spectrogram needs, read off the training data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.training.views import pitch

FRAMES_PER_EVENT = 32
FINEST_HOP, CLIP_HOPS = 0.00125, (0.01, 0.02)  # seconds
FILES_SAMPLED, SECONDS_SAMPLED = 64, 1200  # few, as each is decoded again
EVENTS_SAMPLED = 256
HIGHEST_RATE = 384_000


@dataclass(frozen=True)
class Band:
    """Bands from `low` to `high` hertz, of audio at `rate`."""

    rate: int
    low: float
    high: float


def hop_for_events(events: pd.DataFrame) -> float:
    """Seconds between frames. It moves in octaves, so that folds mostly share one front end."""
    wanted = (events["end"] - events["start"]).median() / FRAMES_PER_EVENT
    return FINEST_HOP * 2 ** max(round(np.log2(wanted / FINEST_HOP)), 0)


def hop_for_clips(seconds: pd.Series, frames: int) -> float:
    """Seconds between frames: fine, unless `frames` of those would miss much of a usual clip."""
    return CLIP_HOPS[int(seconds.median() > 1.5 * frames * CLIP_HOPS[0])]


def band_for(train: Clips, clips: pd.DataFrame, events: pd.DataFrame | None) -> Band:
    """The split's own rate, doubled until a tenth of the sounds at most lie in its top octave.

    Where nearly all sounds are pitched high, the rumble below them is left out. `clips` has each
    row's `seconds`, and the `rate` that it was recorded at.
    """
    top, rows = int(min(clips["rate"].median(), HIGHEST_RATE)), np.argsort(train.audio_ids)
    if events is not None:
        rows = rows[np.isin(train.names[rows], events["fname"].unique())]
    before = np.r_[0, clips["seconds"].to_numpy()[rows[:-1]].cumsum()]
    sounds = train[rows[before < SECONDS_SAMPLED][:FILES_SAMPLED]].at_rate(max(top, train.rate))
    if events is not None:
        events = events[events["fname"].isin(sounds.names)]
        events = events.iloc[:: len(events) // EVENTS_SAMPLED + 1]
        starts, ends = events["start"].to_numpy(), events["end"].to_numpy()
        rows = sounds.rows_of(events["fname"])
        sounds = replace(sounds[rows], starts=starts, ends=np.minimum(ends, starts + 10))
    lowest, highest = np.quantile([pitch(x, sounds.rate)[0] for x in sounds.waves()], [0.25, 0.9])
    rate = min(train.rate * 2 ** max(int(np.ceil(np.log2(4 * highest / train.rate))), 0), top)
    return Band(rate, rate / 64 * float(lowest > rate / 24), rate / 2)
