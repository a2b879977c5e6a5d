"""Probabilities and logits. With several labels per clip, each class is its own yes-or-no."""

from collections.abc import Sequence

import numpy as np

FLOOR = 1e-7


def logits(scores: np.ndarray, *, multilabel: bool) -> np.ndarray:
    scores = np.clip(np.asarray(scores, float), FLOOR, 1 - FLOOR)
    return np.log(scores) - (np.log1p(-scores) if multilabel else 0)


def probabilities(values: np.ndarray, *, multilabel: bool) -> np.ndarray:
    if multilabel:
        return np.exp(-np.logaddexp(0, -values))
    raised = np.exp(values - values.max(axis=-1, keepdims=True))
    return raised / raised.sum(axis=-1, keepdims=True)


def combine(
    arrays: Sequence[np.ndarray],
    powers: Sequence[float],
    *,
    multilabel: bool,
    numeric: bool = False,
) -> np.ndarray:
    """The product of probabilities, each raised to its power, or the weighted mean of numbers."""
    if numeric:
        return np.average(np.asarray(arrays, float), axis=0, weights=powers)
    terms = [p * logits(x, multilabel=multilabel) for x, p in zip(arrays, powers, strict=True)]
    return probabilities(np.sum(terms, axis=0), multilabel=multilabel)


def log_loss(values: np.ndarray, targets: np.ndarray, *, multilabel: bool) -> float:
    """The mean cross-entropy of logits."""
    if multilabel:
        return float((np.logaddexp(0, values) - targets * values).sum(axis=1).mean())
    shifted = values - values.max(axis=1, keepdims=True)
    log_scores = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return float(-(targets * log_scores).sum(axis=1).mean())
