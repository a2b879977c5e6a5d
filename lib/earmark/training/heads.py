"""Fitting a linear head, and weighing several, on the training folds alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from earmark.data.clips import Clips
from earmark.data.folds import assign_folds
from earmark.inference.logits import log_loss, probabilities
from earmark.training.ridge import MOST_EXACT, PARTS, Linear, Ridge, calibration

PENALTIES = (0.05, 0.3, 1.5)
LOGISTIC_PENALTIES = (0.01, 0.1)
LEAST_SHARE = 0.1
Score = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class Head:
    """`left_out` has each training clip's logits from a fit that never met its source."""

    linear: Linear
    left_out: np.ndarray
    description: str


def ridge_head(features: np.ndarray, train: Clips, penalty: float | None = None) -> Head:
    """A calibrated ridge regression. Without a `penalty`, the one with the least left-out error."""
    ridge, targets = Ridge(features, train.groups), train.targets
    choices = [penalty] if penalty else PENALTIES if ridge.exact else PENALTIES[1:2]
    tried = {choice: ridge.left_out(targets, choice) for choice in choices}
    lines = {
        k: calibration(scores, targets, multilabel=train.multilabel) for k, scores in tried.items()
    }
    logits = {k: lines[k][0] * scores + lines[k][1] for k, scores in tried.items()}
    best = min(tried, key=lambda k: log_loss(logits[k], targets, multilabel=train.multilabel))
    return Head(ridge.fit(targets, best, lines[best]), logits[best], f"ridge, penalty {best:g}")


def logistic_head(features: np.ndarray, train: Clips, penalty: float | None = None) -> Head:
    """Logistic regression: multinomial, or one against the rest with several labels per clip.

    Its targets may be soft, or lack a class, which scikit-learn's may not.
    """
    from scipy import optimize

    scaled, several = Ridge(features, train.groups), {"multilabel": train.multilabel}
    x = scaled.standardised

    def fit(rows: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        inputs, targets = x[rows], train.targets[rows]
        prior = (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
        bias = np.log(prior / (1 - prior) if train.multilabel else prior)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(x.shape[1] + 1, -1).astype(np.float32)
            logits = (inputs @ weights[1:] + weights[0] + bias).astype(float)
            errors = (probabilities(logits, **several) - targets).astype(np.float32)
            slopes = np.vstack([errors.sum(axis=0), inputs.T @ errors]) + penalty * weights
            value = len(targets) * log_loss(logits, targets, **several) + penalty / 2 * flat @ flat
            return value, slopes.ravel().astype(float)

        start = np.zeros((x.shape[1] + 1) * len(bias))
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60})
        weights = found.x.reshape(x.shape[1] + 1, -1)
        return weights[1:], weights[0] + bias

    parts = assign_folds(train.targets, train.verified, scaled.groups, PARTS)
    tried = {
        k: np.empty(train.targets.shape) for k in ([penalty] if penalty else LOGISTIC_PENALTIES)
    }
    for choice, logits in tried.items():
        for part in set(parts):
            weights, bias = fit(parts != part, choice)
            logits[parts == part] = x[parts == part] @ weights + bias
    best = min(tried, key=lambda k: log_loss(tried[k], train.targets, **several))
    return Head(scaled.linear(*fit(parts > 0, best)), tried[best], f"logistic, penalty {best:g}")


def best_head(
    features: np.ndarray, train: Clips, score: Score, penalty: float | None = None
) -> Head:
    """Whichever of the two heads scores higher, each judged on the same parts of the clips."""
    ridge = ridge_head(features, train, penalty)
    if len(train) > MOST_EXACT:
        return ridge
    logistic = logistic_head(features, train)
    parts = assign_folds(train.targets, train.verified, train.groups, PARTS)
    rival = ridge_head(features, replace(train, groups=parts), penalty)
    ours, theirs = (
        score(train.targets, probabilities(h.left_out, multilabel=train.multilabel))
        for h in (logistic, rival)
    )
    return logistic if ours > theirs else ridge


def shares(heads: Sequence[Head], train: Clips) -> np.ndarray:
    """Each head's share in the mean of their logits: 0 for one that adds next to nothing."""
    from scipy import optimize

    logits, kept = np.array([head.left_out for head in heads]), np.arange(len(heads))
    result = np.zeros(len(heads))
    while len(kept) > 1:

        def loss(weights: np.ndarray, own: np.ndarray) -> tuple[float, np.ndarray]:
            mixed, away = np.tensordot(weights, own, 1), weights - weights.mean()
            errors = probabilities(mixed, multilabel=train.multilabel) - train.targets
            value = len(train) * log_loss(mixed, train.targets, multilabel=train.multilabel)
            return value + 5 * away @ away, np.tensordot(own, errors, 2) + 10 * away

        weights = optimize.minimize(
            loss,
            np.full(len(kept), 1 / len(kept)),
            (logits[kept],),
            jac=True,
            bounds=[(0, 1)] * len(kept),
            constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        ).x
        mixes = [np.tensordot(weights, logits[kept], 1), *logits[kept]]
        losses = [log_loss(mix, train.targets, multilabel=train.multilabel) for mix in mixes]
        if weights.min() >= LEAST_SHARE and np.argmin(losses) == 0:
            result[kept] = weights
            return result
        kept = np.delete(kept, weights.argmin())
    result[kept] = 1
    return result
