"""The target of tagging: one class for each clip, or several."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.errors import format_list
from earmark.evaluation import metrics
from earmark.evaluation.blend import fit_blend_weights
from earmark.evaluation.competition import ranking_metric
from earmark.evaluation.intervals import resampled
from earmark.evaluation.targets import Blend, Target
from earmark.inference.logits import logits


class Classes(Target):
    """Predictions are tables of probabilities, with a row per clip and a column per class."""

    kind = "classes"
    compared = ("accuracy",)

    @cached_property
    def learnable(self) -> pd.DataFrame:
        """The clips' rows, without the labels that their fold's model was not trained on."""
        dataset = self.dataset
        rows = dataset.train.loc[self.names.intersection(dataset.learnable, sort=False)]
        if dataset.multilabel and (untrained := set(dataset.unscorable)):
            kept = [[k for k in labels.split(cell) if k not in untrained] for cell in rows["label"]]
            return rows.assign(label=[labels.join(own) for own in kept])
        return rows

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The clips that are scored: the verified ones, if there are any."""
        return self.learnable[self.learnable["verified"] == self.learnable["verified"].max()]

    @cached_property
    def targets(self) -> np.ndarray:
        """(clips, classes) of 0 and 1, for `rows`."""
        return self.dataset.targets(self.rows["label"])

    @property
    def meaning(self) -> str:
        """What the metric measures, in words."""
        return metrics.meaning(self.metric)

    def probabilities(self, table: pd.DataFrame) -> np.ndarray:
        """The table as (clips, classes), in the order of `targets`."""
        return table.loc[self.rows.index, self.dataset.classes].to_numpy()

    def guesses(self, table: pd.DataFrame) -> np.ndarray:
        """(clips, classes) of 0 and 1: the top class, or if multi-label, all at 0.5 or above."""
        return metrics.guesses(self.probabilities(table), self.dataset.multilabel).astype(float)

    def _terms(self, table: pd.DataFrame, metric: str) -> metrics.Terms:
        return metrics.terms(
            self.targets, self.probabilities(table), metric, self.dataset.multilabel
        )

    def resampled(self, table: pd.DataFrame) -> np.ndarray:
        return resampled(self._terms(table, self.metric), self.rows["source"].to_numpy())

    def score(self, table: pd.DataFrame, metric: str = "") -> float:
        """The score of out-of-fold predictions by the experiment's metric, or by another."""
        scores, name = self.probabilities(table), metric or self.metric
        return metrics.score(self.targets, scores, name, multilabel=self.dataset.multilabel)

    @property
    def _other_metrics(self) -> list[str]:
        usual = ["accuracy", "balanced_accuracy", "macro_f1", "roc_auc"]
        return [k for k in [*usual, ranking_metric(self.dataset.multilabel)] if k != self.metric]

    def scores(self, table: pd.DataFrame) -> dict[str, float]:
        scores = dict(zip((self.metric, "low", "high"), self.interval(table), strict=True))
        scores |= {name: self.score(table, name) for name in self._other_metrics}
        if 0 < self.dataset.train["verified"].mean() < 1:
            scores["all_clips"] = self._score_rows(self.learnable, table)
        return scores

    def test_scores(self, table: pd.DataFrame) -> dict[str, float]:
        return {key: self._score_rows(part, table) for key, part in self.answered_tests().items()}

    def _score_rows(self, rows: pd.DataFrame, table: pd.DataFrame) -> float:
        own, multilabel = table.loc[rows.index], self.dataset.multilabel
        return score_labels(rows["label"], own, self.metric, multilabel=multilabel)

    def constant_guess(self, metric: str = "") -> pd.DataFrame:
        """Each clip gets the share of each class in the other folds.

        Where every constant scores alike on the metric, all folds get the same one. Their small
        differences would otherwise pass for a ranking, and put the guess below chance.
        """
        metric, classes = metric or self.metric, self.dataset.classes
        known = self.on(self.dataset.train.index).learnable
        targets, folds = self.dataset.targets(known["label"]), known["fold"].to_numpy(int)
        held_out = self.folds.to_numpy()
        if metric in metrics.IGNORE_PRIORS:
            held_out = np.full(len(held_out), -1)
        shares = np.zeros((len(held_out), len(classes)))
        for fold in np.unique(held_out):
            others = targets[folds != fold]
            shares[held_out == fold] = others.sum(axis=0, dtype=float) / max(len(others), 1)
        if metric == "lwlrap":  # it ranks tied classes all last, which any noise would beat
            shares += 1e-12 * np.arange(len(classes))[::-1]
        return pd.DataFrame(shares, self.names, classes)

    def constant_scores(self) -> dict[str, float]:
        others = {name: self.score(self.constant_guess(name), name) for name in self._other_metrics}
        return self.scores(self.constant_guess()) | others

    def fit_weights(self, tables: Sequence[pd.DataFrame]) -> list[float]:
        multilabel = self.dataset.multilabel
        stacked = logits(np.array([self.probabilities(t) for t in tables]), multilabel=multilabel)
        weights = fit_blend_weights(
            stacked, self.targets, multilabel=multilabel, metric=self.metric
        )
        return weights.tolist()

    def by_class(self, table: pd.DataFrame) -> pd.DataFrame:
        """The clips, precision, recall, F1 and ROC-AUC of each class that has clips."""
        guesses = self.guesses(table)
        clips, right = self.targets.sum(axis=0, dtype=float), (guesses * self.targets).sum(axis=0)
        columns = {
            "clips": clips.astype(int),
            "precision": right / np.maximum(guesses.sum(axis=0), 1),
            "recall": right / np.maximum(clips, 1),
        }
        for column, metric in {"f1": "macro_f1", "roc_auc": "roc_auc"}.items():
            earned, possible = (part.sum(axis=0)[:, None] for part in self._terms(table, metric))
            columns[column] = metrics.mean_ratio(earned, possible).round(12)
        return pd.DataFrame(columns, pd.Index(self.dataset.classes, name="class"))[clips > 0]

    def confusion(self, table: pd.DataFrame) -> pd.DataFrame:
        """Rows are labels and columns are guesses. If multi-label, only misses spread out."""
        guesses = self.guesses(table)
        right = self.targets * guesses
        counts = (self.targets - right).T @ (guesses - right) + np.diag(right.sum(axis=0))
        return pd.DataFrame(counts.astype(int), self.dataset.classes, self.dataset.classes)

    def confused_pairs(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each label and what it was taken for, commonest first. `share` is of its clips."""
        counts, classes = self.confusion(table).to_numpy(), np.array(self.dataset.classes, object)
        label, guess = np.nonzero(counts - np.diag(np.diag(counts)))
        clips = counts[label, guess]
        pairs = pd.DataFrame({"label": classes[label], "guess": classes[guess], "clips": clips})
        pairs["share"] = clips / self.targets.sum(axis=0, dtype=float)[label]
        order = ["clips", "share"]
        return pairs.sort_values(order, ascending=False, kind="stable", ignore_index=True)

    def details(self, first: Blend) -> dict[str, Any]:
        pairs, warnings = self.confused_pairs(first.oof), []
        worst = [f"{k.label} taken for {k.guess} ({k.clips})" for k in pairs[:3].itertuples()]
        if self.dataset.unscorable:
            warnings.append(
                f"Can't be scored, and left out: {format_list(self.dataset.unscorable)}. A class "
                "needs clips in two folds or more, and so in two groups or more."
            )
        return {
            "unscored_classes": self.dataset.unscorable,
            "by_class": self.by_class(first.oof).to_dict("index"),
            "confused_pairs": pairs.to_dict("records"),
            "sections": {self.audit: {"Confusions": f"{'; '.join(worst) or 'none'} (blend)."}},
            "verdict": {"answer": [], "warnings": warnings},
        }


def score_labels(cells: pd.Series, table: pd.DataFrame, metric: str, *, multilabel: bool) -> float:
    """The score against labels as they are written. A label that has no column is a miss."""
    written = {part for cell in set(cells) for part in labels.parts(cell, multilabel=multilabel)}
    unknown = sorted(written - set(table.columns))
    spare = [""] * metrics.places(metric) if unknown else []  # these take the places that earn
    classes, scores = [*table.columns, *spare, *unknown], table.to_numpy(float)
    extra = ((0, 0), (0, len(spare) + len(unknown)))
    scores = np.pad(scores, extra, constant_values=scores.min(initial=0) - 1)
    targets = labels.to_targets(cells.tolist(), classes, multilabel=multilabel)
    return metrics.score(targets, scores, metric, multilabel=multilabel)
