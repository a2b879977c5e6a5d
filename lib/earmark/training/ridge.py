"""Ridge regression with leave-one-group-out scores in closed form.

Those scores let a classifier calibrate itself, check labels and choose its trunks within the
training folds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from onnx import TensorProto, helper, numpy_helper

from earmark.backbones.onnx_file import floats
from earmark.inference.logits import log_loss, probabilities
from earmark.training import stages

MAX_EXACT_CLIPS = 4000  # with more, a third of the groups is left out at a time
INNER_FOLDS = 3
WIDE = 4096  # features; over so many, 16-bit weights halve a file and their errors average out


@dataclass(frozen=True)
class Linear:
    """A stage whose logits are `features @ weights + bias`."""

    weights: np.ndarray
    bias: np.ndarray
    variables = ()

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.bias

    def to_onnx(self, examples: list[np.ndarray], opset: int) -> Any:
        short = self.weights.astype(bfloat16)
        stored = short if (short == self.weights).all() else self.weights
        bias = numpy_helper.from_array(self.bias.astype(np.float32), "bias")
        values = [numpy_helper.from_array(stored, "stored"), bias]
        cast = helper.make_node("Cast", ["stored"], ["weights"], to=TensorProto.FLOAT)
        node = helper.make_node("Gemm", ["x", "weights", "bias"], ["y"])
        ends = [
            floats(name, "windows", size)
            for name, size in zip("xy", self.weights.shape, strict=True)
        ]
        return stages.graph_of([cast, node], ends[:1], ends[1:], values)


class Ridge:
    """Ridge regression on standardised features, for any number of penalties and targets.

    It keeps no copy of the features, so memory is theirs and a few squares of their width.
    The last columns are multiplied by `fixed_scales`, and not standardised.
    """

    def __init__(
        self, features: np.ndarray, groups: np.ndarray, fixed_scales: Sequence[float] = ()
    ) -> None:
        self.features, clips = features, len(features)
        groups = np.unique(groups, return_inverse=True)[1]
        self.groups = groups if groups.max() >= INNER_FOLDS - 1 else np.arange(clips)
        self.exact, self.scale = clips <= MAX_EXACT_CLIPS, np.ones(1, "f")
        self.centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        spread = np.sqrt(sum(np.square(x).sum(axis=0) for _, x in self._blocks()) / clips)
        if len(spread := spread[: len(spread) - len(fixed_scales)]):
            scale = 1 / (spread + spread.mean() + 1e-6)  # nearly dead features stay small
            spread = scale / (np.sqrt(np.square(spread * scale).sum()) + 1e-6)
        self.scale = np.append(spread, fixed_scales).astype(np.float32)
        self._factored: tuple[float, Any] = (0.0, None)

    def _blocks(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Standardised features, a few thousand rows at a time."""
        rows = np.arange(len(self.features)) if rows is None else rows
        for part in np.array_split(rows, (len(rows) - 1) // MAX_EXACT_CLIPS + 1):
            yield part, (self.features[part] - self.centre) * self.scale

    @cached_property
    def standardised(self) -> np.ndarray:
        return np.vstack([x for _, x in self._blocks()])

    @cached_property
    def _parts(self) -> list[np.ndarray]:
        """The rows that are left out together."""
        groups = self.groups if self.exact else self.groups % INNER_FOLDS
        return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])

    @cached_property
    def _grams(self) -> list[np.ndarray]:
        """Of the clips, or with many clips, of the features within each part."""
        if self.exact:
            return [self.standardised @ self.standardised.T]
        return [np.asarray(sum(x.T @ x for _, x in self._blocks(rows))) for rows in self._parts]

    def _inverse(self, penalty: float) -> np.ndarray:
        if self._factored[0] != penalty:
            gram = self._grams[0].astype(float)
            self._factored = (penalty, np.linalg.inv(gram + penalty * np.eye(len(gram))))
        return self._factored[1]

    def _weights(self, targets: np.ndarray, penalty: float, parts: list[int]) -> np.ndarray:
        from scipy import linalg

        gram = np.asarray(sum(self._grams[at] for at in parts))
        gram[np.diag_indices_from(gram)] += penalty + 1e-6 * np.trace(gram)  # float32's own noise
        rows, mean = np.concatenate([self._parts[at] for at in parts]), targets.mean(axis=0)
        moments = sum(x.T @ (targets[own] - mean).astype("f") for own, x in self._blocks(rows))
        return linalg.cho_solve(linalg.cho_factor(gram.T, overwrite_a=True), moments)

    def leave_one_out(self, targets: np.ndarray, penalty: float) -> np.ndarray:
        """Each clip's scores from a fit without its group."""
        scores = np.empty(targets.shape)
        if not self.exact:
            for at, rows in enumerate(self._parts):
                weights = self._weights(
                    targets, penalty, [n for n in range(INNER_FOLDS) if n != at]
                )
                for own, x in self._blocks(rows):
                    scores[own] = x @ weights + targets.mean(axis=0)
            return scores
        to_residuals = penalty * self._inverse(penalty) - 1 / len(targets)
        residuals = to_residuals @ targets
        for size in set(map(len, self._parts)):
            rows = np.array([part for part in self._parts if len(part) == size])
            blocks = to_residuals[rows[:, :, None], rows[:, None]] + 1e-9 * np.eye(size)
            scores[rows] = targets[rows] - np.linalg.solve(blocks, residuals[rows])
        return scores

    def linear(self, weights: np.ndarray, bias: np.ndarray) -> Linear:
        """From weights on the standardised features, the same map on the given ones."""
        weights = weights * np.reshape(self.scale, (-1, 1))
        if len(weights) > WIDE:
            weights = weights.astype(bfloat16).astype(float)
        return Linear(weights.astype(np.float32), (bias - self.centre @ weights).astype(np.float32))

    def fit(
        self, targets: np.ndarray, penalty: float, line: tuple[float, float] = (1, 0)
    ) -> Linear:
        """The regression, with its scores times `line[0]`, plus `line[1]`."""
        mean = targets.mean(axis=0)
        if self.exact:
            weights = self.standardised.T @ (self._inverse(penalty) @ (targets - mean)).astype("f")
        else:
            weights = self._weights(targets, penalty, list(range(INNER_FOLDS)))
        return self.linear(line[0] * weights, line[0] * mean + line[1])


def calibration(
    scores: np.ndarray, targets: np.ndarray, *, multilabel: bool
) -> tuple[float, float]:
    """The slope and shift that make the best logits of a regression's leave-one-out scores."""
    from scipy import optimize

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits = line[0] * scores + line[1]
        errors = (probabilities(logits, multilabel=multilabel) - targets) / len(targets)
        slopes = np.array([(errors * scores).sum(), errors.sum()])
        return log_loss(logits, targets, multilabel=multilabel), slopes

    slope, shift = optimize.minimize(loss, [5.0, 0.0], jac=True, bounds=[(1, 20), (-20, 20)]).x
    return float(slope), float(shift)
