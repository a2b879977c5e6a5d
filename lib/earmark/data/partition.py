"""Dealing folds: stratified by label and verification, with each source in one fold."""

from collections.abc import Iterable, Sequence

import numpy as np


def sources(*keys: Sequence[str]) -> np.ndarray:
    """A number per clip, equal for clips that are linked by any non-empty key."""
    parent = list(range(len(keys[0])))

    def top(clip: int) -> int:
        while parent[clip] != clip:
            parent[clip] = parent[parent[clip]]
            clip = parent[clip]
        return clip

    for column in keys:
        first: dict[str, int] = {}
        for clip, value in enumerate(column):
            if value:
                low, high = sorted((top(clip), top(first.setdefault(value, clip))))
                parent[high] = low
    return np.unique([top(clip) for clip in range(len(parent))], return_inverse=True)[1]


def assign_folds(
    targets: np.ndarray, verified: np.ndarray, groups: Iterable[object], folds: int, seed: int = 0
) -> np.ndarray:
    """A fold from 1 to `folds` for each clip.

    Large sources and rare classes go first, each to the fold that so far has the least of its
    classes, then the least of its verified or unverified kind, then the fewest clips.
    """
    groups = np.unique(np.asarray(list(groups)), return_inverse=True)[1]
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    totals = np.maximum(targets.sum(axis=0), 1)
    rarity = np.where(targets > 0, totals, np.inf).min(axis=1)
    shuffled = np.random.default_rng(seed).permutation(len(members))
    order = sorted(
        shuffled,
        key=lambda g: (-len(members[g]), rarity[members[g]].min(), not verified[members[g]].any()),
    )
    held = np.zeros(
        (2, folds, targets.shape[1])
    )  # unverified and verified clips, by fold and class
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
