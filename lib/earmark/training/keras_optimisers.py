"""Keras optimisers that are faster on a CPU, or that Keras lacks."""

from typing import Any

import keras
import tensorflow as tf

QUINTIC = (3.4445, -4.775, 2.0315)  # Keller Jordan's, for Muon
MUON_SIZE = 0.4  # the root mean square of a step, in learning rates


class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam with one TensorFlow kernel for each weight, which is faster on a CPU.

    Args:
        weight_decay: decoupled, as in AdamW. Biases and normalisation weights don't decay.
        settings: those of `keras.optimizers.Adam`, such as `beta_1`.

    Example:
        learner = em.KerasLearner(network, loss, em.FusedAdam(weight_decay=0.01))
    """

    def __init__(self, weight_decay: float = 0.0, **settings: Any) -> None:
        super().__init__(**settings)
        self.decay = weight_decay

    def _backend_update_step(self, gradients: Any, weights: Any, learning_rate: Any) -> None:
        rate, steps = tf.cast(learning_rate, tf.float32), tf.cast(self.iterations + 1, tf.float32)
        constants = {"beta1": tf.constant(self.beta_1), "beta2": tf.constant(self.beta_2)}
        constants |= {f"{name}_power": beta**steps for name, beta in constants.items()}
        constants |= {"lr": rate, "epsilon": tf.constant(self.epsilon)}
        shrink = 1 - rate * self.decay
        for gradient, weight in zip(gradients, weights, strict=True):
            at, value = self._get_variable_index(weight), weight.value
            if self.decay and value.shape.rank > 1:
                value.assign(value * shrink, read_value=False)
            moments = self._momentums[at].value, self._velocities[at].value
            self.move(value, tf.convert_to_tensor(gradient), *moments, constants)

    def move(self, weight: Any, gradient: Any, m: Any, v: Any, constants: dict[str, Any]) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle, m=m.handle, v=v.handle, grad=gradient, **constants
        )


class KerasMuon(FusedAdam):
    """The Muon optimiser for 2-D convolutions, which Keras's own Muon leaves to Adam.

    A kernel moves along its orthogonalised Nesterov momentum, so it learns as fast in its weak
    directions as in its strong ones. Kernels with one input channel, and all other weights, get
    Adam. The arguments are those of `FusedAdam`.

    Example:
        learner = em.KerasLearner(network, loss, em.KerasMuon(weight_decay=0.2))
    """

    def move(self, weight: Any, gradient: Any, m: Any, v: Any, constants: dict[str, Any]) -> None:
        if weight.shape.rank != 4 or weight.shape[2] == 1:
            super().move(weight, gradient, m, v, constants)
            return
        ahead = gradient + self.beta_1 * m.assign(self.beta_1 * m + gradient)
        step = orthogonalised(tf.reshape(ahead, (-1, weight.shape[3])))
        size = constants["lr"] * (MUON_SIZE * max(step.shape) ** 0.5)
        weight.assign_sub(size * tf.reshape(step, weight.shape), read_value=False)


def orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """`matrix` with all but its faintest singular values moved near 1, by Newton-Schulz steps."""
    x = tf.math.l2_normalize(matrix, epsilon=1e-14)
    linear, cubic, quintic = QUINTIC
    identity = tf.eye(x.shape[1])
    for _ in range(4):
        gram = tf.matmul(x, x, transpose_a=True)
        x @= linear * identity + cubic * gram + quintic * (gram @ gram)
    return x
