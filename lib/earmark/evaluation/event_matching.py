"""Matching detections to true events. Both are arrays of (key, start, end).

Only events with the same key can match. A key is a whole number for a recording and a class.
"""

from typing import Literal

import numpy as np

Rule = Literal["iou", "collar", "segment"]
LEAST_IOU = 0.3
COLLAR_SECONDS, COLLAR_SHARE = 0.2, 0.2
SEGMENT_SECONDS = 1.0
EXACT = 1e-9  # so that rounding doesn't decide a case that lies on a limit


def outcomes(found: np.ndarray, truth: np.ndarray, rule: Rule) -> tuple[np.ndarray, ...]:
    """The keys of the hits, the detections and the true events; for "segment", of seconds."""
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


def inside(keys: np.ndarray, times: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Whether each of these times lies in a span with its key."""
    stride = max(times.max(initial=0), spans[:, 2].max(initial=0)) + 1
    starts, ends = np.sort(spans[:, 1:] + stride * spans[:, :1], axis=0).T
    places = times + stride * keys
    return starts.searchsorted(places, "right") > ends.searchsorted(places, "right")


def _nearby(found: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that could match, from a search with the keys laid end to end."""
    stride, reach = max(found[:, 2].max(), truth[:, 2].max()) + 10, 2 * COLLAR_SECONDS
    ours, theirs = (events[:, 1:] + stride * events[:, :1] for events in (found, truth))
    order = np.argsort(theirs[:, 0], kind="stable")
    first = np.searchsorted(np.maximum.accumulate(theirs[order, 1]), ours[:, 0] - reach)
    last = np.searchsorted(theirs[order, 0], ours[:, 1] + reach)
    rows, places = _ranges(first, last)
    return rows, order[places]


def _segments(events: np.ndarray) -> np.ndarray:
    """A sorted number for each segment that an event touches. Its high bits are the key."""
    first = np.floor(events[:, 1] / SEGMENT_SECONDS + EXACT).astype(np.int64)
    last = np.ceil(events[:, 2] / SEGMENT_SECONDS - EXACT).astype(np.int64)
    rows, segments = _ranges(first, last)
    return np.unique((events[rows, 0].astype(np.int64) << 32) + segments)


def _ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every whole number from each `first` up to its `last`, after the row that it is from."""
    sizes = np.maximum(last - first, 0)
    rows = np.repeat(np.arange(len(first)), sizes)
    return rows, np.arange(sizes.sum()) + (first - np.cumsum(sizes) + sizes)[rows]
