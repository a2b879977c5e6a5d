"""A detector's logits for every frame of a recording, a minute or so at a time.

Digital silence needs care. Detectors judge a sound against its surroundings, so next to a dropout
even plain background noise looks like an event.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from earmark.inference.detection import runs
from earmark.inference.ensemble import SILENT_LOGIT, Ensemble
from earmark.inference.windows import Piece, cut_stream, in_threads

LEAST_SECONDS, LEAST_WINDOWS = 90, 12  # in a piece
SHORTEST_SHARE = 0.1  # of a window. A shorter recording is too little to judge
CELL_SECONDS = 0.01  # the signal is digitally silent where it stays constant for this long
STEP_CELLS = 5  # a step in a constant signal rings for no longer after resampling
FADE_SECONDS = 0.05  # lossy codecs fade into and out of a dropout
MOSTLY_SOUND = 0.75  # of a piece; then its silences are dropouts, however many they are


def interpolated(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows of `values` at fractional positions; edges repeat."""
    positions = positions.clip(0, len(values) - 1)
    below = positions.astype(int)
    share = (positions - below).astype(np.float32)[:, None]
    return values[below] * (1 - share) + values[np.minimum(below + 1, len(values) - 1)] * share


def frame_logits(
    ensemble: Ensemble, parts: Iterable[dict[int, np.ndarray]], step: float
) -> Iterator[np.ndarray]:
    """Blocks of (frames, classes) logits, with a frame every `step` seconds."""
    window = max(network.seconds for network in ensemble.networks)
    size = math.ceil(max(LEAST_SECONDS, LEAST_WINDOWS * window) / step)
    context = math.ceil(window / 2 / step)

    def score(piece: Piece) -> np.ndarray:
        lead = context if piece.start else 0
        count = max(round((piece.end - piece.start) / step) - lead, 1) if piece.is_last else size
        times = (np.arange(count) + lead + 0.5) * step
        return _piece_logits(ensemble, piece.samples, times, window)

    pieces = cut_stream(parts, size * step, size * step, context=context * step)
    return in_threads(score, pieces, min(ensemble.threads, 4))


def _piece_logits(
    ensemble: Ensemble, samples: dict[int, np.ndarray], times: np.ndarray, window: float
) -> np.ndarray:
    """The logits at these times, with no events in digital silence or because of it.

    Within a window of a dropout, a sound is scored as a recording of its own. Farther away, the
    windows lie where they would without the dropout, and so give the same events. Isolated sounds
    are scored along with the silence around them.
    """
    rate = max(samples)
    seconds, sounds = len(samples[rate]) / rate, _sounds(samples[rate], rate)
    logits = np.full((len(times), len(ensemble.classes)), SILENT_LOGIT, np.float32)
    as_usual, are_isolated = np.zeros(len(times), bool), _are_isolated(sounds, seconds, window)
    for start, end in sounds:
        if are_isolated:
            as_usual |= (times > start - window / 4) & (times < end + window / 4)
            continue
        first = start + FADE_SECONDS if start > 0 else -math.inf
        last = end - FADE_SECONDS if end < seconds else math.inf
        start, end = max(first, 0), min(last, seconds)
        if end - start >= window:
            as_usual |= (times >= first + window) & (times <= last - window)
        apart = (times >= first) & (times <= last) & ~as_usual
        if end - start >= SHORTEST_SHARE * window and apart.any():
            own = {r: x[round(start * r) : round(end * r)] for r, x in samples.items()}
            for r, x in own.items():  # padding with zeros would make another dropout
                own[r] = np.pad(x, (0, max(round(window * r) - len(x), 0)), "reflect")
            logits[apart] = _logits_at(ensemble, own, times[apart] - start)
    if as_usual.any():
        logits[as_usual] = _logits_at(ensemble, samples, times[as_usual])
    return logits


def _are_isolated(sounds: list[tuple[float, float]], seconds: float, window: float) -> bool:
    """Whether silence is the background, as in synthetic audio, where most sounds are brief."""
    brief = [b - a for a, b in sounds if b - a < window and a > 0 and b < seconds]
    total = sum(end - start for start, end in sounds)
    is_majority = len(brief) > len(sounds) / 2 or sum(brief) > total / 2
    return is_majority and total < MOSTLY_SOUND * seconds


def _sounds(samples: np.ndarray, rate: int) -> list[tuple[float, float]]:
    """The start and end in seconds of all that is not digital silence."""
    cell = round(CELL_SECONDS * rate)
    edges = np.arange(max(len(samples) // cell, 1)) * cell
    highest, lowest = np.maximum.reduceat(samples, edges), np.minimum.reduceat(samples, edges)
    varies = highest - lowest > 1e-7 + 1e-5 * np.abs(highest)  # by more than rounding errors
    _, starts, ends = runs(varies[None])
    sounds, bounds = [], np.r_[edges, len(samples)]
    for start, end in zip(starts, ends, strict=True):
        x = samples[bounds[start] : bounds[end]]
        # Subtracting the running mean leaves a step in silence, wherever a block ends.
        if end - start > STEP_CELLS or np.ptp(x) > 3 * abs(x[-1] - x[0]):
            sounds.append((bounds[start] / rate, bounds[end] / rate))
    return sounds


def _logits_at(ensemble: Ensemble, samples: dict[int, np.ndarray], times: np.ndarray) -> np.ndarray:
    """The logits at each time come from the window whose middle is nearest."""
    total = np.zeros((len(times), len(ensemble.classes)), np.float32)
    for starts, seconds, values in ensemble.over_time(samples):
        middles = starts[:, None] + (np.arange(values.shape[1]) + 0.5) * seconds / values.shape[1]
        seams = np.r_[-np.inf, (starts[1:] + starts[:-1] + seconds) / 2, np.inf][:, None]
        own = (middles >= seams[:-1]) & (middles < seams[1:])
        total += interpolated(values[own], np.interp(times, middles[own], np.arange(own.sum())))
    return total
