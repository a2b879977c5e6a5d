"""Cutting audio into windows, running a model on them, and pooling its outputs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from earmark.inference.logits import probabilities
from earmark.inference.waves import Wave

QUIET_DECIBELS = 20
SAMPLES_AT_ONCE = 2**17
Outputs = dict[str, np.ndarray]  # by name, each with a row per window
Item = TypeVar("Item")
Result = TypeVar("Result")


def padded(values: np.ndarray, length: int) -> np.ndarray:
    """Samples with zeros on both sides, up to `length`."""
    spare = length - len(values)
    return np.pad(values, (spare // 2, spare - spare // 2)) if spare > 0 else values


def window_starts(total: int, length: int, hop: int) -> np.ndarray:
    """Where windows begin, every `hop`. The last is moved back to end with the clip."""
    last = max(total - length, 0)
    return np.append(np.arange(0, last, hop), last)


def loud(energies: np.ndarray) -> np.ndarray:
    """Which windows are within `QUIET_DECIBELS` of the loudest. In silence, all are."""
    return energies >= energies.max() * 10 ** (-QUIET_DECIBELS / 10)


@dataclass(frozen=True)
class Windows:
    """How a clip is cut into the windows that a model takes. Lengths are in samples.

    Args:
        length: The length of a window.
        hop: The step from one window to the next. The default is half a window.
        shortest: The length that a short clip is padded to. The default is `length`.
        skip_quiet: Leave out windows that are more than 20 dB below the clip's loudest.
        skip_tail: Leave out a last window that would add fewer new samples than this, unless
            their peak is over twice that of the window before.

    Example:
        >>> windows = em.Windows(length=5 * 16000, hop=16000)  # 5 s, once a second, at 16 kHz
    """

    length: int
    hop: int | None = None
    shortest: int | None = None
    skip_quiet: bool = False
    skip_tail: int = 0

    def starts(self, wave: Wave) -> np.ndarray:
        """The first sample of each of a clip's windows."""
        starts = window_starts(len(wave), self.length, self.hop or max(self.length // 2, 1))
        if len(starts) > 1 and starts[-1] - starts[-2] < self.skip_tail:
            before, tail = np.split(np.abs(wave.codes[starts[-2] :]), [self.length])
            if tail.max() / 2 <= before.max():
                starts = starts[:-1]
        if not self.skip_quiet or len(starts) == 1:
            return starts
        parts = (wave.normalised(at, at + self.length) for at in starts)
        return starts[loud(np.array([part @ part for part in parts]))]

    def cut(self, wave: Wave) -> Iterator[np.ndarray]:
        """Each window's float32 samples."""
        for at in self.starts(wave):
            yield padded(wave.normalised(at, at + self.length), self.shortest or self.length)


@dataclass(frozen=True)
class Held:
    """The latest samples of a recording at each rate, and how many were dropped before them."""

    samples: dict[int, np.ndarray] = field(default_factory=dict)
    dropped: dict[int, int] = field(default_factory=dict)
    seconds: float = 0.0  # since the recording began

    def extended(self, part: dict[int, np.ndarray], needed_from: float) -> "Held":
        """With the next `part`, and without what lies before the time `needed_from`."""
        samples, dropped = {}, {}
        for rate, new in part.items():
            before = self.dropped.get(rate, 0)
            dropped[rate] = max(int(needed_from * rate) - 1, before)
            kept = self.samples.get(rate, new[:0])[dropped[rate] - before :]
            samples[rate] = np.concatenate([kept, new])
        return Held(samples, dropped, min((dropped[r] + len(x)) / r for r, x in samples.items()))

    def between(self, start: float, end: float) -> dict[int, np.ndarray]:
        return {
            rate: self.samples[rate][round(start * rate) - first : round(end * rate) - first]
            for rate, first in self.dropped.items()
        }

    def window(self, start: float, seconds: float, last: float) -> dict[int, np.ndarray]:
        """Times before 0 and past `last` are filled by reflection, as zeros would be a dropout."""
        cut = self.between(max(start, 0), min(start + seconds + 0.001, last))
        for rate, x in cut.items():
            length, before = round(seconds * rate), max(round(-start * rate), 0)
            after = max(length - before - len(x), 0)
            cut[rate] = (np.pad(x, (before, after), "reflect") if before or after else x)[:length]
        return cut


class Piece(NamedTuple):
    """The samples, at each rate, between two times of a recording in seconds."""

    start: float
    end: float
    samples: dict[int, np.ndarray]


def cut_stream(
    parts: Iterable[dict[int, np.ndarray]], length: float, hop: float, *, full_last: bool = False
) -> Iterator[Piece]:
    """Cut audio that arrives in `parts` into pieces of `length` seconds, one every `hop`.

    Each piece is given as soon as it is complete. The last ends with the recording, and with
    `full_last` it is moved back to keep its length.
    """
    held, count, covered = Held(), 0, 0.0
    for part in parts:
        held = held.extended(part, min(count * hop, held.seconds - length))
        while count * hop + length <= held.seconds + 1e-9:
            start, covered = count * hop, count * hop + length
            yield Piece(start, covered, held.between(start, covered))
            count += 1
    if covered < held.seconds - 1e-9:
        start = max(held.seconds - length, 0) if full_last else count * hop
        yield Piece(start, held.seconds, held.between(start, held.seconds))


def _batches(
    waves: Iterable[Wave], windows: Windows, at_once: float
) -> Iterator[list[tuple[int, np.ndarray]]]:
    """Windows, each with its clip's number. Only those of one length share a batch."""
    waiting: dict[int, list[tuple[int, np.ndarray]]] = {}
    for clip, wave in enumerate(waves):
        for window in windows.cut(wave):
            waiting.setdefault(len(window), []).append((clip, window))
            if len(waiting[len(window)]) * len(window) >= at_once:
                yield waiting.pop(len(window))
            elif len(waiting) > 16:
                yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map`, on several threads, that reads only a little ahead of its results."""
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as executor:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def over_windows(
    run: Callable[[np.ndarray], Outputs], waves: Iterable[Wave], windows: Windows, threads: int = 1
) -> list[Outputs]:
    """For each clip, what `run` makes of its windows. No clip's result depends on another."""

    def work(batch: list[tuple[int, np.ndarray]]) -> tuple[list[int], Outputs]:
        return [clip for clip, _ in batch], run(np.stack([window for _, window in batch]))

    parts: dict[int, list[Outputs]] = {}
    at_once: float = SAMPLES_AT_ONCE
    if threads > 1 and isinstance(waves, list):  # even one short clip is shared among the threads
        at_once = min(at_once, sum(map(len, waves)) / threads)
    for clips, outputs in in_threads(work, _batches(waves, windows, at_once), threads):
        for clip in dict.fromkeys(clips):
            rows = slice(clips.index(clip), clips.index(clip) + clips.count(clip))
            parts.setdefault(clip, []).append({name: x[rows] for name, x in outputs.items()})
    return [
        {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for _, own in sorted(parts.items())
    ]


def pool(
    clips: list[np.ndarray], how: str, *, logits: bool, multilabel: bool, numeric: bool = False
) -> np.ndarray:
    """(clips, classes) probabilities from each clip's (windows, classes), by "mean" or "max"."""
    pooled = np.array([x.max(axis=0) if how == "max" else x.sum(axis=0) / len(x) for x in clips])
    if logits:
        return probabilities(pooled.astype(float), multilabel=multilabel)
    return pooled if multilabel or numeric else pooled / pooled.sum(axis=1, keepdims=True)
