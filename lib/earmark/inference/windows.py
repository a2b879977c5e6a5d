"""Cutting clips into windows, running something over them, and pooling what it gives."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from earmark.inference.logits import probabilities
from earmark.inference.waves import Wave

QUIET_DECIBELS = 20
SAMPLES_AT_ONCE = 2**17
Outputs = dict[str, np.ndarray]  # by name, each with a row per window
Item = TypeVar("Item")
Result = TypeVar("Result")


def padded(values: np.ndarray, length: int, before: int | None = None) -> np.ndarray:
    """`values` with zeros on both sides up to `length` rows: centred, or `before` rows in."""
    if len(values) >= length:
        return values
    before = (length - len(values)) // 2 if before is None else before
    result = np.zeros((length, *values.shape[1:]), values.dtype)
    result[before : before + len(values)] = values
    return result


def window_starts(total: int, length: int, hop: int) -> np.ndarray:
    """Where windows begin, every `hop`. The last is moved to end with the clip, so all is heard."""
    last = max(total - length, 0)
    return np.append(np.arange(0, last, hop), last)


def loud(energies: np.ndarray) -> np.ndarray:
    """Which windows are within `QUIET_DECIBELS` of the loudest. In silence, all are."""
    return energies >= energies.max() * 10 ** (-QUIET_DECIBELS / 10)


@dataclass(frozen=True)
class Windows:
    """A window of `length` samples every `hop`, which is half a window unless it is given.

    A shorter clip is padded up to `shortest`, or up to `length` unless that is given.
    `skip_quiet` leaves out the windows that are far below the clip's loudest.
    """

    length: int
    hop: int | None = None
    shortest: int | None = None
    skip_quiet: bool = False

    def starts(self, wave: Wave) -> np.ndarray:
        starts = window_starts(len(wave), self.length, self.hop or max(self.length // 2, 1))
        if not self.skip_quiet or len(starts) == 1:
            return starts
        parts = (wave.normalised(at, at + self.length) for at in starts)
        return starts[loud(np.array([part @ part for part in parts]))]

    def cut(self, wave: Wave) -> Iterator[np.ndarray]:
        for at in self.starts(wave):
            yield padded(wave.normalised(at, at + self.length), self.shortest or self.length)


def _batches(waves: Iterable[Wave], windows: Windows) -> Iterator[list[tuple[int, np.ndarray]]]:
    """Windows, each with its clip's number. Only those of one length share a batch."""
    waiting: dict[int, list[tuple[int, np.ndarray]]] = {}
    for clip, wave in enumerate(waves):
        for window in windows.cut(wave):
            waiting.setdefault(len(window), []).append((clip, window))
            if len(waiting[len(window)]) * len(window) >= SAMPLES_AT_ONCE:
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
    for clips, outputs in in_threads(work, _batches(waves, windows), threads):
        for clip in dict.fromkeys(clips):
            rows = slice(clips.index(clip), clips.index(clip) + clips.count(clip))
            parts.setdefault(clip, []).append({name: x[rows] for name, x in outputs.items()})
    return [
        {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for _, own in sorted(parts.items())
    ]


def pool(clips: list[np.ndarray], how: str, *, logits: bool, multilabel: bool) -> np.ndarray:
    """(clips, classes) probabilities from each clip's (windows, classes), by "mean" or "max"."""
    pooled = np.array([x.max(axis=0) if how == "max" else x.sum(axis=0) / len(x) for x in clips])
    if logits:
        return probabilities(pooled.astype(float), multilabel=multilabel)
    return pooled if multilabel else pooled / pooled.sum(axis=1, keepdims=True)
