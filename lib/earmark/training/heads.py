"""Heads that are fitted to clip features, with out-of-sample outputs for the training clips."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from earmark.data.clips import Clips
from earmark.data.folds import assign_folds
from earmark.data.metadata import Metadata
from earmark.errors import EarmarkError
from earmark.inference.logits import log_loss, probabilities
from earmark.training.kernel_ridge import KernelRidge
from earmark.training.ridge import INNER_FOLDS, MAX_EXACT_CLIPS, Linear, Ridge, calibration

RIDGE_PENALTIES = (0.05, 0.3, 1.5)
LOGISTIC_PENALTIES = (0.01, 0.1)
REGRESSION_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
METADATA_SCALE = 0.3  # a one-hot value needs a few clips to count


@dataclass(frozen=True)
class Head:
    """`loo_logits` has each training clip's logits from a fit that left out the clip's group."""

    linear: Linear | KernelRidge
    loo_logits: np.ndarray
    description: str


def linear_head(
    features: np.ndarray,
    clips: Clips,
    kind: Literal["ridge", "logistic", "kernel"] = "ridge",
    penalty: float | None = None,
    *,
    inner_folds: bool = False,
    metadata: Metadata | None = None,
) -> Head:
    """Fit a linear classifier or regression on standardised features.

    Args:
        features: (clips, width).
        clips: The training clips, for their targets and groups.
        kind: A calibrated ridge regression, or a logistic regression. Numeric targets take
            "ridge", or "kernel" for a ridge regression with a Gaussian kernel.
        penalty: The L2 penalty. None chooses the one with the lowest leave-one-out log loss.
        inner_folds: Leave a third of the groups out at a time, as "logistic" always does, so that
            the two kinds can be compared.
        metadata: From `run.metadata`, to read beside the features. Give it to `Model` too.

    Returns:
        A head. Its `linear` is a stage for `Model` that gives logits, or numbers. Its
        `loo_logits`, of (clips, classes), come from fits that left out each clip's group.

    Example:
        head = em.linear_head(trunk.pooled(run.train), run.train)
        model = em.Model(trunk, head.linear, pool_logits=True)
    """
    if kind == ("logistic" if clips.numeric else "kernel"):
        raise EarmarkError(f"A {kind} head is not for these targets. Use ridge.")
    scales = [METADATA_SCALE] * metadata.width if metadata else []
    if metadata:
        features = np.hstack([features, metadata.features(clips)])
    if clips.numeric:
        return _regression(features, clips, penalty, scales, has_kernel=kind == "kernel")
    if kind == "logistic":
        return _logistic_head(features, clips, penalty, scales)
    if inner_folds and len(clips) <= MAX_EXACT_CLIPS:
        folds = assign_folds(clips.targets, clips.verified, clips.groups, INNER_FOLDS)
        clips = replace(clips, groups=folds)
    return _ridge_head(features, clips, penalty, scales)


def _regression(
    features: np.ndarray, train: Clips, penalty: float | None, scales: list[float], has_kernel: bool
) -> Head:
    targets = train.targets.astype(float)
    kernel = KernelRidge.around(features, train.groups, len(scales)) if has_kernel else None
    if kernel:
        features, scales = kernel(features), [1.0] * len(kernel.landmarks) + scales
    ridge = Ridge(features, train.groups, scales)
    choices = [penalty] if penalty else REGRESSION_PENALTIES
    tried = {choice: ridge.leave_one_out(targets, choice) for choice in choices}
    variance = targets.var(axis=0) + 1e-12
    best = min(tried, key=lambda k: (np.square(tried[k] - targets) / variance).mean())
    linear, name = ridge.fit(targets, best), "kernel ridge" if kernel else "ridge"
    return Head(kernel.then(linear) if kernel else linear, tried[best], f"{name}, penalty {best:g}")


def _ridge_head(
    features: np.ndarray, train: Clips, penalty: float | None, scales: list[float]
) -> Head:
    ridge, targets = Ridge(features, train.groups, scales), train.targets
    choices = RIDGE_PENALTIES if ridge.exact else RIDGE_PENALTIES[1:2]
    lines, logits = {}, {}
    for choice in [penalty] if penalty else choices:
        scores = ridge.leave_one_out(targets, choice)
        slope, shift = lines[choice] = calibration(scores, targets, multilabel=train.multilabel)
        logits[choice] = slope * scores + shift
    best = min(logits, key=lambda k: log_loss(logits[k], targets, multilabel=train.multilabel))
    return Head(ridge.fit(targets, best, lines[best]), logits[best], f"ridge, penalty {best:g}")


def _logistic_head(
    features: np.ndarray, train: Clips, penalty: float | None, scales: list[float]
) -> Head:
    """Multinomial, or one against the rest with several labels per clip.

    Its targets may be soft, or lack a class, which scikit-learn's may not.
    """
    from scipy import optimize

    scaled, multilabel = Ridge(features, train.groups, scales), train.multilabel
    x = scaled.standardised

    def fit(rows: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        inputs, targets = x[rows], train.targets[rows]
        prior = (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
        bias = np.log(prior / (1 - prior) if multilabel else prior)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(x.shape[1] + 1, -1).astype(np.float32)
            logits = (inputs @ weights[1:] + weights[0] + bias).astype(float)
            errors = (probabilities(logits, multilabel=multilabel) - targets).astype(np.float32)
            gradient = np.vstack([errors.sum(axis=0), inputs.T @ errors]) + penalty * weights
            value = len(targets) * log_loss(logits, targets, multilabel=multilabel)
            return value + penalty / 2 * flat @ flat, gradient.ravel().astype(float)

        start = np.zeros((x.shape[1] + 1) * len(bias))
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60})
        weights = found.x.reshape(x.shape[1] + 1, -1)
        return weights[1:], weights[0] + bias

    folds, tried = assign_folds(train.targets, train.verified, scaled.groups, INNER_FOLDS), {}
    for choice in [penalty] if penalty else LOGISTIC_PENALTIES:
        tried[choice] = np.empty(train.targets.shape)
        for fold in set(folds):
            weights, bias = fit(folds != fold, choice)
            tried[choice][folds == fold] = x[folds == fold] @ weights + bias
    best = min(tried, key=lambda k: log_loss(tried[k], train.targets, multilabel=multilabel))
    return Head(scaled.linear(*fit(folds > 0, best)), tried[best], f"logistic, penalty {best:g}")
