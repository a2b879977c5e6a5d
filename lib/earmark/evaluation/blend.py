"""Fitting the weights of a blend, which is a weighted sum of its members' logits."""

import numpy as np

from earmark.errors import EarmarkError
from earmark.evaluation import metrics
from earmark.inference.logits import log_loss, probabilities

PULL = 5.0  # toward equal shares, in units of summed log loss: it matters only on small sets
NUMBERS_PULL = 20.0  # with a hundred clips, the shares stay close to equal
HIGHEST_WEIGHT = 10


def fit_blend_weights(
    logits: np.ndarray,
    targets: np.ndarray,
    *,
    multilabel: bool = False,
    numeric: bool = False,
    metric: str = "",
    least_share: float = 0.0,
) -> np.ndarray:
    """Fit a weight for each member of a blend.

    The blend's logits are `np.tensordot(weights, logits, 1)`. Each member is first calibrated with
    a temperature, so the weights need not sum to 1. They then minimise the blend's log loss.

    Args:
        logits: (members, clips, classes), from models that were not trained on these clips. Log
            probabilities serve too, or log odds if `multilabel`.
        targets: (clips, classes), from 0 to 1.
        multilabel: Whether each class has its own sigmoid. Otherwise they share a softmax.
        numeric: Whether `logits` and `targets` are numbers. The weights then sum to 1 and minimise
            the squared error, and `metric` and `least_share` are not used.
        metric: A metric of `em.score`. The weights then move where it gains more than chance.
        least_share: If above 0, the weakest member is dropped and the others are fitted again,
            until each has this share of the total weight and the blend beats each member alone.

    Returns:
        (members,) weights, none of them negative. A single member gets 1.

    Example:
        weights = em.fit_blend_weights(np.log([oof_a, oof_b]), targets, multilabel=False)
    """
    logits, targets = np.asarray(logits, float), np.asarray(targets, float)
    if logits.ndim != 3 or logits.shape[1:] != targets.shape or not np.isfinite(logits).all():
        raise EarmarkError(
            "logits must be finite and have the shape (members, clips, classes), and targets "
            f"(clips, classes). They have the shapes {logits.shape} and {targets.shape}."
        )
    if len(logits) == 1:
        return np.ones(1)
    if numeric:
        return _fit_shares(logits - targets)
    scales = np.array([_fit(own[None], targets, multilabel, 1.0, 0.05)[0] for own in logits])
    weights = scales * _fit(logits * scales[:, None, None], targets, multilabel, PULL, 0.001)
    if metric:
        weights = _toward_metric(logits, targets, multilabel, metrics.metric_name(metric), weights)
    if not least_share:
        return weights
    rivals = [np.tensordot(weights, logits, 1), *(logits * scales[:, None, None])]
    is_best = np.argmin([log_loss(own, targets, multilabel=multilabel) for own in rivals]) == 0
    if is_best and weights.min() >= least_share * weights.sum():
        return weights
    others = np.delete(logits, weakest := weights.argmin(), axis=0)
    weights = fit_blend_weights(
        others, targets, multilabel=multilabel, metric=metric, least_share=least_share
    )
    return np.insert(weights, weakest, 0)


def _fit(
    logits: np.ndarray, targets: np.ndarray, multilabel: bool, pull: float, lowest: float
) -> np.ndarray:
    """The weights with the least log loss, pulled toward equal ones."""
    from scipy.optimize import minimize  # slow to import

    equal = np.full(len(logits), 1 / len(logits))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended = np.tensordot(weights, logits, 1)
        errors = probabilities(blended, multilabel=multilabel) - targets
        value = len(targets) * log_loss(blended, targets, multilabel=multilabel)
        slope = np.tensordot(logits, errors, 2) + 2 * pull * (weights - equal)
        return value + pull * np.square(weights - equal).sum(), slope

    return minimize(loss, equal, jac=True, bounds=[(lowest, HIGHEST_WEIGHT)] * len(logits)).x


def _fit_shares(errors: np.ndarray) -> np.ndarray:
    """The shares with the least Gaussian log loss, from (members, clips, targets) errors."""
    from scipy.optimize import minimize

    members, clips, _ = errors.shape
    products = np.einsum("mct,nct->tmn", errors, errors)
    products /= products.mean(axis=(1, 2), keepdims=True) + 1e-300

    def loss(shares: np.ndarray) -> float:
        squares = products @ shares @ shares + 1e-9
        return np.log(squares).mean() / 2 + NUMBERS_PULL / clips * np.square(shares).sum()

    whole = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    start = np.full(members, 1 / members)
    shares = minimize(loss, start, bounds=[(0, 1)] * members, constraints=whole, tol=1e-10).x
    return shares.round(9) / shares.round(9).sum()


def _toward_metric(
    logits: np.ndarray, targets: np.ndarray, multilabel: bool, metric: str, weights: np.ndarray
) -> np.ndarray:
    """Move one weight at a time, while the metric gains more than a clip or two explain.

    The log loss is smooth and wastes no data, so it gives the start. Its best is not every
    metric's: macro ROC-AUC, say, counts a rare class as much as a common one.
    """

    def merit(own: np.ndarray) -> float:
        scores = probabilities(np.tensordot(own, logits, 1), multilabel=multilabel)
        return metrics.signed_score(targets, scores, metric, multilabel=multilabel)

    is_smooth = metric in metrics.NEED_PROBABILITIES
    least_gain, best = (0.3 if is_smooth else 2.5) / len(targets), merit(weights)
    for member in range(len(weights)):
        for share in (0.02, 0.25, 0.5, 0.75):
            rest = np.where(np.arange(len(weights)) == member, 0, weights)
            tried = rest / rest.sum() * (1 - share) * weights.sum()
            tried[member] = share * weights.sum()
            if (value := merit(tried)) > best + least_gain:
                weights, best = tried, value
    return weights
