"""Cross-entropy, and Jeong and Lim's batch-wise loss mask (their equations 4 to 7)."""

import tensorflow as tf

FLOOR = 1e-7


def cross_entropy(targets: tf.Tensor, scores: tf.Tensor, *, multilabel: bool) -> tf.Tensor:
    """Each example's loss. With several labels per clip, each class is its own yes-or-no."""
    terms = targets * tf.math.log(scores + FLOOR)
    if multilabel:
        terms += (1 - targets) * tf.math.log(1 - scores + FLOOR)
    return -tf.reduce_sum(terms, axis=1)


def mask(losses: tf.Tensor, verified: tf.Tensor, ratio: float) -> tf.Tensor:
    """True for examples to learn from: the verified, and those under `ratio` of the worst loss."""
    return tf.logical_or(verified, losses < ratio * tf.reduce_max(losses))
