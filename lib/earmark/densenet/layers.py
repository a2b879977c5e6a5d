"""The network's modules. Each computes in the dtype of its input, from float32 weights."""

from typing import Any

import keras
import tensorflow as tf

from earmark.densenet.ops import EPSILON, affine, convolve, gated, normalise_by_batch, spatial_mean

MOMENTUM = 0.9


class Module(keras.layers.Layer):
    """A layer whose sizes are known at once, so that it is built without being traced."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(autocast=False, **keywords)
        self.built = True

    def kernel(self, *shape: int) -> tuple[keras.Variable, keras.Variable]:
        """A kernel and its bias, initialised as Keras's own layers do."""
        kernel = self.add_weight(shape=shape, initializer="glorot_uniform")
        return kernel, self.add_weight(shape=shape[-1:], initializer="zeros")


class BatchNorm(Module):
    """Keras's BatchNormalization on TensorFlow's fused kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gamma = self.add_weight(shape=(channels,), initializer="ones")
        self.beta = self.add_weight(shape=(channels,), initializer="zeros")
        self.mean = self.add_weight(shape=(channels,), initializer="zeros", trainable=False)
        self.variance = self.add_weight(shape=(channels,), initializer="ones", trainable=False)

    def line(self, bias: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The scale and shift that normalise `x + bias` once training is over."""
        scale = self.gamma * tf.math.rsqrt(self.variance + EPSILON)
        return scale, self.beta + (bias - self.mean) * scale

    def call(self, x: tf.Tensor, training: bool = False, bias: Any = 0.0) -> tf.Tensor:
        """Normalise `x + bias`. The bias only moves the mean, so it is never added to `x`."""
        if not training:
            return affine(x, *self.line(bias))
        y, mean, variance = normalise_by_batch(x, self.gamma.value, self.beta.value)
        self.mean.value.assign_sub((1 - MOMENTUM) * (self.mean.value - mean - bias))
        self.variance.value.assign_sub((1 - MOMENTUM) * (self.variance.value - variance))
        return y


class Stem(Module):
    """A convolution concatenated with its input, as one convolution whose first filter copies.

    With `contrast`, each other filter sums to zero. The level, which would swamp them all, then
    reaches the network through the copy alone.
    """

    def __init__(self, filters: int, height: int, *, contrast: bool) -> None:
        super().__init__()
        self.contrast = contrast
        self.filters, self.bias = self.kernel(height, 3, 1, filters)

    def call(self, x: tf.Tensor, turned: bool = False) -> tf.Tensor:
        height = self.filters.shape[0]
        copy = tf.reshape(tf.one_hot(height * 3 // 2, height * 3), (height, 3, 1, 1))
        filters = self.filters.value
        if self.contrast:
            filters = filters - tf.reduce_mean(filters, axis=(0, 1), keepdims=True)
        kernel = tf.concat([copy, filters], axis=-1)
        return convolve(x, kernel, tf.pad(self.bias, [[1, 0]]), turned=turned)


class DenseModule(Module):
    """BN, ReLU, 1x1 conv, BN, ReLU, 3x3 conv, squeeze-and-excitation, concatenation, max-pool.

    The pool is applied first to each part. The bias and the positive gate don't change which value
    is largest, so the result is the same, on a quarter of the values.
    """

    def __init__(self, inputs: int, width: int, height: int, *, excite: bool) -> None:
        super().__init__()
        self.pool = (2 if height > 1 else 1, 2)
        self.first_norm = BatchNorm(inputs)
        self.reduce, self.reduce_bias = self.kernel(1, 1, inputs, width)
        self.second_norm = BatchNorm(width)
        self.filters, self.bias = self.kernel(height, 3, width, width)
        half = max(width // 2, 1)
        self.gate = [*self.kernel(width, half), *self.kernel(half, width)] if excite else []

    def call(self, x: tf.Tensor, training: bool = False, turned: bool = False) -> tf.Tensor:
        y = tf.nn.relu(self.first_norm.call(x, training))
        if training:
            y = self.second_norm.call(convolve(y, self.reduce.value), True, self.reduce_bias.value)
        else:
            scale, shift = self.second_norm.line(self.reduce_bias.value)
            y = convolve(y, self.reduce.value * scale, shift)
        y = convolve(tf.nn.relu(y), self.filters.value, turned=turned)
        gate = None
        if self.gate:
            down, down_bias, up, up_bias = (weight.value for weight in self.gate)
            squeezed = spatial_mean(y) + self.bias.value
            gate = tf.sigmoid(tf.nn.relu(squeezed @ down + down_bias) @ up + up_bias)
        x, y = (tf.nn.max_pool2d(part, self.pool, self.pool, "SAME") for part in (x, y))
        return tf.concat([x, gated(y, self.bias.value, gate)], axis=-1)


class Heads(Module):
    """Several softmax layers (sigmoid, for several labels per clip), and the mean of them."""

    def __init__(self, inputs: int, classes: int, heads: int, *, multilabel: bool) -> None:
        super().__init__()
        self.multilabel = multilabel
        limit = (6 / (inputs + classes)) ** 0.5  # Glorot's, for each head alone
        uniform = keras.initializers.RandomUniform(-limit, limit)
        self.kernels = self.add_weight(shape=(inputs, heads, classes), initializer=uniform)
        self.biases = self.add_weight(shape=(heads, classes), initializer="zeros")

    def call(self, embedding: tf.Tensor) -> tf.Tensor:
        logits = tf.tensordot(embedding, self.kernels.value, 1) + self.biases.value
        each = tf.sigmoid(logits) if self.multilabel else tf.nn.softmax(logits)
        return tf.reduce_mean(each, axis=1)
