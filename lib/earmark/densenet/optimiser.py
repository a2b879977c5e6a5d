"""Adam on TensorFlow's fused kernel, and Muon for the convolutions."""

from collections.abc import Sequence

import tensorflow as tf

BETAS = (0.9, 0.999)
QUINTIC = (3.4445, -4.775, 2.0315)  # Keller Jordan's, for Muon
MUON_SIZE = 0.4  # the root mean square of a step, in learning rates


def orthogonalised(matrix: tf.Tensor, dtype: str) -> tf.Tensor:
    """`matrix` with all but its faintest singular values moved near 1, by Newton-Schulz steps."""
    x = tf.cast(tf.math.l2_normalize(matrix, epsilon=1e-14), dtype)
    linear, cubic, quintic = QUINTIC
    identity = tf.eye(x.shape[1], dtype=dtype)
    for _ in range(4):
        gram = tf.matmul(x, x, transpose_a=True)
        x @= linear * identity + cubic * gram + quintic * (gram @ gram)
    return tf.cast(x, tf.float32)


class Optimiser:
    """Adam with Keras's constants, and decoupled weight decay on all but vectors.

    With `muon`, each convolution after the stem follows its orthogonalised Nesterov momentum, so
    that it learns as fast in its weak directions as in its strong ones. `dtype` is for that.
    """

    def __init__(
        self, weights: Sequence[tf.Variable], *, weight_decay: float, muon: bool, dtype: str
    ) -> None:
        self.weights, self.weight_decay, self.muon, self.dtype = weights, weight_decay, muon, dtype
        self.moments = [[tf.Variable(tf.zeros_like(w)) for _ in BETAS] for w in weights]
        self.steps = tf.Variable(0.0)
        self.variables = [self.steps, *(moment for pair in self.moments for moment in pair)]

    def apply(self, gradients: Sequence[tf.Tensor | None], rate: tf.Tensor) -> None:
        steps = self.steps.assign_add(1.0)
        constants = {"beta1": tf.constant(BETAS[0]), "beta2": tf.constant(BETAS[1])}
        constants |= {f"{name}_power": beta**steps for name, beta in constants.items()}
        constants |= {"lr": rate, "epsilon": tf.constant(1e-7)}
        shrink = 1 - rate * self.weight_decay
        for weight, (m, v), gradient in zip(self.weights, self.moments, gradients, strict=True):
            if gradient is None:
                continue
            if self.weight_decay and weight.shape.rank > 1:
                weight.assign(weight * shrink, read_value=False)
            if self.muon and weight.shape.rank == 4 and weight.shape[2] > 1:
                ahead = gradient + BETAS[0] * m.assign(BETAS[0] * m + gradient)
                step = orthogonalised(tf.reshape(ahead, (-1, weight.shape[3])), self.dtype)
                size = rate * (MUON_SIZE * max(step.shape) ** 0.5)
                weight.assign_sub(size * tf.reshape(step, weight.shape), read_value=False)
            else:
                tf.raw_ops.ResourceApplyAdam(
                    var=weight.handle, m=m.handle, v=v.handle, grad=gradient, **constants
                )
