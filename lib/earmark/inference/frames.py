"""A detector's logits for every frame of a recording, a minute or so at a time."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from earmark.inference.ensemble import Ensemble
from earmark.inference.windows import in_threads

LEAST_SECONDS, LEAST_WINDOWS = 90, 12  # in a stretch


class Stretch(NamedTuple):
    """Samples at each rate, and the times in them of the frames that are wanted."""

    samples: dict[int, np.ndarray]
    times: np.ndarray


def interpolated(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows of `values` at fractional positions; edges repeat."""
    positions = positions.clip(0, len(values) - 1)
    below = positions.astype(int)
    share = (positions - below).astype(np.float32)[:, None]
    return values[below] * (1 - share) + values[np.minimum(below + 1, len(values) - 1)] * share


def stretches(
    parts: Iterable[dict[int, np.ndarray]], step: float, window: float
) -> Iterator[Stretch]:
    """A recording's frames of `step` seconds in runs, each with context on both sides."""
    size = math.ceil(max(LEAST_SECONDS, LEAST_WINDOWS * window) / step)
    context = math.ceil(window / 2 / step)
    held: dict[int, np.ndarray] = {}
    dropped: dict[int, int] = {}
    done, known = 0, 0.0

    def stretch(count: int, stop: float) -> Stretch:
        first = max(done - context, 0)
        for rate in held:
            spent = round(first * step * rate) - dropped[rate]
            held[rate], dropped[rate] = held[rate][spent:], dropped[rate] + spent
        samples = {rate: x[: round(stop * rate) - dropped[rate]] for rate, x in held.items()}
        return Stretch(samples, (np.arange(count) + done - first + 0.5) * step)

    for part in parts:
        for rate, samples in part.items():
            held[rate] = np.concatenate([held.get(rate, samples[:0]), samples])
        known = min((dropped.setdefault(rate, 0) + len(x)) / rate for rate, x in held.items())
        while known >= (done + size + 2 * context) * step:
            yield stretch(size, (done + size + context) * step)
            done += size
    if known:
        yield stretch(max(round(known / step) - done, 1), known)


def frame_logits(
    ensemble: Ensemble, parts: Iterable[dict[int, np.ndarray]], step: float
) -> Iterator[np.ndarray]:
    """(frames, classes), run after run. A frame's come from the window whose middle is nearest."""

    def logits(stretch: Stretch) -> np.ndarray:
        total = np.zeros((len(stretch.times), len(ensemble.classes)), np.float32)
        for starts, seconds, values in ensemble.over_time(stretch.samples):
            times = starts[:, None] + (np.arange(values.shape[1]) + 0.5) * seconds / values.shape[1]
            seams = np.r_[-np.inf, (starts[1:] + starts[:-1] + seconds) / 2, np.inf][:, None]
            own = (times >= seams[:-1]) & (times < seams[1:])
            positions = np.interp(stretch.times, times[own], np.arange(own.sum()))
            total += interpolated(values[own], positions)
        return total

    longest = max(network.seconds for network in ensemble.networks)
    return in_threads(logits, stretches(parts, step, longest), min(ensemble.threads, 4))
