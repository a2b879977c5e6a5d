"""Jeong and Lim's network as one would write it from the report: stock Keras layers and kapre."""

import kapre
import keras
import numpy as np
from keras import layers

FULL_SIZE = {
    "logmel": {"stem_filters": 15, "widths": [16, 32, 64, 128, 256, 512, 512, 512]},
    "waveform": {"stem_filters": 1, "widths": [2, 4, 8, 16, 32, 64, 128, 256] + [512] * 7},
}


def literal(frontend, *, classes, widths, stem_filters, sample_rate=32000, heads=8, samples=None):
    """The model, and its layers that have weights, in the order that they were made."""
    made = []

    def use(layer, x):
        made.append(layer)
        return layer(x)

    def norm(x, axis=-1):
        return use(layers.BatchNormalization(axis=axis), x)

    waves = keras.Input((samples, 1))
    x = norm(waves)
    if frontend == "logmel":
        x = kapre.composed.get_melspectrogram_layer(
            n_fft=1024,
            hop_length=128,
            n_mels=64,
            sample_rate=sample_rate,
            pad_end=True,
            return_decibel=True,
        )(x)
        x, size, pool = norm(x, axis=2), (3, 3), (2, 2)
    else:
        x, size, pool = keras.ops.expand_dims(x, 1), (1, 3), (1, 2)
    x = layers.Concatenate()([x, use(layers.Conv2D(stem_filters, size, padding="same"), x)])
    for k in widths:
        y = use(layers.Conv2D(k, 1), layers.ReLU()(norm(x)))
        y = use(layers.Conv2D(k, size, padding="same"), layers.ReLU()(norm(y)))
        gate = use(
            layers.Dense(k // 2, activation="relu"), layers.GlobalAveragePooling2D(keepdims=True)(y)
        )
        y = layers.Multiply()([y, use(layers.Dense(k, activation="sigmoid"), gate)])
        x = layers.MaxPooling2D(pool, padding="same")(layers.Concatenate()([x, y]))
    x = layers.GlobalAveragePooling2D()(layers.ReLU()(norm(x)))
    outputs = [use(layers.Dense(classes, activation="softmax"), x) for _ in range(heads)]
    return keras.Model(waves, layers.Average()(outputs)), made


def pairs(ours, made):
    """Each of our variables with the literal ones that it stands for (several, for the heads)."""
    own = [
        *ours.wave_norm.weights,
        *(ours.band_norm.weights if ours.mel else []),
        *ours.stem.weights,
    ]
    for m in ours.dense_modules:
        own += [
            *m.first_norm.weights,
            m.reduce,
            m.reduce_bias,
            *m.second_norm.weights,
            m.filters,
            m.bias,
            *m.gate,
        ]
    own += ours.last_norm.weights
    heads = ours.heads.biases.shape[0]
    theirs = [weight for layer in made[:-heads] for weight in layer.weights]
    result = [(a, [b]) for a, b in zip(own, theirs, strict=True)]
    result.append((ours.heads.kernels, [head.kernel for head in made[-heads:]]))
    return [*result, (ours.heads.biases, [head.bias for head in made[-heads:]])]


def joined(values):
    values = [np.asarray(value) for value in values]
    return values[0] if len(values) == 1 else np.stack(values, axis=-2)


def copy_weights(ours, made):
    for variable, theirs in pairs(ours, made):
        variable.assign(joined([weight.numpy() for weight in theirs]))
