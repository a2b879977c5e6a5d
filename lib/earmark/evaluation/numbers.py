"""The target of regression: a number for each clip, or several."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from earmark.evaluation import metrics
from earmark.evaluation.blend import fit_blend_weights
from earmark.evaluation.intervals import resampled_sums
from earmark.evaluation.targets import Target


class Numbers(Target):
    """Predictions have a row per clip and a column per target, in the targets' own units."""

    kind = "numbers"
    compared = ("rmse", "mae", "pearson")
    audit = None
    ensemble = "16_number_analysis"

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The clips that are scored: the verified ones, if there are any."""
        rows = self.dataset.train.loc[self.names]
        return rows[rows["verified"] == rows["verified"].max()]

    @cached_property
    def truth(self) -> pd.DataFrame:
        """The right answers for `rows`, in the form of a table of predictions."""
        values = self.dataset.targets(self.rows["label"])
        return pd.DataFrame(values, self.rows.index, self.dataset.classes)

    @property
    def lowest(self) -> float:
        return 0.0 if self.metric in metrics.LOSSES else -1.0

    def _arrays(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return self.truth.to_numpy(), table.loc[self.rows.index, self.dataset.classes].to_numpy()

    def resampled(self, table: pd.DataFrame, metric: str = "") -> np.ndarray:
        name = metric or self.metric
        terms = metrics.moments(*self._arrays(table), name)
        sums = [resampled_sums(part, self.rows["source"].to_numpy()) for part in terms]
        return metrics.from_moments(np.array(sums), name)

    def score(self, table: pd.DataFrame, metric: str = "") -> float:
        """The score of out-of-fold predictions by the experiment's metric, or by another."""
        return metrics.score(*self._arrays(table), metric or self.metric)

    @property
    def _other_metrics(self) -> list[str]:
        return [name for name in ("rmse", "mae", "pearson", "spearman") if name != self.metric]

    def scores(self, table: pd.DataFrame) -> dict[str, float]:
        scores = dict(zip((self.metric, "low", "high"), self.interval(table), strict=True))
        return scores | {name: self.score(table, name) for name in self._other_metrics}

    def by_metric(self, table: pd.DataFrame) -> pd.DataFrame:
        """Every metric with its 95% interval, and what a constant guess scores on it."""
        rows = {}
        for name in metrics.OF_NUMBERS:
            value, *draws = self.resampled(table, name)
            constant = self.score(self.constant_guess(name), name)
            rows[name] = [value, *np.quantile(draws, [0.025, 0.975]), constant]
        return pd.DataFrame(rows, ["score", "low", "high", "constant guess"]).T

    def test_scores(self, table: pd.DataFrame) -> dict[str, float]:
        return {
            key: metrics.score(
                self.dataset.targets(rows["label"]),
                table.loc[rows.index, self.dataset.classes].to_numpy(),
                self.metric,
            )
            for key, rows in self.answered_tests().items()
        }

    def constant_guess(self, metric: str = "") -> pd.DataFrame:
        """Each clip gets the mean of the other folds, or for MAE their median.

        For a correlation all folds get the same number, or their differences would pass for one.
        """
        metric, known = metric or self.metric, self.on(self.dataset.train.index)
        guess = pd.DataFrame(0.0, self.names, self.dataset.classes)
        for fold in self.folds.unique():
            others = known.truth[(known.rows["fold"] != fold).to_numpy(bool)]
            if metric not in metrics.LOSSES or others.empty:
                others = known.truth
            guess[self.folds == fold] = others.agg("median" if metric == "mae" else "mean").values
        return guess

    def constant_scores(self) -> dict[str, float]:
        others = {name: self.score(self.constant_guess(name), name) for name in self._other_metrics}
        return self.scores(self.constant_guess()) | others

    def fit_weights(self, tables: Sequence[pd.DataFrame]) -> list[float]:
        stacked = np.array([self._arrays(table)[1] for table in tables])
        return fit_blend_weights(stacked, self.truth.to_numpy(), numeric=True).tolist()
