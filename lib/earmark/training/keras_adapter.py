"""Training a Keras model, running it, and converting it to ONNX."""

from earmark.training import tensorflow_start

tensorflow_start.start_tensorflow()

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import kapre
import keras
import numpy as np
import onnx
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from earmark.data.mel import fourier_kernel
from earmark.errors import EarmarkError
from earmark.system import hardware
from earmark.system.files import digest
from earmark.training.batches import Batch
from earmark.training.loop import Arrays, loss_extras
from earmark.training.stages import chosen_outputs, common_shape


@contextmanager
def mixed_precision(precision: str) -> Iterator[None]:
    """A context in which new Keras layers compute in bfloat16, while their weights stay float32.

    Args:
        precision: "bfloat16", "float32", or "auto" for bfloat16 where the hardware has it.

    Example:
        with em.mixed_precision("auto"):
            x = keras.layers.Conv2D(32, 3)(x)
    """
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
    """A Keras model with its loss and optimiser, for `run.fit` to train.

    Args:
        model: A built model, or a list of models that run one after another.
        loss: `loss(targets, outputs)` returns the mean loss, or one for each example. `outputs` is
            a tuple if the model returns one. A loss with a parameter named `verified` gets the
            (batch,) flags of verified labels, and one named `done` gets the progress, 0 to 1.
        optimiser: The schedule sets its learning rate.

    Example:
        loss = keras.losses.CategoricalCrossentropy(from_logits=True)
        learner = em.KerasLearner(network, loss, keras.optimizers.Adam())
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
            total = tf.reduce_mean(losses) + sum(sum(part.losses) for part in self.parts)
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

    def seed(self, seed: int) -> None:
        keras.utils.set_random_seed(seed)


class KerasStage:
    """A Keras model as a stage of a `Model`. It predicts in float32, however it trained."""

    def __init__(self, model: keras.Model, framewise: bool = False) -> None:
        self.model, self.framewise = model, framewise
        self._traced = cache(self._trace)

    @property
    def variables(self) -> list[Any]:
        return self.model.trainable_weights

    def _trace(self, shape: tuple[int | None, ...]) -> Any:
        def run(x: tf.Tensor) -> tf.Tensor:
            return chosen_outputs(self.model(x, training=False), framewise=self.framewise)[0]

        with _for_inference(self.model):
            function = tf.function(run, autograph=False)
            return function.get_concrete_function(tf.TensorSpec(shape, tf.float32))

    def _function_for(self, example: np.ndarray) -> Any:
        """Traced for the shape that the model says it takes, or else for the example's."""
        stated = getattr(self.model, "input_shape", None) or example.shape
        return self._traced((None, *(stated if len(stated) == example.ndim else example.shape)[1:]))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        # oneDNN's convolution is about a hundred times slower on a batch of one than of two.
        batch = np.repeat(inputs, 2, axis=0) if len(inputs) == 1 else inputs
        return self._function_for(batch)(tf.constant(batch, tf.float32)).numpy()[: len(inputs)]

    def architecture(self, examples: list[np.ndarray]) -> str:
        """A fingerprint of the operations that the model runs, those inside loops included."""
        graph = self._function_for(examples[0]).graph.as_graph_def()
        bodies = [graph.node, *(function.node_def for function in graph.library.function)]
        operations = sorted(node.op for body in bodies for node in body)
        return digest(operations, common_shape(examples), tf.__version__)

    def to_onnx(self, examples: list[np.ndarray], opset: int) -> onnx.ModelProto:
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        with (
            mock.patch.object(kapre.STFT, "call", _stft_by_convolution),
            mock.patch.object(kapre.Magnitude, "call", _magnitude_of_parts),
            tensorflow_start.muted_native_logs(),
        ):
            traced = self._trace(tuple(common_shape(examples)))
            # tf2onnx converts a recurrent layer's loop only while it is still one operation.
            fixed = convert_variables_to_constants_v2(traced, lower_control_flow=False)
            ends = [[tensor.name for tensor in part] for part in (fixed.inputs, fixed.outputs)]
            graph = fixed.graph.as_graph_def(add_shapes=True)
            return tf2onnx.convert.from_graph_def(graph, "stage", *ends, opset=opset)[0]

    def save_weights(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.model.save_weights(folder / "model.weights.h5")


@contextmanager
def _for_inference(model: keras.Model) -> Iterator[None]:
    """Layers in float32, and recurrent ones without cuDNN or dropout masks, which don't convert."""
    with ExitStack() as undo:
        for layer in model._flatten_layers():
            changes: dict[str, Any] = {"dtype_policy": "float32"}
            if hasattr(layer, "use_cudnn"):
                changes["use_cudnn"] = False
            if hasattr(layer, "get_recurrent_dropout_mask"):
                changes |= {"dropout": 0.0, "recurrent_dropout": 0.0}
            for name, value in changes.items():
                undo.callback(setattr, layer, name, getattr(layer, name))
                setattr(layer, name, value)
        yield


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
