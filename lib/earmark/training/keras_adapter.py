"""Training any Keras model, and making a graph of it. Import this before Keras itself."""

from earmark.training import tensorflow_start

tensorflow_start.start_tensorflow()

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any
from unittest import mock

import kapre
import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from earmark.data.mel import fourier_kernel
from earmark.errors import EarmarkError
from earmark.system import hardware
from earmark.training.batches import Batch
from earmark.training.loop import Arrays, loss_extras
from earmark.training.stages import chosen_outputs

if TYPE_CHECKING:
    import onnx


@contextmanager
def mixed_precision(precision: str) -> Iterator[None]:
    """Layers made here train in bfloat16. "auto" does so where the hardware has it natively."""
    cards = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    ampere = all(card.get("compute_capability", (0,))[0] >= 8 for card in cards)
    native = hardware.cpu_has_bf16() if hardware.device() == "CPU" else ampere
    reduced = native if precision == "auto" else precision == "bfloat16"
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if reduced else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _as_float32(values: Any) -> Any:
    if isinstance(values, tuple | list):
        return tuple(map(_as_float32, values))
    return tf.cast(values, tf.float32) if tf.is_tensor(values) else np.asarray(values, np.float32)


class KerasLearner:
    """Trains a model, or several that run one after another.

    `loss(targets, scores)` gives each example's loss, or their mean. If it has the parameters
    `verified` or `done`, it gets the batch's flags and the share of the training that is over.
    The schedule sets the optimiser's learning rate.
    """

    def __init__(
        self,
        model: keras.Model | Sequence[keras.Model],
        loss: Callable[..., Any],
        optimiser: keras.optimizers.Optimizer,
    ) -> None:
        self.parts = list(model) if isinstance(model, Sequence) else [model]
        self.loss, self.optimiser = loss, optimiser
        self.variables = [v for part in self.parts for v in part.variables]  # dropout's seeds too
        self.weights = [weight for part in self.parts for weight in part.trainable_weights]
        if not self.weights:
            raise EarmarkError("The model has no weights yet. Build it, or start it with an Input.")
        if not optimiser.built:
            optimiser.build(self.weights)
        self._step = tf.function(self._update, autograph=False)

    def step(self, batch: Batch, rate: float, done: float) -> tuple[float, np.ndarray]:
        inputs, targets = _as_float32(batch.inputs), _as_float32(batch.targets)
        losses = self._step(inputs, targets, batch.verified, np.array([rate, done], "f")).numpy()
        return float(losses.mean()), np.resize(losses != 0, len(batch.inputs))

    def _update(self, inputs: Any, targets: Any, verified: Any, place: Any) -> tf.Tensor:
        extras = loss_extras(self.loss, verified=verified, done=place[1])
        with tf.GradientTape() as tape:
            for part in self.parts:
                inputs = _as_float32(part(inputs, training=True))
            losses = self.loss(targets, inputs, **extras)
            total = tf.reduce_mean(losses) + sum(
                extra for part in self.parts for extra in part.losses
            )
        weights = self.weights
        gradients = tape.gradient(total, [w.value for w in weights], unconnected_gradients="zero")
        self.optimiser.learning_rate = place[0]
        self.optimiser.apply(gradients, weights)
        return tf.reduce_mean(losses, list(range(1, losses.shape.rank)))

    def state(self) -> tuple[Arrays, Arrays]:
        return [v.numpy() for v in self.variables], [v.numpy() for v in self.optimiser.variables]

    def restore(self, weights: Arrays, optimiser: Arrays | None = None) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value)
        for variable, value in zip(self.optimiser.variables, optimiser or [], strict=False):
            variable.assign(value)

    def reset_optimiser(self) -> None:
        if "earmark_start" in vars(self.optimiser):
            self.restore(self.state()[0], vars(self.optimiser)["earmark_start"])
        else:
            vars(self.optimiser)["earmark_start"] = self.state()[1]


class KerasStage:
    """A Keras model as a stage of a `Model`. It predicts in float32, however it trained."""

    def __init__(self, model: keras.Model, framewise: bool = False) -> None:
        self.model, self.variables, self.framewise = model, model.trainable_weights, framewise
        self._traced = cache(self._trace)

    def _run(self, x: tf.Tensor) -> tf.Tensor:
        return chosen_outputs(self.model(x, training=False), framewise=self.framewise)[0]

    def _trace(self, shape: tuple[int | None, ...]) -> Any:
        with _in_float32(self.model):
            run = tf.function(self._run, autograph=False)
            return run.get_concrete_function(tf.TensorSpec(shape, tf.float32))

    def _shape(self, example: np.ndarray) -> tuple[int | None, ...]:
        """What the model says that it takes, or else the example's shape."""
        stated = getattr(self.model, "input_shape", None) or example.shape
        return (None, *(stated if len(stated) == example.ndim else example.shape)[1:])

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        # oneDNN's convolution is about a hundred times slower on a batch of one than of two.
        batch = np.repeat(inputs, 2, axis=0) if len(inputs) == 1 else inputs
        run = self._traced(self._shape(batch))
        return run(tf.constant(batch, tf.float32)).numpy()[: len(inputs)]

    def to_onnx(self, examples: list[np.ndarray], opset: int) -> onnx.ModelProto:
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        sizes = zip(*(example.shape for example in examples), strict=True)
        shape = [size[0] if len(set(size)) == 1 else None for size in sizes]
        run = tf.function(self._run, autograph=False)
        with (
            _in_float32(self.model),
            mock.patch.object(kapre.STFT, "call", _stft_by_convolution),
            mock.patch.object(kapre.Magnitude, "call", _magnitude_of_parts),
            tensorflow_start.muted_native_logs(),
        ):
            traced = run.get_concrete_function(tf.TensorSpec(shape, tf.float32))
            fixed = convert_variables_to_constants_v2(traced)  # captured tensors too
            ends = [[tensor.name for tensor in part] for part in (fixed.inputs, fixed.outputs)]
            graph = fixed.graph.as_graph_def(add_shapes=True)
            return tf2onnx.convert.from_graph_def(graph, "stage", *ends, opset=opset)[0]

    def save_weights(self, folder: Any) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.model.save_weights(folder / "model.weights.h5")


@contextmanager
def _in_float32(model: keras.Model) -> Iterator[None]:
    policies = [(layer, layer.dtype_policy) for layer in model._flatten_layers()]
    for layer, _ in policies:
        layer.dtype_policy = "float32"
    try:
        yield
    finally:
        for layer, policy in policies:
            layer.dtype_policy = policy


def _stft_by_convolution(layer: Any, waves: tf.Tensor) -> tf.Tensor:
    """kapre's STFT without complex numbers, which don't convert: the last axis holds both parts."""
    if layer.input_data_format == "channels_first":
        waves = tf.transpose(waves, (0, 2, 1))
    with tf.init_scope():
        kernel = fourier_kernel(layer.window_fn(layer.win_length).numpy(), layer.n_fft).T[:, None]
    margins = [
        (layer.n_fft - layer.hop_length) * layer.pad_begin,
        (layer.win_length - 1) * layer.pad_end,
    ]
    waves = tf.pad(waves, [[0, 0], margins, [0, 0]])
    channels = [
        tf.nn.conv1d(x[..., None], kernel, layer.hop_length, "VALID")
        for x in tf.unstack(waves, axis=2)
    ]
    axis = 3 if layer.output_data_format == "channels_last" else 1
    return tf.stack(tf.split(tf.stack(channels, axis), 2, 2 if axis == 3 else 3), -1)


def _magnitude_of_parts(layer: Any, parts: tf.Tensor) -> tf.Tensor:
    real, imaginary = tf.unstack(parts, axis=-1)
    return tf.sqrt(real * real + imaginary * imaginary)
