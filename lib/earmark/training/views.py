"""Views: the ways in which a probe may listen to clips, and cheap signs of which are worth it."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from earmark.data.clips import Clips
from earmark.inference.waves import Wave
from earmark.system.files import code_digest
from earmark.training.frozen import Frozen

CLIPS_SAMPLED, MOST_PER_CLASS, MOST_SAMPLED = 16, 4, 96
COMFORTABLE = (1 / 64, 1 / 6.4)  # pitches that a trunk resolves well, as shares of its rate
LOWEST_RATE, HIGHEST_RATE, MOST_SPEEDS = 2000, 384_000, 2


@dataclass(frozen=True)
class View:
    """A trunk that is given clips at `rate`, and takes them to be at its own."""

    trunk_name: str
    trunk: Frozen
    own_rate: int
    rate: int
    reason: str

    @property
    def name(self) -> str:
        return f"{self.trunk_name} at {self.own_rate / self.rate:.2g}x speed"

    def at(self, rate: int, reason: str) -> View:
        return replace(self, rate=rate, reason=reason)

    def features(self, split: Clips) -> np.ndarray:
        return self.trunk.pooled(split.at_rate(self.rate))


def speech_share(view: View, train: Clips) -> float:
    """The share of a few clips in which the trunk detects speech; 0 if it has no such output."""
    if "speech" not in view.trunk.columns:
        return 0.0
    some = train[np.argsort(train.audio_ids)[:CLIPS_SAMPLED]]  # mostly the same in every fold
    return float(
        np.mean([view.trunk.of_clip(some, n)["speech"].max() > 0.5 for n in range(len(some))])
    )


def pitch(wave: Wave, rate: int) -> np.ndarray:
    """The frequency whose power rises most above its own usual level, or else the strongest."""
    length = 2 ** round(np.log2(rate / 32))
    samples = np.pad(wave.normalised(0, 10 * rate), (0, length))
    frames = np.lib.stride_tricks.sliding_window_view(samples, length)[:: length // 2]
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(length).astype(np.float32))))
    rise = (power - 4 * np.median(power, axis=0)).clip(0).sum(axis=0) + 1e-3 * power.sum(axis=0)
    hertz = np.fft.rfftfreq(length, 1 / rate)
    return hertz[[1 + (rise * hertz)[1:].argmax()]]  # power per octave, or rumble would always win


def playback_rates(train: Clips, own_rate: int, recorded_rate: float) -> dict[int, str]:
    """Rates that would bring the clips' pitch into the trunk's range, each with its reason.

    A rate counts if a tenth of the sampled clips ask for it, or nearly all those of one class.
    """
    order = np.argsort(train.audio_ids)
    classes = train.targets[order].argmax(axis=1)
    turn = np.array([np.sum(classes[:at] == classes[at]) for at in range(min(len(order), 5000))])
    chosen = np.argsort(turn, kind="stable")[: min(MOST_SAMPLED, np.sum(turn < MOST_PER_CLASS))]
    top = int(min(recorded_rate, HIGHEST_RATE))
    some = train[order[chosen]].at_rate(top)
    pitches = np.array(
        [some.derived(_PITCH, lambda w: pitch(w, top), n)[0] for n in range(len(some))]
    )
    low, high = (share * own_rate for share in COMFORTABLE)
    octaves = np.ceil(np.log2(pitches / high)).clip(0) - np.ceil(np.log2(low / pitches)).clip(0)
    rates = np.clip(own_rate * 2**octaves, LOWEST_RATE, max(top, own_rate)).astype(int)
    wanted: dict[int, str] = {}
    for rate, count in Counter(rates[rates != own_rate].tolist()).most_common():
        asks = rates == rate
        in_one_class = np.bincount(classes[chosen][asks]).max() >= MOST_PER_CLASS - 1
        if (count >= len(rates) / 10 or in_one_class) and len(wanted) < MOST_SPEEDS:
            wanted[rate] = (
                f"{asks.mean():.0%} of clips are pitched near {np.median(pitches[asks]):,.0f} Hz"
            )
    return wanted


_PITCH = f"pitch-{code_digest(__file__)}"
