"""From scores for every frame to events: smoothing, runs, merging and thresholds."""

from collections.abc import Iterable, Iterator

import numpy as np

from earmark.inference.cards import Detector

CLASS, START, END, SCORE = range(4)  # the columns of an array of detections
LONGEST_FRAMES = 2**15  # a sound that never pauses is cut after so many, which bounds memory


def detections(scores: Iterable[np.ndarray], detector: Detector) -> Iterator[np.ndarray]:
    """Arrays of detections in order of their starts, from runs of (frames, classes) scores.

    The frames are parted only in pauses, so the runs' lengths don't change what is found.
    """
    held, done = np.zeros((0, 0), np.float32), 0
    reach = detector.smoothing + detector.gap + 1
    for run in scores:
        if len(held):
            active = _activity(held, detector).max(axis=1) >= detector.level
            busy = np.r_[0, active.cumsum()]
            pauses = np.flatnonzero(busy[2 * reach :] == busy[: -2 * reach]) + reach
            cut = pauses[-1] if len(pauses) else len(held) * (len(held) > LONGEST_FRAMES)
            if cut:
                yield _found(held[:cut], done, detector, np.inf)
            run, done = np.vstack([held[cut:], run]), done + cut
        held = run
    if len(held):
        yield _found(held, done, detector, done + len(held))


def _activity(scores: np.ndarray, detector: Detector) -> np.ndarray:
    return scores.sum(axis=1, keepdims=True) if detector.exclusive else scores


def _smoothed(values: np.ndarray, frames: int) -> np.ndarray:
    if frames == 1:
        return values
    sums = np.pad(values, ((frames // 2 + 1, frames // 2), (0, 0)), "edge").cumsum(0, dtype=float)
    return (sums[frames:] - sums[:-frames]) / frames


def _found(scores: np.ndarray, first: int, detector: Detector, last: float) -> np.ndarray:
    """The detections in frames that begin with number `first`, ending no later than `last`."""
    activity = _activity(scores, detector)
    columns = np.flatnonzero(activity.max(axis=0) >= detector.level)
    active = detector.level <= _smoothed(activity[:, columns], detector.smoothing).T
    rows, edges = np.nonzero(np.diff(active, prepend=False, append=False))
    rows, starts, ends = rows[::2], edges[::2], edges[1::2]
    if not len(rows):
        return np.zeros((0, 4))
    apart = (rows[1:] != rows[:-1]) | (starts[1:] - ends[:-1] > detector.gap)
    rows, starts, ends = (
        rows[np.r_[True, apart]],
        starts[np.r_[True, apart]],
        ends[np.r_[apart, True]],
    )
    heard = scores if detector.exclusive else scores[:, columns]
    sums = np.pad(heard, ((1, 0), (0, 0))).cumsum(axis=0, dtype=float)
    means = (sums[ends] - sums[starts]) / (ends - starts)[:, None]
    rows = means.argmax(axis=1) if detector.exclusive else rows
    classes, score = rows if detector.exclusive else columns[rows], means[range(len(rows)), rows]
    kept = (ends - starts >= detector.shortest) & (score >= np.array(detector.thresholds)[classes])
    times = (np.c_[starts - detector.margin, ends + detector.margin] + first).clip(0, last)
    found = np.c_[classes, (times * detector.step).round(4), score.round(4)][kept]
    return found[np.lexsort((found[:, CLASS], found[:, START]))]
