"""The labels that predictions are scored against, and what can be asked of the two together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.evaluation import metrics
from earmark.evaluation.competition import headline_metric
from earmark.evaluation.intervals import Estimate, resampled


@dataclass(frozen=True)
class Truth:
    """`metric` is the one that methods use unless they are given another."""

    names: pd.Index
    targets: np.ndarray
    groups: np.ndarray
    classes: list[str]
    multilabel: bool
    metric: str

    @classmethod
    def of(cls, dataset: Dataset, rows: pd.DataFrame) -> Truth:
        targets, sources = dataset.targets(rows["label"]), rows["source"].to_numpy()
        metric = headline_metric(dataset)
        return cls(rows.index, targets, sources, dataset.classes, dataset.multilabel, metric)

    @classmethod
    def headline(cls, dataset: Dataset, names: pd.Index) -> Truth:
        """Of these training clips, those that can be scored: the verified ones, if any are."""
        rows = learnable_rows(dataset, names)
        return cls.of(dataset, rows[rows["verified"] == rows["verified"].max()])

    def scores(self, predictions: pd.DataFrame) -> np.ndarray:
        return predictions.loc[self.names, self.classes].to_numpy()

    def score(self, predictions: pd.DataFrame, metric: str | None = None) -> float:
        scores, name = self.scores(predictions), metric or self.metric
        return metrics.score(self.targets, scores, name, multilabel=self.multilabel)

    def estimate(self, predictions: pd.DataFrame) -> Estimate:
        most = metrics.find(self.metric).most
        return Estimate.of(self._resampled(predictions), 0, most).widened(len(self.names), 0, most)

    def gain(self, predictions: pd.DataFrame, over: pd.DataFrame) -> Estimate:
        """How much better the score is, with both sides scored on the same resampled sources."""
        gains = self.sign * (self._resampled(predictions) - self._resampled(over))
        most = metrics.find(self.metric).most
        return Estimate.of(gains).widened(len(self.names), -most, most)

    @property
    def sign(self) -> int:
        return metrics.find(self.metric).sign

    def _resampled(self, predictions: pd.DataFrame) -> np.ndarray:
        metric, scores = metrics.find(self.metric), self.scores(predictions)
        return resampled(metric.terms(self.targets, scores, self.multilabel), self.groups)

    def guesses(self, predictions: pd.DataFrame) -> np.ndarray:
        """(clips, classes) of 0 and 1: the top class, or every class at one half or above."""
        return metrics.guesses(self.scores(predictions), self.multilabel).astype(np.float32)

    def by_class(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Figures for each class that has clips."""
        scores, guesses = self.scores(predictions), self.guesses(predictions)
        clips, right = self.targets.sum(axis=0, dtype=float), (guesses * self.targets).sum(axis=0)
        columns = {
            "clips": clips.astype(int),
            "precision": right / np.maximum(guesses.sum(axis=0, dtype=float), 1),
            "recall": right / np.maximum(clips, 1),
        }
        for column, name in {"f1": "macro_f1", "roc_auc": "roc_auc"}.items():
            terms = metrics.find(name).terms(self.targets, scores, self.multilabel)
            earned, possible = (part.sum(axis=0)[:, None] for part in terms)
            columns[column] = metrics.mean_ratio(earned, possible).round(12)
        return pd.DataFrame(columns, pd.Index(self.classes, name="class"))[clips > 0]

    def confusion(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Rows are labels and columns are guesses. With several labels, only misses spread out."""
        guesses = self.guesses(predictions)
        right = self.targets * guesses
        counts = (self.targets - right).T @ (guesses - right) + np.diag(right.sum(axis=0))
        return pd.DataFrame(counts.astype(int), self.classes, self.classes)

    def confused_pairs(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Each label and what it was taken for, commonest first. `share` is of its clips."""
        counts, classes = self.confusion(predictions).to_numpy(), np.array(self.classes, object)
        label, guess = np.nonzero(counts - np.diag(np.diag(counts)))
        clips = counts[label, guess]
        pairs = pd.DataFrame({"label": classes[label], "guess": classes[guess], "clips": clips})
        pairs["share"] = clips / self.targets.sum(axis=0, dtype=float)[label]
        order = ["clips", "share"]
        return pairs.sort_values(order, ascending=False, kind="stable", ignore_index=True)


def learnable_rows(dataset: Dataset, names: pd.Index) -> pd.DataFrame:
    """These training clips, less each label that their model never met."""
    rows = dataset.train.loc[names.intersection(dataset.learnable, sort=False)]
    if dataset.multilabel and (unmet := set(dataset.unscorable)):
        kept = [[own for own in labels.split(cell) if own not in unmet] for cell in rows["label"]]
        return rows.assign(label=[labels.join(own) for own in kept])
    return rows
