"""One optimisation step of the DenseNet, as the training loop needs it."""

import numpy as np
import tensorflow as tf

from earmark.densenet.backend import training_dtype
from earmark.densenet.loss import cross_entropy, mask
from earmark.densenet.model import DenseNet
from earmark.densenet.optimiser import Optimiser
from earmark.training.batches import Batch
from earmark.training.loop import Arrays


class KerasLearner:
    """Trains under the masked cross-entropy, with the `optimiser` "adam" or "muon".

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
        optimiser: str = "adam",
        weight_decay: float = 0.0,
        precision: str = "auto",
    ) -> None:
        self.model = model
        self.mask_ratio, self.mask_warmup = mask_ratio, mask_warmup
        self.dtype = training_dtype(precision)
        self.optimiser = Optimiser(
            [weight.value for weight in model.trainable_weights],
            weight_decay=weight_decay,
            muon=optimiser == "muon",
            dtype=self.dtype,
        )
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
        self.optimiser.apply(tape.gradient(loss, self.optimiser.weights), rate)
        return tf.reduce_mean(losses), kept

    def state(self) -> tuple[Arrays, Arrays]:
        return self.model.get_weights(), [variable.numpy() for variable in self.optimiser.variables]

    def restore(self, weights: Arrays, optimiser: Arrays | None = None) -> None:
        self.model.set_weights(weights)
        for variable, value in zip(self.optimiser.variables, optimiser or [], strict=False):
            variable.assign(value)
