"""Assigning folds: stratified by label and verification, with each group in one fold."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

CLIPS_IN_RANGE = 25


def group_numbers(values: Iterable[object]) -> np.ndarray:
    """A number per clip, by first appearance. Each clip whose value is empty has its own."""
    codes = pd.factorize(pd.Series([value or None for value in values], dtype=object))[0]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def linked(*keys: Iterable[object]) -> np.ndarray:
    """A number per clip, by first appearance, equal for clips linked by any non-empty key."""
    numbers = [group_numbers(key) for key in keys]
    first, before = np.arange(len(numbers[0])), None  # each clip's lowest linked row so far
    while before is None or (first != before).any():
        before = first
        for own in numbers:
            first = first[pd.Series(first).groupby(own).transform("min").to_numpy()]
    return pd.factorize(first)[0]


def quantile_bins(values: np.ndarray) -> np.ndarray:
    """Which of 3 to 10 ranges, with about equally many values in each, every value is in."""
    count = int(np.clip(len(values) // CLIPS_IN_RANGE, 3, 10))
    edges = np.quantile(values, np.arange(1, count) / count, method="lower")
    return np.searchsorted(edges[edges < values.max()], values)


def quantile_strata(targets: np.ndarray) -> np.ndarray:
    """(clips, ranges) of 0 and 1 for numeric targets, to stratify by as if they were classes."""
    return np.hstack([pd.get_dummies(quantile_bins(own), dtype=float) for own in targets.T])


def assign_folds(
    targets: np.ndarray, verified: np.ndarray, groups: Iterable[object], folds: int
) -> np.ndarray:
    """A fold from 1 to `folds` for each clip, with a similar share of each class in each fold.

    `targets` is (clips, classes), and may hold several labels per clip, or counts of events. This
    is iterative stratification by group. The group with the largest share of any class goes first,
    into the fold that has the least of its classes, or on a tie, the fewest clips. A class's
    verified clips count as one more class, so they are spread evenly too.
    """
    numbers = pd.factorize(np.asarray(list(groups)))[0]
    rows, classes = np.nonzero(targets)
    cells = pd.DataFrame({"group": numbers[rows], "column": classes, "n": targets[rows, classes]})
    extra = cells[verified[rows] > 0].assign(column=lambda own: own["column"] + targets.shape[1])
    amounts = pd.concat([cells, extra]).groupby(["group", "column"])["n"].sum().astype(float)
    shares = amounts / amounts.groupby("column").transform("sum")
    sizes = np.bincount(numbers)
    ends = np.searchsorted(shares.index.get_level_values("group"), np.arange(1, len(sizes)))
    classes_of = np.split(shares.index.get_level_values("column").to_numpy(), ends)
    shares_of = np.split(shares.to_numpy(), ends)

    held, counts = np.zeros((folds, 2 * targets.shape[1])), np.zeros(folds)
    result, shuffled = np.zeros(len(sizes), int), np.random.default_rng(0).permutation(len(sizes))
    for group in sorted(shuffled, key=lambda g: (-shares_of[g].max(initial=0), -sizes[g])):
        own, share = classes_of[group], shares_of[group]
        result[group] = fold = np.lexsort((counts, (held[:, own] @ share).round(14)))[0]
        held[fold, own] += share
        counts[fold] += sizes[group]
    return result[numbers] + 1
