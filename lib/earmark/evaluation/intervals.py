"""95% bootstrap intervals that resample whole groups."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from earmark.evaluation.metrics import Terms, mean_ratio

RESAMPLES = 1000
MOST_BLOCKS = 1000  # more groups are drawn in random blocks, which leaves the spread as it is


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


def estimate(values: np.ndarray, size: float, least: float = 0, most: float = 1) -> Estimate:
    """The interval of what `resampled` gives, or of a difference of two such.

    No resample can show a kind of mistake that `size` answers happen to lack, so the interval is
    widened toward `least` and `most`. For a perfect score, this is Clopper and Pearson's bound.
    """
    value, draws = values[0], values[1:][~np.isnan(values[1:])]
    low, high = np.quantile(draws, [0.025, 0.975]) if len(draws) else (np.nan, np.nan)
    if size and np.isfinite(most):
        unseen = 1 - 0.025 ** (1 / size)
        low = min(low, value + unseen * (least - value))
        high = max(high, value + unseen * (most - value))
    return Estimate(*np.clip([value, low, high], least, most).round(12).tolist())


def resampled(terms: Terms, groups: np.ndarray) -> np.ndarray:
    """The metric, then its value on each resample. The same groups are always drawn alike."""
    if not len(groups):
        return np.full(1 + RESAMPLES, np.nan)
    earned, possible = (resampled_sums(part, groups) for part in terms)
    missed = possible == 0  # a rare class that a draw misses keeps its place in the average
    return mean_ratio(np.where(missed, earned[0], earned), np.where(missed, possible[0], possible))


def resampled_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sum of each column of (clips, columns), and then a row of sums for each resample."""
    if not values.size:
        return np.zeros((1 + RESAMPLES, 0))
    group = np.unique(groups, return_inverse=True)[1]
    block = np.random.default_rng(0).permutation(group.max() + 1)[group] % MOST_BLOCKS
    sums = np.stack([np.bincount(block, column) for column in values.T], axis=1)
    return _draws(len(sums)) @ sums


@lru_cache(maxsize=2)
def _draws(blocks: int) -> np.ndarray:
    """How often each block is drawn: once each in the first row, and then at random."""
    drawn = np.random.default_rng(0).integers(blocks, size=(RESAMPLES, blocks))
    return np.vstack([np.ones(blocks), *(np.bincount(row, minlength=blocks) for row in drawn)])
