"""One optimisation step of the DenseNet, as the training loop needs it."""

import numpy as np
import tensorflow as tf

from earmark.densenet.backend import training_dtype
from earmark.densenet.loss import cross_entropy, mask
from earmark.densenet.model import DenseNet
from earmark.training.batches import Batch
from earmark.training.loop import Arrays

BETAS = (0.9, 0.999)


class AdamLearner:
    """Adam with Keras's constants on TensorFlow's fused kernel, under the masked cross-entropy.

    A batch holds waveforms, or mel magnitudes that skip the front end. `mask_ratio` None keeps
    every example; so does the first `mask_warmup` of training, when all losses are still alike,
    and so does a batch of which the mask would drop more than half.
    """

    def __init__(
        self,
        model: DenseNet,
        *,
        mask_ratio: float | None = None,
        mask_warmup: float = 0.0,
        weight_decay: float = 0.0,
        precision: str = "auto",
    ) -> None:
        self.model, self.weight_decay = model, weight_decay
        self.mask_ratio, self.mask_warmup = mask_ratio, mask_warmup
        self.dtype = training_dtype(precision)
        self.weights = [weight.value for weight in model.trainable_weights]
        self.moments = [[tf.Variable(tf.zeros_like(w)) for _ in BETAS] for w in self.weights]
        self.steps = tf.Variable(0.0)
        self.optimiser = [self.steps, *(moment for pair in self.moments for moment in pair)]
        self._step = tf.function(self._update, autograph=False)

    def step(self, batch: Batch, rate: float, done: float) -> tuple[float, np.ndarray]:
        trusted = batch.verified | (self.mask_ratio is None or done < self.mask_warmup)
        loss, kept = self._step(batch.inputs, batch.targets, trusted, np.array(rate, np.float32))
        return float(loss), kept.numpy()

    def _update(
        self, inputs: tf.Tensor, targets: tf.Tensor, trusted: tf.Tensor, rate: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        model = self.model
        with tf.GradientTape() as tape:
            front = inputs if inputs.shape.rank == 3 else model.front(inputs, True, quick=True)
            scores = model.heads.call(model.embed(front, True, self.dtype))
            losses = cross_entropy(targets, scores, multilabel=model.multilabel)
            kept = mask(losses, trusted, self.mask_ratio or 1.0)
            kept |= tf.reduce_mean(tf.cast(kept, tf.float32)) < 0.5  # those are no outliers
            loss = tf.reduce_mean(losses * tf.cast(kept, tf.float32))
        gradients = tape.gradient(loss, self.weights)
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
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=m.handle, v=v.handle, grad=gradient, **constants
            )
        return tf.reduce_mean(losses), kept

    def state(self) -> tuple[Arrays, Arrays]:
        return self.model.get_weights(), [variable.numpy() for variable in self.optimiser]

    def restore(self, weights: Arrays, optimiser: Arrays | None = None) -> None:
        self.model.set_weights(weights)
        for variable, value in zip(self.optimiser, optimiser or [], strict=False):
            variable.assign(value)
