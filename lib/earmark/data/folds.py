"""Assigning folds: stratified by label and verification, with each group in one fold."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

MOST_GROUP_COUNTS = 10**7  # StratifiedGroupKFold holds a count for every group and class


def group_numbers(values: Iterable[object]) -> np.ndarray:
    """A number per clip, by first appearance. Each clip whose value is empty has its own."""
    codes = pd.factorize(pd.Series([value or None for value in values], dtype=object))[0]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def linked(first_key: Iterable[object], *keys: Iterable[object]) -> np.ndarray:
    """A number per clip, by first appearance, equal for clips linked by any non-empty key."""
    groups = group_numbers(first_key)
    parent = list(range(len(groups)))

    def root(group: int) -> int:
        while parent[group] != group:
            parent[group] = parent[parent[group]]
            group = parent[group]
        return group

    for column in keys:
        first: dict[object, int] = {}
        for group, value in zip(groups.tolist(), column, strict=True):
            if value:
                low, high = sorted((root(group), root(first.setdefault(value, group))))
                parent[high] = low
    return pd.factorize(np.array([root(group) for group in groups.tolist()], int))[0]


def assign_folds(
    targets: np.ndarray, verified: np.ndarray, groups: Iterable[object], folds: int, seed: int = 0
) -> np.ndarray:
    """A fold from 1 to `folds` for each clip.

    `targets` is (clips, classes). scikit-learn's splitters are used where they can be: they need
    one label per clip and a stratum of at least `folds` clips, and they don't keep classes even
    where groups mix verified and unverified clips. Otherwise the groups are placed greedily.
    """
    numbers = np.unique(np.asarray(list(groups)), return_inverse=True)[1]
    strata, count = 2 * targets.argmax(axis=1) + verified, numbers.max(initial=0) + 1
    grouped = count < len(numbers)
    suits_groups = len(set(verified)) == 1 and count * targets.shape[1] <= MOST_GROUP_COUNTS
    if (
        (targets.sum(axis=1) != 1).any()
        or min(np.bincount(strata).max(initial=0), count) < folds
        or (grouped and not suits_groups)
    ):
        return _greedy_folds(targets, verified, numbers, folds, seed)
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold  # slow to import

    kind = StratifiedGroupKFold if grouped else StratifiedKFold
    splitter = kind(folds, shuffle=True, random_state=seed)
    order = np.argsort(strata, kind="stable")  # a class's two strata are then spread as one
    result = np.zeros(len(strata), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = splitter.split(order, strata[order], numbers[order] if grouped else None)
        for fold, (_, held_out) in enumerate(splits, 1):
            result[order[held_out]] = fold
    return result


def balanced_folds(
    amounts: np.ndarray, first: np.ndarray, groups: Iterable[object], folds: int
) -> np.ndarray:
    """A fold for each recording, such that each has a similar share of each column of `amounts`.

    Groups with a recording in `first` are placed before the rest, so every fold gets one.
    """
    numbers = np.unique(np.asarray(list(groups)), return_inverse=True)[1]
    amounts = np.column_stack([amounts, first, np.ones(len(first))])
    shares = pd.DataFrame(amounts / np.maximum(amounts.sum(axis=0), 1e-9))
    by_group = shares.groupby(numbers).sum().to_numpy()
    held, result = np.zeros((folds, amounts.shape[1])), np.zeros(len(by_group), int)
    for group in np.lexsort((-by_group.max(axis=1).round(9), by_group[:, -2] == 0)):
        result[group] = (held @ by_group[group]).round(12).argmin()
        held[result[group]] += by_group[group]
    return result[numbers] + 1


def _greedy_folds(
    targets: np.ndarray, verified: np.ndarray, groups: np.ndarray, folds: int, seed: int
) -> np.ndarray:
    """Large groups and rare classes go first, each to the fold that so far has the least of its
    classes, then the least of its verified or unverified kind, then the fewest clips."""
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    totals = np.maximum(targets.sum(axis=0), 1)
    rarity = np.where(targets > 0, totals, np.inf).min(axis=1)
    shuffled = np.random.default_rng(seed).permutation(len(members))
    order = sorted(
        shuffled,
        key=lambda g: (-len(members[g]), rarity[members[g]].min(), not verified[members[g]].any()),
    )
    held = np.zeros((2, folds, targets.shape[1]))  # by verification, fold and class
    sizes, result = np.zeros(folds), np.zeros(len(targets), int)
    for group in order:
        rows = members[group]
        adds = np.stack([targets[rows[verified[rows] == kind]].sum(axis=0) for kind in (0, 1)])
        by_class = held.sum(axis=0) @ (adds.sum(axis=0) / totals)
        by_kind = np.einsum("kfc,kc->f", held, adds / totals)
        fold = np.lexsort((sizes, by_kind.round(9), by_class.round(9)))[0]
        held[:, fold] += adds
        sizes[fold] += len(rows)
        result[rows] = fold + 1
    return result
