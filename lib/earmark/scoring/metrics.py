"""MAP@3, lwlrap and their companions, with intervals that resample whole sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.scoring.predictions import ranked

RESAMPLES = 1000


def average_precision(truth: str, guesses: Sequence[str]) -> float:
    """1, 1/2 or 1/3 for the truth in first, second or third place. A repeat uses up its place."""
    return next((1 / place for place, guess in enumerate(guesses[:3], 1) if guess == truth), 0.0)


def label_precisions(targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each true label, the share of true labels among those ranked at or above it."""
    order = ranked(scores, scores.shape[1])
    hits = np.take_along_axis(targets, order, axis=1)
    precisions = np.zeros(targets.shape)
    in_order = hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    np.put_along_axis(precisions, order, in_order, axis=1)
    return precisions


def per_clip_scores(
    targets: np.ndarray, scores: np.ndarray, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    """What each clip earned, and the most that it could: a metric is the ratio of the sums."""
    if metric == "lwlrap":
        return label_precisions(targets, scores).sum(axis=1), targets.sum(axis=1)
    hits = np.take_along_axis(targets, ranked(scores, 3 if metric == "map3" else 1), axis=1)
    return (hits / np.arange(1, hits.shape[1] + 1)).sum(axis=1), np.ones(len(targets))


def score(targets: np.ndarray, scores: np.ndarray, metric: str) -> float:
    """`metric` is "map3", "accuracy" (the top guess is a true label) or "lwlrap"."""
    earned, possible = per_clip_scores(targets, scores, metric)
    return float(earned.sum() / max(possible.sum(), 1))


def headline_score(dataset: Dataset, targets: np.ndarray, scores: np.ndarray) -> float:
    """The data set's headline metric, signed so that higher is better: what training picks by."""
    return score(targets, scores, main_metric(dataset.multilabel))


def main_metric(multilabel: bool) -> str:
    return "lwlrap" if multilabel else "map3"


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """For a difference: whether its interval leaves out zero."""
        return "more than noise" if self.low > 0 or self.high < 0 else "within noise"


def bootstrap(earned: np.ndarray, possible: np.ndarray, sources: np.ndarray) -> Estimate:
    source = np.unique(sources, return_inverse=True)[1]
    earned, possible = np.bincount(source, earned), np.bincount(source, possible)
    random = np.random.default_rng(0)
    draws = (random.integers(len(earned), size=len(earned)) for _ in range(RESAMPLES))
    ratios = [earned[draw].sum() / max(possible[draw].sum(), 1) for draw in draws]
    low, high = np.quantile(ratios, [0.025, 0.975]).tolist()
    return Estimate(float(earned.sum() / max(possible.sum(), 1)), low, high)


@dataclass(frozen=True)
class Truth:
    """The labels that predictions are scored against."""

    names: pd.Index
    targets: np.ndarray
    sources: np.ndarray
    classes: list[str]
    multilabel: bool

    @classmethod
    def of(cls, dataset: Dataset, rows: pd.DataFrame) -> "Truth":
        targets, sources = dataset.targets(rows["label"]), rows["source"].to_numpy()
        return cls(rows.index, targets, sources, dataset.classes, dataset.multilabel)

    @classmethod
    def headline(cls, dataset: Dataset, names: pd.Index) -> "Truth":
        """The verified clips among these training clips, or all of them if none is verified."""
        rows = dataset.train.loc[names]
        return cls.of(dataset, rows[rows["verified"] == rows["verified"].max()])

    @property
    def metric(self) -> str:
        return main_metric(self.multilabel)

    def scores(self, predictions: pd.DataFrame) -> np.ndarray:
        return predictions.loc[self.names, self.classes].to_numpy()

    def score(self, predictions: pd.DataFrame, metric: str | None = None) -> float:
        return score(self.targets, self.scores(predictions), metric or self.metric)

    def estimate(self, predictions: pd.DataFrame) -> Estimate:
        return bootstrap(
            *per_clip_scores(self.targets, self.scores(predictions), self.metric), self.sources
        )

    def gain(self, predictions: pd.DataFrame, over: pd.DataFrame) -> Estimate:
        """The difference in score, with both sides scored on the same resampled sources."""
        ours, possible = per_clip_scores(self.targets, self.scores(predictions), self.metric)
        theirs, _ = per_clip_scores(self.targets, self.scores(over), self.metric)
        return bootstrap(ours - theirs, possible, self.sources)

    def guesses(self, predictions: pd.DataFrame) -> np.ndarray:
        """(clips, classes) of 0 and 1: the top class, or every class at one half or above."""
        scores = self.scores(predictions)
        chosen = (
            scores >= 0.5
            if self.multilabel
            else scores.argmax(axis=1)[:, None] == np.arange(len(self.classes))
        )
        return chosen.astype(np.float32)

    def by_class(self, predictions: pd.DataFrame) -> pd.DataFrame:
        scores, guesses = self.scores(predictions), self.guesses(predictions)
        earned = label_precisions(self.targets, scores)
        earned *= self.multilabel or earned > 0.3  # MAP@3 gives nothing past third place
        clips, right = self.targets.sum(axis=0), (guesses * self.targets).sum(axis=0)
        columns = {
            "clips": clips.astype(int),
            self.metric: earned.sum(axis=0) / np.maximum(clips, 1),
            "precision": right / np.maximum(guesses.sum(axis=0), 1),
            "recall": right / np.maximum(clips, 1),
            "f1": 2 * right / np.maximum(clips + guesses.sum(axis=0), 1),
        }
        return pd.DataFrame(columns, pd.Index(self.classes, name="class"))[clips > 0]

    def confusion(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Rows are labels and columns are guesses. With several labels, only misses spread out."""
        guesses = self.guesses(predictions)
        right = self.targets * guesses
        counts = (self.targets - right).T @ (guesses - right) + np.diag(right.sum(axis=0))
        return pd.DataFrame(counts.astype(int), self.classes, self.classes)


def oof_scores(dataset: Dataset, oof: pd.DataFrame) -> dict[str, float]:
    """The headline scores, and where only some clips are verified, the main one over all."""
    truth = Truth.headline(dataset, oof.index)
    everything = Truth.of(dataset, dataset.train.loc[oof.index])
    estimate, by_class = truth.estimate(oof), truth.by_class(oof)
    return {
        truth.metric: estimate.value,
        "low": estimate.low,
        "high": estimate.high,
        "accuracy": truth.score(oof, "accuracy"),
        "balanced_accuracy": float(by_class["recall"].mean()),
        "macro_f1": float(by_class["f1"].mean()),
    } | ({"all_clips": everything.score(oof)} if 0 < dataset.train["verified"].mean() < 1 else {})


def scores_on_test(dataset: Dataset, predictions: pd.DataFrame) -> dict[str, float]:
    """The main metric on the labelled test clips, and on their public and private parts."""
    rows = dataset.test[dataset.test["label"] != ""]
    parts = {"test": rows} | {u.lower(): rows[rows["usage"] == u] for u in ("Public", "Private")}
    return {k: Truth.of(dataset, part).score(predictions) for k, part in parts.items() if len(part)}
