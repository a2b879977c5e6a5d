"""The scores of a prediction table, and the constant guess that they stand beside."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.evaluation import metrics
from earmark.evaluation.competition import headline_metric
from earmark.evaluation.metrics import score
from earmark.evaluation.truth import Truth, learnable_rows

COMPANIONS = ("accuracy", "balanced_accuracy", "macro_f1", "roc_auc")


def headline_score(dataset: Dataset, targets: np.ndarray, scores: np.ndarray) -> float:
    """The data set's headline metric, signed so that higher is better: what training picks by.

    Log loss stands in where these targets give it no value, as one class gives no ROC-AUC.
    """
    for name in (headline_metric(dataset), "log_loss"):
        if not np.isnan(value := score(targets, scores, name, multilabel=dataset.multilabel)):
            break
    return metrics.find(name).sign * value


def main_metric(multilabel: bool) -> str:
    """The ranking metric that metrics.json has whatever the headline is."""
    return "lwlrap" if multilabel else "map3"


def oof_scores(dataset: Dataset, oof: pd.DataFrame) -> dict[str, float]:
    """The headline, its interval and its companions. `all_clips` counts unverified clips too."""
    return _scores(dataset, oof.index, lambda _: oof)


def constant_scores(dataset: Dataset, names: pd.Index) -> dict[str, float]:
    """As `oof_scores`, for the constant guess on these clips."""
    return _scores(dataset, names, lambda metric: constant_guess(dataset, names, metric))


def _scores(
    dataset: Dataset, names: pd.Index, table_for: Callable[[str], pd.DataFrame]
) -> dict[str, float]:
    truth = Truth.headline(dataset, names)
    estimate = truth.estimate(table := table_for(truth.metric))
    scores = {truth.metric: estimate.value, "low": estimate.low, "high": estimate.high}
    scores |= {
        name: truth.score(table_for(name), name) for name in COMPANIONS if name not in scores
    }
    if 0 < dataset.train["verified"].mean() < 1:
        scores["all_clips"] = Truth.of(dataset, learnable_rows(dataset, names)).score(table)
    return scores


def constant_guess(dataset: Dataset, names: pd.Index, metric: str) -> pd.DataFrame:
    """Predictions that never listen: each clip gets the share of each class in the other folds.

    Where every constant scores alike on `metric`, all folds get the same one. Their small
    differences would otherwise pass for a ranking, and put the guess below chance.
    """
    known = learnable_rows(dataset, dataset.train.index)
    targets, folds = dataset.targets(known["label"]), known["fold"].to_numpy(int)
    held_out = dataset.train["fold"].loc[names].to_numpy(int)
    if metrics.find(metric).ignores_priors:
        held_out = np.full(len(names), -1)
    shares = np.zeros((len(names), len(dataset.classes)))
    for fold in np.unique(held_out):
        others = targets[folds != fold]
        shares[held_out == fold] = others.sum(axis=0, dtype=float) / max(len(others), 1)
    if metric == "lwlrap":  # it ranks tied classes all last, which any noise would beat
        shares += 1e-12 * np.arange(len(dataset.classes))[::-1]
    return pd.DataFrame(shares, names, dataset.classes)


def scores_on_test(dataset: Dataset, predictions: pd.DataFrame) -> dict[str, float]:
    """The headline metric on the labelled test clips, and on their public and private parts."""
    rows, name = dataset.test[dataset.test["label"] != ""], headline_metric(dataset)
    parts = {"test": rows} | {u.lower(): rows[rows["usage"] == u] for u in ("Public", "Private")}
    several = dataset.multilabel
    return {
        key: score_labels(part["label"], predictions.loc[part.index], name, multilabel=several)
        for key, part in parts.items()
        if len(part)
    }


def score_labels(
    cells: pd.Series, predictions: pd.DataFrame, name: str, *, multilabel: bool
) -> float:
    """The score against labels as they are written. One that has no column is a miss."""
    written = {part for cell in set(cells) for part in labels.parts(cell, multilabel=multilabel)}
    unknown = sorted(written - set(predictions.columns))
    spare = [""] * metrics.places(name) if unknown else []  # these take the places that earn
    classes, scores = [*predictions.columns, *spare, *unknown], predictions.to_numpy(float)
    extra = ((0, 0), (0, len(spare) + len(unknown)))
    scores = np.pad(scores, extra, constant_values=scores.min(initial=0) - 1)
    targets = labels.to_targets(cells.tolist(), classes, multilabel=multilabel)
    return score(targets, scores, name, multilabel=multilabel)
