"""The table of metrics.

Every metric is written as terms: for each clip, what it earned and the most that it could, in one
column or in one for each class. The metric is the mean over columns of the ratio of their sums, so
a bootstrap only adds terms up again. scikit-learn gives no such terms and is slow to import; the
tests hold each value to it. Metrics of numbers come from sums of `moments` in the same way.
"""

import re
from functools import partial

import numpy as np
import pandas as pd

from earmark.errors import EarmarkError, suggest

Terms = tuple[np.ndarray, np.ndarray]  # earned and possible, each (clips, columns)


def guesses(scores: np.ndarray, multilabel: bool) -> np.ndarray:
    """(clips, classes) of booleans: the top class, or every class at one half or above."""
    if multilabel:
        return scores >= 0.5
    return scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])


def _mean(earned: np.ndarray) -> Terms:
    return earned[:, None], np.ones((len(earned), 1))


def _map_at(k: int, targets: np.ndarray, scores: np.ndarray, multilabel: bool) -> Terms:
    """A clip earns 1/n when its label is guess number n, for n up to k."""
    best_first = np.argsort(-scores, axis=1, kind="stable")
    hits = np.take_along_axis(targets, best_first[:, :k], axis=1)
    precisions = hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return _mean(precisions.sum(axis=1) / targets.sum(axis=1).clip(1, k))


def _lwlrap(targets: np.ndarray, scores: np.ndarray, multilabel: bool) -> Terms:
    """For each true label, the share of true labels among those ranked at or above it."""
    rows, columns = np.nonzero(targets)
    at_or_above = scores[rows] >= scores[rows, columns][:, None]
    precisions = (at_or_above & targets[rows]).sum(axis=1) / at_or_above.sum(axis=1)
    return np.bincount(rows, precisions, len(targets))[:, None], targets.sum(axis=1)[:, None]


def _accuracy(targets: np.ndarray, scores: np.ndarray, multilabel: bool) -> Terms:
    """The share of clips whose labels are exactly right."""
    return _mean((guesses(scores, multilabel) == targets).all(axis=1))


def _balanced_accuracy(targets: np.ndarray, scores: np.ndarray, multilabel: bool) -> Terms:
    """The share of each class's clips that are guessed right, averaged over classes."""
    guessed = guesses(scores, multilabel)
    if multilabel:  # each class is a yes-or-no of its own, so its absence is recalled too
        present = targets.any(axis=0)
        targets, guessed = (np.hstack([x[:, present], ~x[:, present]]) for x in (targets, guessed))
    return guessed & targets, targets


def _f1(targets: np.ndarray, scores: np.ndarray, multilabel: bool) -> Terms:
    """The harmonic mean of precision and recall, averaged over classes."""
    guessed = guesses(scores, multilabel) & targets.any(axis=0)
    return np.int8(2) * (guessed & targets), guessed.astype(np.int8) + targets


def _log_loss(targets: np.ndarray, scores: np.ndarray, multilabel: bool) -> Terms:
    """Minus the log of the probability given to the truth. Lower is better."""
    given = np.where(targets, scores, 1 - scores if multilabel else 1)
    losses = -np.log(given.clip(np.finfo(float).eps, 1))
    return _mean(losses.mean(axis=1) if multilabel else losses.sum(axis=1))


def _share_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each score, the share of `others` under it. A tie counts as half."""
    others = np.sort(others)
    return (others.searchsorted(scores) + others.searchsorted(scores, "right")) / 2 / len(others)


def _roc_auc(targets: np.ndarray, scores: np.ndarray, multilabel: bool) -> Terms:
    """The chance that a clip of a class outscores a clip of another, averaged over classes.

    A negative's term is its pull on the area (DeLong et al., 1988). The pulls sum to zero.
    """
    targets = targets & ~targets.all(axis=0)
    earned = np.zeros(targets.shape, order="F")
    for at in np.flatnonzero(targets.any(axis=0)):
        true, column = targets[:, at].copy(), scores[:, at].copy()
        positives, negatives = column[true], column[~true]
        outranked = _share_below(positives, negatives)
        earned[true, at] = _share_below(negatives, positives)
        earned[~true, at] = (outranked.mean() - outranked) * len(positives) / len(negatives)
    return earned, targets


def _average_precision(targets: np.ndarray, scores: np.ndarray, multilabel: bool) -> Terms:
    """The area under each class's precision-recall curve, averaged over classes.

    Each clip also pulls on the precision of the positives under it. The pulls sum to zero.
    """
    earned = np.zeros(targets.shape, order="F")
    for at in np.flatnonzero(targets.any(axis=0)):
        true, column = targets[:, at].copy(), scores[:, at].copy()
        cuts = np.sort(column[true])
        above = len(column) - np.sort(column).searchsorted(cuts)
        precisions = (len(cuts) - cuts.searchsorted(cuts)) / above
        under = cuts.searchsorted(column, "right")
        own = np.r_[0, precisions][under] + np.r_[0, np.cumsum(1 / above)][under]
        earned[:, at] = true * own - np.r_[0, np.cumsum(precisions / above)][under]
    return earned, targets


METRICS = {
    "lwlrap": _lwlrap,
    "roc_auc": _roc_auc,
    "average_precision": _average_precision,
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "macro_f1": _f1,
    "log_loss": _log_loss,
}
OF_NUMBERS = ("rmse", "mae", "pearson", "spearman", "ccc", "qwk")
LOSSES = {"log_loss", "rmse", "mae"}  # lower is better, and there is no upper limit
NEED_PROBABILITIES = {"lwlrap", "roc_auc", "average_precision", "log_loss"}
IGNORE_PRIORS = {"roc_auc", "average_precision", "balanced_accuracy"}  # all constants score alike
SPELLINGS = {name.replace("macro_", "").replace("_", ""): name for name in METRICS}
SPELLINGS |= {"auc": "roc_auc", "auroc": "roc_auc", "ap": "average_precision"}
SPELLINGS |= {name: name for name in OF_NUMBERS} | {"mcrmse": "rmse", "concordance": "ccc"}
SPELLINGS |= {"kappa": "qwk", "quadraticweightedkappa": "qwk", "quadratickappa": "qwk"}


def places(name: str) -> int:
    """The k of MAP@k, and 0 for any other metric."""
    found = re.fullmatch(r"map([1-9]\d{0,2})", name)
    return int(found[1]) if found else 0


def metric_name(text: str) -> str:
    """A metric's name in records, from any usual spelling: MAP@3 is map3. Empty stays empty."""
    plain = re.sub(r"[\W_]|macro", "", text.casefold())
    if not text or places(plain):
        return plain
    if plain not in SPELLINGS:
        hint = suggest(text.lower(), ["map@3", *METRICS, *OF_NUMBERS])
        raise EarmarkError(f"Unknown metric {text!r}. {hint}")
    return SPELLINGS[plain]


def terms(targets: np.ndarray, scores: np.ndarray, name: str, multilabel: bool) -> Terms:
    formula = METRICS.get(name) or partial(_map_at, places(name))
    return formula(np.asarray(targets) > 0, np.asarray(scores, float), multilabel)


def meaning(name: str) -> str:
    """What a metric measures: the first line of its docstring."""
    return str(METRICS.get(name, _map_at).__doc__).splitlines()[0]


def mean_ratio(earned: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """The metric from summed terms, over the columns that have anything to earn; NaN if none."""
    ratios = np.divide(earned, possible, out=np.zeros(earned.shape), where=possible > 0)
    with np.errstate(invalid="ignore"):
        return ratios.sum(axis=-1) / (possible > 0).sum(axis=-1)


def moments(truth: np.ndarray, predicted: np.ndarray, name: str) -> np.ndarray:
    """(7, clips, targets): the terms whose sums give a metric of numbers.

    Spearman's correlation is Pearson's of the ranks. Quadratic weighted kappa is the concordance
    correlation of the nearest whole numbers.
    """
    y, p = np.asarray(truth, float), np.asarray(predicted, float)
    if name == "spearman":
        y, p = (pd.DataFrame(own).rank().to_numpy() for own in (y, p))
    elif name == "qwk":
        y, p = np.rint(y), np.rint(p)
    y, p = y - y.mean(axis=0), p - y.mean(axis=0)
    return np.array([np.ones(y.shape), y, p, y * y, p * p, y * p, np.abs(y - p)])


def from_moments(sums: np.ndarray, name: str) -> np.ndarray:
    """The metric from summed `moments`, averaged over targets. A constant's correlation is 0."""
    y, p, yy, pp, yp, absolute = sums[1:] / sums[0]
    if name in LOSSES:
        return (absolute if name == "mae" else np.sqrt((yy - 2 * yp + pp).clip(0))).mean(axis=-1)
    covariance, varies = yp - y * p, (yy - y * y > 1e-12 * yy) & (pp - p * p > 1e-12 * pp)
    if name in ("ccc", "qwk"):
        scale = (yy + pp) / 2 - y * p
    else:
        scale = np.sqrt(np.abs((yy - y * y) * (pp - p * p)))
    return np.divide(covariance, scale, out=np.zeros(scale.shape), where=varies).mean(axis=-1)


def score(
    targets: np.ndarray, scores: np.ndarray, metric: str, *, multilabel: bool = False
) -> float:
    """Score predicted probabilities against labels, or predicted numbers against true ones.

    Args:
        targets: (clips, classes) of 0 and 1, or (clips, targets) of numbers.
        scores: The probabilities or predicted numbers, in the same shape.
        metric: "map@3" (or any k), "lwlrap", "roc_auc", "average_precision", "accuracy",
            "balanced_accuracy", "f1" or "log_loss". For numbers: "rmse", "mae", "pearson",
            "spearman", "ccc" or "qwk".
        multilabel: Whether a clip may have several labels.

    Returns:
        The score, or NaN where it has no value, such as ROC-AUC with one class.

    Example:
        em.score(run.held_out.targets, probabilities, "roc_auc", multilabel=run.multilabel)
    """
    if np.ndim(scores) != 2 or np.shape(targets) != np.shape(scores):
        raise EarmarkError(
            "targets and scores must both have the shape (clips, classes), "
            f"but have {np.shape(targets)} and {np.shape(scores)}."
        )
    if (name := metric_name(metric)) in OF_NUMBERS:
        return round(float(from_moments(moments(targets, scores, name).sum(axis=1), name)), 12)
    earned, possible = terms(targets, scores, name, multilabel)
    return round(float(mean_ratio(earned.sum(axis=0), possible.sum(axis=0))), 12)


def signed_score(
    targets: np.ndarray, scores: np.ndarray, metric: str, *, multilabel: bool = False
) -> float:
    """The score, negated where lower is better. Where it has no value, log loss stands in."""
    if np.isnan(value := score(targets, scores, metric, multilabel=multilabel)):
        return -score(targets, scores, "log_loss", multilabel=multilabel)
    return -value if metric in LOSSES else value
