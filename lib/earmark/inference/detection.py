"""From scores for every frame to events: smoothing, runs, merging and thresholds."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from earmark.inference.cards import Detector

CLASS, START, END, SCORE = range(4)  # the columns of an array of detections
LONGEST_FRAMES = 2**15  # a sound that never pauses is cut after so many, which bounds memory


def runs(active: np.ndarray, gap: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, start and end of each run of True in (rows, frames).

    Runs in one row are merged if at most `gap` frames lie between them.
    """
    rows, edges = np.nonzero(np.diff(active, prepend=False, append=False))
    rows, starts, ends = rows[::2], edges[::2], edges[1::2]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (rows[1:] != rows[:-1]) | (starts[1:] - ends[:-1] > gap)
    return rows[is_first], starts[is_first], ends[np.roll(is_first, -1)]


def detections(
    scores: Iterable[np.ndarray], detector: Detector, *, peak: bool = False
) -> Iterator[np.ndarray]:
    """Arrays of detections, each in order of their starts, from blocks of (frames, classes) scores.

    A detection's score is the mean over its frames, or with `peak` the maximum. It is given as soon
    as later frames can't change it, so the blocks' lengths don't change what is found.
    """
    held, first, count, done = np.zeros((0, 0), np.float32), 0, 0, 0
    reach = lookahead(detector)
    for block in scores:
        cuts = range(LONGEST_FRAMES - count % LONGEST_FRAMES, len(block), LONGEST_FRAMES)
        for part in np.split(block, cuts) if cuts else [block]:
            held, count = np.vstack([held, part]) if len(held) else part, count + len(part)
            limit = max(count - reach, done)
            found, unfinished = _found(held, first, range(done, limit), detector, peak)
            yield found
            kept_from = max(unfinished - reach - 1, first)
            held, first, done = held[kept_from - first :], kept_from, limit
            if count % LONGEST_FRAMES == 0 and len(held) > LONGEST_FRAMES:
                yield _found(held, first, range(done, count + 1), detector, peak)[0]
                held, first, done = held[:0], count, count + 1
    if len(held):
        yield _found(held, first, range(done, count + 1), detector, peak)[0]


def lookahead(detector: Detector) -> int:
    """How many frames past the first after an event can still change it."""
    return detector.smoothing // 2 + max(detector.gap, math.ceil(detector.margin) - 1)


def _activity(scores: np.ndarray, detector: Detector) -> np.ndarray:
    return scores.sum(axis=1, keepdims=True) if detector.exclusive else scores


def _smoothed(values: np.ndarray, frames: int) -> np.ndarray:
    if frames == 1:
        return values
    sums = np.pad(values, ((frames // 2 + 1, frames // 2), (0, 0)), "edge").cumsum(0, dtype=float)
    return (sums[frames:] - sums[:-frames]) / frames


def _found(
    scores: np.ndarray, first: int, ending: range, detector: Detector, peak: bool
) -> tuple[np.ndarray, int]:
    """In frames that begin with number `first`: the detections whose ends are in `ending`.

    Also gives the earliest start of a run that ends later.
    """
    activity = _activity(scores, detector)
    columns = np.flatnonzero(activity.max(axis=0) >= detector.level)
    active = detector.level <= _smoothed(activity[:, columns], detector.smoothing).T
    rows, starts, ends = runs(active, detector.gap)
    unfinished = int((starts + first)[ends + first >= ending.stop].min(initial=ending.stop))
    if not (is_due := (ends + first >= ending.start) & (ends + first < ending.stop)).any():
        return np.zeros((0, 4)), unfinished
    rows, starts, ends = rows[is_due], starts[is_due], ends[is_due]
    rivals = scores if detector.exclusive else scores[:, columns]
    sums = np.pad(rivals, ((1, 0), (0, 0))).cumsum(axis=0, dtype=float)
    pooled = (sums[ends] - sums[starts]) / (ends - starts)[:, None]
    if peak:
        pooled = np.array([rivals[a:b].max(axis=0) for a, b in zip(starts, ends, strict=True)])
    rows = pooled.argmax(axis=1) if detector.exclusive else rows
    classes, score = rows if detector.exclusive else columns[rows], pooled[range(len(rows)), rows]
    kept = (ends - starts >= detector.shortest) & (score >= np.array(detector.thresholds)[classes])
    times = np.c_[starts - detector.margin, ends + detector.margin] + first
    times = times.clip(0, first + len(scores))
    found = np.c_[classes, (times * detector.step).round(4), score.round(4)][kept]
    return found[np.lexsort((found[:, CLASS], found[:, START]))], unfinished
