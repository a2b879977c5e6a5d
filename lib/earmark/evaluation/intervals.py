"""95% bootstrap intervals that resample whole groups."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from earmark.evaluation.metrics import Terms, mean_ratio

RESAMPLES = 1000
MOST_BLOCKS = 1000  # more groups are drawn in random blocks, which leaves the spread as it is


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray, least: float = -np.inf, most: float = np.inf) -> Estimate:
        """From what `resampled` gives, or a difference of two such."""
        draws = values[1:][~np.isnan(values[1:])]
        bounds = np.quantile(draws, [0.025, 0.975]) if len(draws) else [np.nan, np.nan]
        return cls(*np.clip([values[0], *bounds], least, most).round(12).tolist())

    def widened(self, clips: float, least: float, most: float) -> Estimate:
        """With room for a kind of mistake that so few clips may lack, which no resample shows.

        For a perfect score, this is Clopper and Pearson's exact bound.
        """
        if not clips or np.isinf(most):
            return self
        unseen = 1 - 0.025 ** (1 / clips)
        low, high = (round(self.value + unseen * (end - self.value), 12) for end in (least, most))
        return Estimate(self.value, min(self.low, low), max(self.high, high))


def resampled(terms: Terms, groups: np.ndarray) -> np.ndarray:
    """The metric, then its value on each resample. The same groups are always drawn alike."""
    if not len(groups):
        return np.full(1 + RESAMPLES, np.nan)
    group = np.unique(groups, return_inverse=True)[1]
    block = np.random.default_rng(0).permutation(group.max() + 1)[group] % MOST_BLOCKS
    counts = _draws(int(block.max()) + 1)
    earned, possible = (
        counts @ np.stack([np.bincount(block, column) for column in part.T], axis=1)
        if part.size
        else np.zeros((len(counts), 0))
        for part in terms
    )
    missed = possible == 0  # a rare class that a draw misses keeps its place in the average
    return mean_ratio(np.where(missed, earned[0], earned), np.where(missed, possible[0], possible))


@lru_cache(maxsize=2)
def _draws(blocks: int) -> np.ndarray:
    """How often each block is drawn: once each in the first row, and then at random."""
    drawn = np.random.default_rng(0).integers(blocks, size=(RESAMPLES, blocks))
    return np.vstack([np.ones(blocks), *(np.bincount(row, minlength=blocks) for row in drawn)])
