"""Scores of a table of detections against a table of true events: fname, start, end, label.

The true events may have a column `present`. Its unknown spans are not scored: a detection whose
middle lies in one is no false alarm. Such a span holds for its label, or for all if it has none.

Matching works on arrays of (key, start, end), where a key is a number for a recording and a class.
"""

from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from earmark.data.dataset import PRESENT, UNKNOWN
from earmark.evaluation.intervals import Estimate, estimate, resampled

type Rule = Literal["iou", "collar", "segment"]
EVENT_F1 = "event F1"
RULES: dict[str, Rule] = {EVENT_F1: "iou", "collar F1": "collar", "segment F1": "segment"}
FALSE_ALARMS = "false alarms an hour"
UNSEEN_ALARMS = -np.log(0.025)  # with none seen, the upper 95% bound on their expected number
IGNORED = -2
LEAST_IOU = 0.3
COLLAR_SECONDS, COLLAR_SHARE = 0.2, 0.2
SEGMENT_SECONDS = 1.0
EXACT = 1e-9  # so that rounding doesn't decide a case that lies on a limit


class Annotations:
    """The events of the recordings in `names`, as arrays of (key, start, end)."""

    def __init__(self, events: pd.DataFrame, names: pd.Index, classes: list[str]) -> None:
        self.names, self.classes = names, pd.Index(classes)
        present = events.get("present", pd.Series(PRESENT, events.index))
        self.table, unknown = events[present == PRESENT], events[present == UNKNOWN]
        labels = [[label] if label else classes for label in unknown["label"]]
        unknown = unknown.assign(label=labels).explode("label")
        self.true = self.array(self.table)
        self.unknown = self.array(unknown[unknown["label"].isin(classes)])

    def array(self, events: pd.DataFrame) -> np.ndarray:
        keys = self.names.get_indexer(pd.Index(events["fname"])) * len(self.classes)
        keys += self.classes.get_indexer(pd.Index(events["label"]))
        return np.c_[keys, events[["start", "end"]].to_numpy(float)]

    def match(self, found: np.ndarray) -> np.ndarray:
        """For each detection, the row of its true event, -1 for a false alarm, or `IGNORED`."""
        partners = match(found, self.true)
        is_unknown = inside(found[:, 0], found[:, 1:].mean(axis=1), self.unknown)
        return np.where(is_unknown & (partners < 0), IGNORED, partners)


def matched(found: pd.DataFrame, events: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scored detections and events. `matched` is false for false alarms and for misses."""
    names, classes = (sorted({*events[key], *found[key]}) for key in ("fname", "label"))
    truth = Annotations(events, pd.Index(names), classes)
    partners = truth.match(truth.array(found))
    caught = np.isin(np.arange(len(truth.table)), partners)
    found = found.assign(matched=partners >= 0)[partners != IGNORED]
    return found, truth.table.assign(matched=caught)


def unreviewed(events: pd.DataFrame, seconds: pd.Series, classes: list[str]) -> pd.DataFrame:
    """Unknown spans for all the time, and each class, that these reviewed spans say nothing of."""
    rows = []
    for name, own in events.groupby("fname"):
        edges = np.unique([0, *own["start"], *own["end"], seconds[name]])
        for start, end in pairwise(edges):
            judged = set(own["label"][(own["start"] <= start) & (own["end"] >= end)])
            others = [label for label in classes if label not in judged] if judged else [""]
            rows += [(name, start, end, label, UNKNOWN) for label in others]
    return pd.DataFrame(rows, columns=events.columns).astype(events.dtypes)


def scored_hours(events: pd.DataFrame, seconds: pd.Series) -> pd.Series:
    """The length of each recording, less the spans that are unknown for every class."""
    unknown = events[(events["label"] == "") & (events.get("present", PRESENT) == UNKNOWN)]
    lengths = (unknown["end"] - unknown["start"]).groupby(unknown["fname"]).sum()
    return (seconds - lengths.reindex(seconds.index, fill_value=0)).clip(0) / 3600


def event_scores(
    found: pd.DataFrame, events: pd.DataFrame, seconds: pd.Series, groups: pd.Series | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Overall scores by (metric, average), and each class's by (metric, label).

    Both have `value`, `low` and `high`. `seconds` gives the length of each recording to score, by
    name; rows of others are left out. Intervals resample recordings, or their `groups`. The macro
    average is over classes with true events. Precision, recall and false alarms go with event F1.
    """
    found, events = (table[table["fname"].isin(seconds.index)] for table in (found, events))
    found, true_events = matched(found, events)
    classes = sorted({*true_events["label"], *found["label"]})
    truth, shape = Annotations(events, seconds.index, classes), (len(seconds), len(classes))
    drawn = np.arange(len(seconds)) if groups is None else groups[seconds.index].to_numpy()
    terms = {}
    for name, rule in RULES.items():
        hits, detected, true = (
            np.bincount(keys, minlength=shape[0] * shape[1]).reshape(shape)
            for keys in outcomes(truth.array(found), truth.true, rule)
        )
        terms[name] = hits, (detected + true) / 2
        if rule == "iou":
            terms |= {"precision": (hits, detected), "recall": (hits, true)}
            false_alarms, occurs = detected - hits, true.any(axis=0)
    hours = scored_hours(events, seconds).to_numpy(float)

    def ratio(earned: np.ndarray, possible: np.ndarray) -> Estimate:
        return estimate(resampled((earned, possible), drawn), possible.sum())

    def rate(alarms: np.ndarray) -> Estimate:
        own = estimate(resampled((alarms[:, None], hours[:, None]), drawn), 0, most=np.inf)
        return own._replace(high=max(own.high, own.value + UNSEEN_ALARMS / (hours.sum() or np.nan)))

    overall, by_class = {}, {}
    for name, parts in terms.items():
        overall[name, "micro"] = ratio(*(part.sum(axis=1, keepdims=True) for part in parts))
        if name in RULES:
            overall[name, "macro"] = ratio(*(part[:, occurs] for part in parts))
        for column, label in enumerate(classes):
            by_class[name, label] = ratio(*(part[:, [column]] for part in parts))
    overall[FALSE_ALARMS, "micro"] = rate(false_alarms.sum(axis=1))
    by_class |= {
        (FALSE_ALARMS, k): rate(own) for k, own in zip(classes, false_alarms.T, strict=True)
    }
    return _table(overall, "average"), _table(by_class, "label")


def _table(rows: dict[tuple[str, str], Estimate], level: str) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(list(rows), names=["metric", level])
    return pd.DataFrame(list(rows.values()), index, ["value", "low", "high"], dtype=float)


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
