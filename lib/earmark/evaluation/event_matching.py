"""One class's detections against its true events, as arrays of (recording number, start, end)."""

from typing import Literal, NamedTuple

import numpy as np

Rule = Literal["iou", "collar", "segment"]
LEAST_IOU = 0.3
COLLAR_SECONDS, COLLAR_SHARE = 0.2, 0.2
SEGMENT_SECONDS = 1.0
EXACT = 1e-9  # so that rounding doesn't decide a case that lies on a limit


class Counts(NamedTuple):
    hits: int
    false_alarms: int
    misses: int

    @property
    def f1(self) -> float:
        """NaN with nothing to find and nothing found."""
        total = 2 * self.hits + self.false_alarms + self.misses
        return 2 * self.hits / total if total else np.nan


def count_matches(found: np.ndarray, truth: np.ndarray, rule: Rule = "iou") -> Counts:
    """Both are (events, 3). Under "segment", the counts are of seconds."""
    hits, detected, true = (len(part) for part in outcomes(found, truth, rule))
    return Counts(hits, detected - hits, true - hits)


def outcomes(found: np.ndarray, truth: np.ndarray, rule: Rule) -> tuple[np.ndarray, ...]:
    """The recording of each hit, of each detection and of each true event."""
    if rule == "segment":
        ours, theirs = _segments(found), _segments(truth)
        return tuple(keys >> 32 for keys in (np.intersect1d(ours, theirs, True), ours, theirs))
    hit = match(found, truth, rule) >= 0
    return tuple(events[:, 0].astype(int) for events in (found[hit], found, truth))


def match(found: np.ndarray, truth: np.ndarray, rule: Rule = "iou") -> np.ndarray:
    """For each detection, its true event's row or -1: a largest one-to-one matching."""
    from scipy.sparse import csgraph, csr_array  # slow to import

    if not len(found) or not len(truth):
        return np.full(len(found), -1)
    rows, columns = _nearby(found, truth)
    (_, start, end), (_, true_start, true_end) = found[rows].T, truth[columns].T
    if rule == "iou":
        shared = np.minimum(end, true_end) - np.maximum(start, true_start)
        either = np.maximum(end, true_end) - np.minimum(start, true_start)
        fits = shared >= LEAST_IOU * either - EXACT
    else:
        slack = np.maximum(COLLAR_SECONDS, COLLAR_SHARE * (true_end - true_start))
        fits = np.abs(start - true_start) <= COLLAR_SECONDS + EXACT
        fits &= np.abs(end - true_end) <= slack + EXACT
    pairs = rows[fits].astype(np.int32), columns[fits].astype(np.int32)
    graph = csr_array((np.ones(fits.sum(), bool), pairs), (len(found), len(truth)))
    return csgraph.maximum_bipartite_matching(graph, perm_type="column")


def _nearby(found: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that could match, from a search with the recordings laid end to end."""
    stride, reach = max(found[:, 2].max(), truth[:, 2].max()) + 10, 2 * COLLAR_SECONDS
    ours, theirs = (events[:, 1:] + stride * events[:, :1] for events in (found, truth))
    order = np.argsort(theirs[:, 0], kind="stable")
    first = np.searchsorted(np.maximum.accumulate(theirs[order, 1]), ours[:, 0] - reach)
    last = np.searchsorted(theirs[order, 0], ours[:, 1] + reach)
    rows, places = _ranges(first, last)
    return rows, order[places]


def _segments(events: np.ndarray) -> np.ndarray:
    """A sorted key for each segment that an event touches; its high bits are the recording."""
    first = np.floor(events[:, 1] / SEGMENT_SECONDS + EXACT).astype(np.int64)
    last = np.ceil(events[:, 2] / SEGMENT_SECONDS - EXACT).astype(np.int64)
    rows, segments = _ranges(first, last)
    return np.unique((events[rows, 0].astype(np.int64) << 32) + segments)


def _ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every whole number from each `first` up to its `last`, after the row that it is from."""
    sizes = np.maximum(last - first, 0)
    rows = np.repeat(np.arange(len(first)), sizes)
    return rows, np.arange(sizes.sum()) + (first - np.cumsum(sizes) + sizes)[rows]
