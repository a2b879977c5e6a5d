"""Probabilities and logits. With several labels per clip, each class is its own yes-or-no."""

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


def log_loss(values: np.ndarray, targets: np.ndarray, *, multilabel: bool) -> float:
    """The mean cross-entropy of logits."""
    if multilabel:
        return float((np.logaddexp(0, values) - targets * values).sum(axis=1).mean())
    shifted = values - values.max(axis=1, keepdims=True)
    log_scores = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return float(-(targets * log_scores).sum(axis=1).mean())
