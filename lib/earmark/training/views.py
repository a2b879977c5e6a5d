"""The pitch of clips, and the playback speeds that bring it into a trunk's range."""

from collections import Counter

import numpy as np

from earmark.data.clips import Clips
from earmark.inference.waves import Wave
from earmark.system.files import code_digest

MAX_PER_CLASS, MAX_SAMPLED = 4, 96
RESOLVED_PITCHES = (1 / 64, 1 / 6.4)  # pitches that a trunk resolves well, as shares of its rate
LOWEST_RATE, HIGHEST_RATE, MAX_SPEEDS = 2000, 384_000, 2


def pitch(wave: Wave, rate: int) -> np.ndarray:
    """The frequency whose power rises most above its own usual level, or else the strongest."""
    length = 2 ** round(np.log2(rate / 32))
    samples = np.pad(wave.normalised(0, 10 * rate), (0, length))
    frames = np.lib.stride_tricks.sliding_window_view(samples, length)[:: length // 2]
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(length).astype(np.float32))))
    rise = (power - 4 * np.median(power, axis=0)).clip(0).sum(axis=0) + 1e-3 * power.sum(axis=0)
    hertz = np.fft.rfftfreq(length, 1 / rate)
    return hertz[[1 + (rise * hertz)[1:].argmax()]]  # power per octave, or rumble would always win


def playback_rates(train: Clips, own_rate: int) -> dict[int, str]:
    """Find sample rates at which a trunk would hear the clips at a pitch that it resolves well.

    A 16 kHz trunk that is given 32 kHz audio hears it at half speed, an octave lower. A rate is
    chosen if a tenth of a sample of clips need it, or nearly all those of one class.

    Args:
        train: The training clips.
        own_rate: The trunk's sample rate, in hertz.

    Returns:
        Up to two rates in hertz, each with a sentence on why it was chosen.

    Example:
        for rate in em.playback_rates(run.train, 16000):
            features = trunk.pooled(run.train.at_rate(rate))
    """
    order = np.argsort(train.audio_ids)
    classes = train.hard_targets[order].argmax(axis=1)
    turn = np.array([np.sum(classes[:at] == classes[at]) for at in range(min(len(order), 5000))])
    chosen = np.argsort(turn, kind="stable")[: min(MAX_SAMPLED, np.sum(turn < MAX_PER_CLASS))]
    top = int(min(np.median(train.recorded_rates), HIGHEST_RATE))
    sample = train[order[chosen]].at_rate(top)
    pitches = np.array(
        [sample.derived(_PITCH, lambda w: pitch(w, top), n)[0] for n in range(len(sample))]
    )
    low, high = (share * own_rate for share in RESOLVED_PITCHES)
    octaves = np.ceil(np.log2(pitches / high)).clip(0) - np.ceil(np.log2(low / pitches)).clip(0)
    rates = np.clip(own_rate * 2**octaves, LOWEST_RATE, max(top, own_rate)).astype(int)
    wanted: dict[int, str] = {}
    for rate, count in Counter(rates[rates != own_rate].tolist()).most_common():
        needs_it = rates == rate
        in_one_class = np.bincount(classes[chosen][needs_it]).max() >= MAX_PER_CLASS - 1
        if (count >= len(rates) / 10 or in_one_class) and len(wanted) < MAX_SPEEDS:
            usual = np.median(pitches[needs_it])
            wanted[rate] = f"{needs_it.mean():.0%} of clips are pitched near {usual:,.0f} Hz"
    return wanted


_PITCH = f"pitch-{code_digest(__file__)}"
