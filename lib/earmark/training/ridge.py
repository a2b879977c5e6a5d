"""A linear classifier on clip features, whose leave-one-out scores come in closed form.

Those scores let it calibrate itself and vet unverified labels on the training folds alone.
"""

from dataclasses import dataclass

import numpy as np

from earmark.runtime.odds import log_loss


@dataclass(frozen=True)
class Linear:
    """Logits are `features @ weights + bias`."""

    weights: np.ndarray
    bias: np.ndarray


class Ridge:
    """Ridge regression on standardised features, factored once for any number of targets."""

    def __init__(self, features: np.ndarray, penalty: float) -> None:
        from scipy import linalg  # not needed to predict, which should start quickly

        self.centre, spread = features.mean(axis=0), features.std(axis=0)
        scale = 1 / (spread + spread.mean() + 1e-6)  # nearly dead features stay small
        self.scale = scale / (np.sqrt(np.square(spread * scale).sum()) + 1e-6)
        self.x = (features - self.centre) * self.scale
        clips, width = self.x.shape
        gram = self.x @ self.x.T if clips <= width else self.x.T @ self.x
        gram[np.diag_indices_from(gram)] += penalty
        factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
        self.solver = (  # (width, clips): centred targets to weights
            linalg.cho_solve(factor, self.x).T
            if clips <= width
            else linalg.cho_solve(factor, self.x.T)
        )
        self.leverage = np.einsum("nd,dn->n", self.x, self.solver)[:, None] + 1 / clips

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """Each clip's scores from the regression on all other clips."""
        fitted = self.x @ (self.solver @ (targets - targets.mean(axis=0))) + targets.mean(axis=0)
        return targets - (targets - fitted) / np.maximum(1 - self.leverage, 1e-6)

    def classifier(self, targets: np.ndarray, *, multilabel: bool) -> Linear:
        """The regression, with its scores scaled into calibrated logits."""
        slope, shift = _calibration(self.left_out(targets), targets, multilabel)
        weights = self.solver @ (targets - targets.mean(axis=0)) * self.scale[:, None]
        bias = targets.mean(axis=0) - self.centre @ weights
        return Linear(
            (slope * weights).astype(np.float32), (slope * bias + shift).astype(np.float32)
        )


def _calibration(scores: np.ndarray, targets: np.ndarray, multilabel: bool) -> tuple[float, float]:
    from scipy import optimize

    def loss(line: np.ndarray) -> float:
        return log_loss(line[0] * scores.astype(float) + line[1], targets, multilabel=multilabel)

    slope, shift = optimize.minimize(loss, [5.0, 0.0], bounds=[(1, 20), (-20, 20)]).x
    return float(slope), float(shift)
