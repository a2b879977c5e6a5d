"""From scores for every frame to events: smoothing, runs, merging and thresholds."""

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
    """Arrays of detections in order of their starts, from blocks of (frames, classes) scores.

    A detection's score is the mean over its frames, or with `peak` the maximum. The frames are
    split only in pauses, so the blocks' lengths don't change what is found.
    """
    held, done = np.zeros((0, 0), np.float32), 0
    reach = detector.smoothing + detector.gap + 1
    for block in scores:
        if len(held):
            active = _activity(held, detector).max(axis=1) >= detector.level
            busy = np.r_[0, active.cumsum()]
            pauses = np.flatnonzero(busy[2 * reach :] == busy[: -2 * reach]) + reach
            if len(pauses) or len(held) > LONGEST_FRAMES:
                cut = pauses[-1] if len(pauses) else len(held)
                yield _found(held[:cut], done, np.inf, detector, peak)
                held, done = held[cut:], done + cut
            block = np.vstack([held, block])
        held = block
    if len(held):
        yield _found(held, done, done + len(held), detector, peak)


def _activity(scores: np.ndarray, detector: Detector) -> np.ndarray:
    return scores.sum(axis=1, keepdims=True) if detector.exclusive else scores


def _smoothed(values: np.ndarray, frames: int) -> np.ndarray:
    if frames == 1:
        return values
    sums = np.pad(values, ((frames // 2 + 1, frames // 2), (0, 0)), "edge").cumsum(0, dtype=float)
    return (sums[frames:] - sums[:-frames]) / frames


def _found(
    scores: np.ndarray, first: int, last: float, detector: Detector, peak: bool
) -> np.ndarray:
    """The detections in frames that begin with number `first`, ending no later than `last`."""
    activity = _activity(scores, detector)
    columns = np.flatnonzero(activity.max(axis=0) >= detector.level)
    active = detector.level <= _smoothed(activity[:, columns], detector.smoothing).T
    rows, starts, ends = runs(active, detector.gap)
    if not len(rows):
        return np.zeros((0, 4))
    rivals = scores if detector.exclusive else scores[:, columns]
    sums = np.pad(rivals, ((1, 0), (0, 0))).cumsum(axis=0, dtype=float)
    pooled = (sums[ends] - sums[starts]) / (ends - starts)[:, None]
    if peak:
        pooled = np.array([rivals[a:b].max(axis=0) for a, b in zip(starts, ends, strict=True)])
    rows = pooled.argmax(axis=1) if detector.exclusive else rows
    classes, score = rows if detector.exclusive else columns[rows], pooled[range(len(rows)), rows]
    kept = (ends - starts >= detector.shortest) & (score >= np.array(detector.thresholds)[classes])
    times = (np.c_[starts - detector.margin, ends + detector.margin] + first).clip(0, last)
    found = np.c_[classes, (times * detector.step).round(4), score.round(4)][kept]
    return found[np.lexsort((found[:, CLASS], found[:, START]))]
