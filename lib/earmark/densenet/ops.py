"""Convolution and batch normalisation, arranged for speed. The values are the ordinary ones.

CPU kernels work on 16 channels at a time, and crawl on the waveform network's 2, 4 and 8. There,
neighbouring samples are folded into the channel axis, which costs only a reshape.
"""

import numpy as np
import tensorflow as tf

from earmark.densenet.backend import on_gpu

LANES = 16
EPSILON = 1e-3


def _fold(x: tf.Tensor, channels: int) -> int:
    """How many columns of `x` to treat as one."""
    fold = LANES // channels if LANES % channels == 0 else 1
    return fold if x.shape[2] and x.shape[2] % fold == 0 and not on_gpu() else 1


def _regroup(x: tf.Tensor, width: int, channels: int) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[1] or tf.shape(x)[1], width, channels])


def convolve(
    x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None, *, turned: bool = False
) -> tf.Tensor:
    """A `same` convolution of (batch, height, width, channels), in the dtype of `x`.

    If `x` is `turned`, its height runs along the kernel's width, and its width along the height.
    """
    for axis, size in enumerate(x.shape[2:0:-1] if turned else x.shape[1:3]):
        if size == 1 and kernel.shape[axis] == 3:  # the outer taps would only ever meet padding
            kernel = tf.split(kernel, 3, axis=axis)[1]
    if turned:
        kernel = tf.transpose(tf.cast(kernel, x.dtype), (1, 0, 2, 3))
    height, width, inputs, outputs = kernel.shape
    fold = _fold(x, max(inputs, outputs))
    if fold > 1:
        group, tap, source, target = np.indices((width, width, fold, fold))
        reaches = (group - width // 2) * fold + source == target + tap - width // 2
        wide = tf.einsum("gkst,hkio->hgsito", tf.constant(reaches * 1.0, kernel.dtype), kernel)
        wide = tf.reshape(wide, (height, width, fold * inputs, fold * outputs))
        folded = _regroup(x, x.shape[2] // fold, fold * inputs)
        y = convolve(folded, wide, None if bias is None else tf.tile(bias, [fold]))
        return _regroup(y, x.shape[2], outputs)
    y = tf.nn.conv2d(x, tf.cast(kernel, x.dtype), 1, "SAME")
    return y if bias is None else tf.nn.bias_add(y, tf.cast(bias, x.dtype))


def gated(x: tf.Tensor, bias: tf.Tensor, gate: tf.Tensor | None) -> tf.Tensor:
    """`(x + bias) * gate`, with a bias for each channel and a gate for each clip and channel."""
    fold = _fold(x, x.shape[-1])
    y = _regroup(x, x.shape[2] // fold, LANES) if fold > 1 else x
    y = tf.nn.bias_add(y, tf.cast(tf.tile(bias, [fold]), x.dtype))
    if gate is not None:
        y *= tf.cast(tf.tile(gate, [1, fold]), x.dtype)[:, None, None]
    return _regroup(y, x.shape[2], x.shape[-1]) if fold > 1 else y


@tf.custom_gradient
def spatial_mean(x: tf.Tensor) -> tuple[tf.Tensor, object]:
    """(batch, height, width, channels) to float32 (batch, channels)."""

    def gradient(dy: tf.Tensor) -> tf.Tensor:
        """Divided while it is small. TensorFlow's own spreads it over the map first."""
        batch, height, width, channels = x.shape
        row = tf.tile(tf.cast(dy / (height * width), x.dtype), [1, width])
        return tf.reshape(tf.tile(row, [1, height]), (batch, height, width, channels))

    return tf.cast(tf.reduce_mean(x, axis=(1, 2)), tf.float32), gradient


def affine(x: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    """`x * scale + shift` for each channel, in one pass."""
    channels = x.shape[-1]
    if channels < LANES:
        return x * scale + shift
    fixed = (tf.zeros(channels), tf.fill([channels], 1 - EPSILON))
    return tf.compat.v1.nn.fused_batch_norm(x, scale, shift, *fixed, EPSILON, is_training=False)[0]


def normalise_by_batch(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Training-time batch normalisation over the last axis: the result, mean and variance."""
    channels = x.shape[-1]
    fold = _fold(x, channels)
    if fold > 1:
        return _normalise_folded(x, gamma, beta, fold)
    y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=EPSILON)
    count = tf.cast(tf.size(x) // channels, tf.float32)
    return y, mean, unbiased * (count - 1) / count


def _normalise_folded(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, fold: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The fused kernels see each of `fold` phases as a channel; small vectors reconcile them."""
    channels = x.shape[-1]
    folded = _regroup(x, x.shape[2] // fold, LANES)
    count = tf.cast(tf.size(x) // channels, tf.float32)

    def spread(vector: tf.Tensor) -> tf.Tensor:
        return tf.tile(vector, [fold])

    def gather(vector: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.reshape(vector, (fold, channels)), axis=0)

    def line(values: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
        return affine(values, spread(scale), spread(shift))

    plain = {"scale": tf.ones(LANES), "epsilon": EPSILON}
    _, means, variances, *reserved = tf.raw_ops.FusedBatchNormV3(
        x=tf.stop_gradient(folded), offset=tf.zeros(LANES), mean=[], variance=[], **plain
    )
    variances *= 1 - fold / count
    mean = gather(means) / fold
    variance = gather(variances + tf.square(means - spread(mean))) / fold
    inverse = tf.math.rsqrt(variance + EPSILON)

    @tf.custom_gradient
    def apply(values: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, ...]:
            spaces = {f"reserve_space_{i + 1}": space for i, space in enumerate(reserved)}
            _, by_phase, sums, _, _ = tf.raw_ops.FusedBatchNormGradV3(
                y_backprop=dy, x=values, **plain, **spaces
            )
            centred = by_phase * tf.sqrt(variances + EPSILON) + sums * (means - spread(mean))
            d_scale, d_shift = gather(centred) * inverse, gather(sums)
            gain = scale * inverse
            slope = -gain * inverse * d_scale / count
            through_statistics = line(values, slope, -gain * d_shift / count - slope * mean)
            return line(dy, gain, tf.zeros(channels)) + through_statistics, d_scale, d_shift

        return line(values, scale * inverse, shift - scale * inverse * mean), gradient

    y = apply(folded, tf.convert_to_tensor(gamma), tf.convert_to_tensor(beta))
    return _regroup(y, x.shape[2], channels), mean, variance
