"""Ridge regression with a Gaussian kernel, by Nyström's method."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx

from earmark.training.ridge import Linear, Ridge

GAMMA = 0.5  # standardised clips are a squared distance of 2 apart, on average
MOST_LANDMARKS = 1500  # with no more clips than this, the kernel is exact
GRAPH = """<ir_version: 10, opset_import: ["": {opset}]>
kernel_ridge (float[clips, width] x) => (float[clips, targets] y) {{
    centred = Sub(x, centre)
    z = Mul(centred, scale)
    points = Cast<to = 1>(landmarks)
    axis = Constant<value_ints = [1]>()
    own = ReduceSumSquare(z, axis)
    theirs = ReduceSumSquare<keepdims = 0>(points, axis)
    squares = Add(own, theirs)
    exponents = Gemm<alpha = {twice:e}, beta = {minus:e}, transB = 1>(z, points, squares)
    kernel = Exp(exponents)
    direct = Gemm(x, weights, bias)
    y = Gemm(kernel, dual, direct)
}}"""


@dataclass(frozen=True)
class KernelRidge:
    """A stage that gives `kernel(x) @ dual + x @ weights + bias`.

    The kernel compares standardised features with `landmarks`, which are training clips. Columns
    of metadata have a `scale` of 0, and count only through `weights`.
    """

    centre: np.ndarray
    scale: np.ndarray
    landmarks: np.ndarray
    dual: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    variables = ()

    @classmethod
    def around(cls, features: np.ndarray, groups: np.ndarray, metadata_width: int) -> Self:
        """An unfitted stage. Its outputs are features, on which a linear fit is the kernel's."""
        scaled = Ridge(features, groups, [0.0] * metadata_width)
        rows = np.random.default_rng(0).permutation(len(features))[:MOST_LANDMARKS]
        landmarks = ((features[rows] - scaled.centre) * scaled.scale).astype(np.float16)
        points = landmarks.astype(np.float32)
        values, vectors = np.linalg.eigh(_kernel(points, points).astype(float))
        dual = np.pad(vectors / np.sqrt(values.clip(1e-4)), ((0, 0), (0, metadata_width)))
        shape = (features.shape[1], dual.shape[1])
        weights = np.zeros(shape, np.float32)
        weights[shape[0] - metadata_width :, len(rows) :] = np.eye(metadata_width)
        return cls(scaled.centre, scaled.scale, landmarks, dual, weights, np.zeros(shape[1]))

    def then(self, linear: Linear) -> Self:
        """This stage and a linear one after it, as one."""
        dual, weights = self.dual @ linear.weights, self.weights @ linear.weights
        return replace(self, dual=dual, weights=weights, bias=linear(self.bias))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        kernel = _kernel((x - self.centre) * self.scale, self.landmarks.astype(np.float32))
        used = self.weights.any(axis=1)
        return (kernel @ self.dual + x[:, used] @ self.weights[used] + self.bias).astype(np.float32)

    def to_onnx(self, examples: list[np.ndarray], opset: int) -> onnx.ModelProto:
        model = onnx.parser.parse_model(GRAPH.format(opset=opset, twice=2 * GAMMA, minus=-GAMMA))
        for name, values in vars(self).items():
            stored = values if name == "landmarks" else values.astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(stored, name))
        return model


def _kernel(x: np.ndarray, points: np.ndarray) -> np.ndarray:
    squares = np.square(x).sum(axis=1)[:, None] + np.square(points).sum(axis=1)
    return np.exp(GAMMA * (2 * x @ points.T - squares))
