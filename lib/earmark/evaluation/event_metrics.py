"""Scores of a table of detections against a table of true events: fname, start, end, label."""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np
import pandas as pd

from earmark.evaluation.event_matching import Rule, match, outcomes
from earmark.evaluation.intervals import Estimate, resampled

EVENT_F1 = "event F1"
RULES: dict[str, Rule] = {EVENT_F1: "iou", "collar F1": "collar", "segment F1": "segment"}
FALSE_ALARMS = "false alarms an hour"
MICRO, MACRO = "micro", "macro"


def event_scores(
    found: pd.DataFrame, truth: pd.DataFrame, seconds: pd.Series, groups: pd.Series | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Overall scores by (metric, average), and each class's by (metric, label).

    Both have `value`, `low` and `high`. `seconds` gives the length of each recording to score, by
    name; rows of others are left out. Intervals resample recordings, or their `groups`. The macro
    average is over classes with true events. Precision, recall and false alarms go with event F1.
    """
    found, truth = (events[events["fname"].isin(seconds.index)] for events in (found, truth))
    classes = sorted({*truth["label"], *found["label"]})
    sources = np.arange(len(seconds)) if groups is None else groups[seconds.index].to_numpy()
    arrays = list(_by_class(found, truth, classes, seconds.index))
    terms = {}
    for name, rule in RULES.items():
        counts = np.zeros((3, len(seconds), len(classes)))
        for column, (ours, theirs) in enumerate(arrays):
            for kind, recordings in enumerate(outcomes(ours, theirs, rule)):
                counts[kind, :, column] = np.bincount(recordings, minlength=len(seconds))
        hits, detected, true = counts
        terms[name] = 2 * hits, detected + true
        if rule == "iou":
            terms |= {"precision": (hits, detected), "recall": (hits, true)}
            false = detected - hits

    def estimate(earned: np.ndarray, possible: np.ndarray) -> tuple[float, ...]:
        return astuple(Estimate.of(resampled((earned, possible), sources)))

    overall, per_class = {}, {}
    occurs, hours = np.isin(classes, list(set(truth["label"]))), seconds.to_numpy()[:, None] / 3600
    for name, parts in terms.items():
        overall[name, MICRO] = estimate(*(part.sum(axis=1, keepdims=True) for part in parts))
        if name in RULES:
            overall[name, MACRO] = estimate(*(part[:, occurs] for part in parts))
        for column, label in enumerate(classes):
            per_class[name, label] = estimate(*(part[:, [column]] for part in parts))
    overall[FALSE_ALARMS, MICRO] = estimate(false.sum(axis=1, keepdims=True), hours)
    for column, label in enumerate(classes):
        per_class[FALSE_ALARMS, label] = estimate(false[:, [column]], hours)
    return _table(overall, "average"), _table(per_class, "label")


def f1_gain(
    found: pd.DataFrame,
    over: pd.DataFrame,
    truth: pd.DataFrame,
    seconds: pd.Series,
    groups: pd.Series,
) -> Estimate:
    """How much higher event F1 is for `found` than for `over`, on the same resamples."""

    def counted(events: pd.DataFrame) -> np.ndarray:
        return (
            events["fname"].value_counts().reindex(seconds.index, fill_value=0).to_numpy()[:, None]
        )

    def f1(events: pd.DataFrame) -> np.ndarray:
        terms = (
            2 * counted(matched(events, truth)[0].query("matched")),
            counted(events) + counted(truth),
        )
        return resampled(terms, groups[seconds.index].to_numpy())

    return Estimate.of(f1(found) - f1(over))


def matched(
    found: pd.DataFrame, truth: pd.DataFrame, rule: Rule = "iou"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables with a column `matched`, which is false for false alarms and for misses."""
    classes = sorted({*truth["label"]} & {*found["label"]})
    names = pd.Index(sorted({*truth["fname"], *found["fname"]}))
    hit, caught = np.zeros(len(found), bool), np.zeros(len(truth), bool)
    for label, arrays in zip(classes, _by_class(found, truth, classes, names), strict=True):
        partners = match(*arrays, rule)
        hit[np.flatnonzero(found["label"] == label)[partners >= 0]] = True
        caught[np.flatnonzero(truth["label"] == label)[partners[partners >= 0]]] = True
    return found.assign(matched=hit), truth.assign(matched=caught)


def as_array(events: pd.DataFrame, names: pd.Index) -> np.ndarray:
    """(events, 3) as `count_matches` takes them, with each recording as its place in `names`."""
    columns = [names.get_indexer(pd.Index(events["fname"])), events["start"], events["end"]]
    return np.column_stack([np.asarray(column, float) for column in columns])


def _by_class(
    found: pd.DataFrame, truth: pd.DataFrame, classes: list[str], names: pd.Index
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    ours, theirs = as_array(found, names), as_array(truth, names)
    for label in classes:
        yield ours[np.asarray(found["label"] == label)], theirs[np.asarray(truth["label"] == label)]


def _table(rows: dict[tuple[str, str], tuple[float, ...]], level: str) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(list(rows), names=["metric", level])
    return pd.DataFrame(list(rows.values()), index, ["value", "low", "high"])
