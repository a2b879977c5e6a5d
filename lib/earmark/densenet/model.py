"""The single-block DenseNet, from a waveform to class probabilities."""

import json
from collections.abc import Sequence
from typing import Any

import kapre
import keras
import pandas as pd
import tensorflow as tf

from earmark.data.mel import Mel
from earmark.densenet.backend import on_gpu
from earmark.densenet.layers import BatchNorm, DenseModule, Heads, Stem
from earmark.densenet.ops import spatial_mean


@keras.saving.register_keras_serializable(package="earmark")
class DenseNet(keras.Model):
    """Takes (clips, samples) of any length. `frontend` is "logmel" or "waveform"."""

    def __init__(
        self,
        frontend: str,
        *,
        classes: int,
        widths: Sequence[int],
        stem_filters: int,
        sample_rate: int,
        heads: int = 8,
        squeeze_excite: bool = True,
        multilabel: bool = False,
        n_fft: int = 1024,
        hop: int = 128,
        bands: int = 64,
        noise_floor: float = 0.0,
        contrast_stem: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(**keywords)
        self._design = json.dumps(
            {"frontend": frontend, "classes": classes, "multilabel": multilabel}
            | {"widths": list(widths), "stem_filters": stem_filters, "heads": heads}
            | {"squeeze_excite": squeeze_excite, "sample_rate": sample_rate}
            | {"n_fft": n_fft, "hop": hop, "bands": bands}
            | {"noise_floor": noise_floor, "contrast_stem": contrast_stem}
        )
        self.multilabel, self.sample_rate, self.noise_floor = multilabel, sample_rate, noise_floor
        self.mel = Mel(sample_rate, n_fft, hop, bands) if frontend == "logmel" else None
        self.wave_norm = BatchNorm(1)
        if self.mel:
            self.melspectrogram = kapre.composed.get_melspectrogram_layer(
                n_fft=n_fft, hop_length=hop, n_mels=bands, sample_rate=sample_rate, pad_end=True
            )
            self.melspectrogram.build((None, None, 1))
            self.decibels = kapre.MagnitudeToDecibel()
            self.band_norm = BatchNorm(bands)
        height = 3 if self.mel else 1
        self.stem = Stem(stem_filters, height, contrast=contrast_stem)
        inputs = [1 + stem_filters + sum(widths[:index]) for index in range(len(widths) + 1)]
        self.dense_modules = [
            DenseModule(channels, width, height, excite=squeeze_excite)
            for channels, width in zip(inputs, widths, strict=False)
        ]
        self.last_norm = BatchNorm(inputs[-1])
        self.heads = Heads(inputs[-1], classes, heads, multilabel=multilabel)
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return json.loads(self._design)

    def call(self, waves: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.heads.call(self.embed(self.front(waves, training), training))

    def front(self, waves: tf.Tensor, training: bool = False, quick: bool = False) -> tf.Tensor:
        """Mel magnitudes (clips, frames, bands), or the normalised waveform (clips, samples).

        `quick` swaps kapre's transform for `Mel`, which gives the same values sooner on a CPU.
        The gradient stops at the magnitudes: all that it could reach is a scale, which the
        per-band normalisation removes, and an offset, which only adds a constant at 0 Hz.
        """
        waves = self.wave_norm.call(waves[:, None, :, None], training)[:, 0, :, 0]
        if not self.mel:
            return waves
        waves = tf.stop_gradient(waves)
        if not quick or on_gpu():
            return self.melspectrogram(waves[:, :, None])[..., 0]
        spectra = tf.numpy_function(self.mel.of_batch, [waves], tf.float32, stateful=False)
        frames = waves.shape[1] and self.mel.frames(waves.shape[1])
        return tf.ensure_shape(spectra, (waves.shape[0], frames, self.mel.bands))

    def embed(self, front: tf.Tensor, training: bool = False, dtype: str = "float32") -> tf.Tensor:
        """The front end's output to one vector per clip, convolving in `dtype`."""
        if self.mel:
            levels = self.decibels.call(front + self.noise_floor)
            x = self.band_norm.call(levels[:, None], training)[:, 0, :, :, None]
        else:
            x = front[:, None, :, None]
        # CPU kernels work along rows, and crawl on short ones: lay the longer axis that way.
        turned = self.mel is not None and (x.shape[1] is None or x.shape[1] > self.mel.bands)
        x = self.stem.call(tf.cast(tf.transpose(x, (0, 2, 1, 3)) if turned else x, dtype), turned)
        for module in self.dense_modules:
            x = module.call(x, training, turned)
        return spatial_mean(tf.nn.relu(self.last_norm.call(x, training)))


def densenet(frontend: str, *, seed: int, **settings: Any) -> DenseNet:
    """A new network whose first weights follow from `seed`."""
    keras.utils.set_random_seed(seed)
    return DenseNet(frontend, **settings)


def parameter_count(layer: keras.Layer) -> int:
    return sum(int(tf.size(weight)) for weight in layer.trainable_weights)


def shapes(model: DenseNet, samples: int) -> pd.DataFrame:
    """Each part's output for a crop of `samples`, and its trainable parameters."""
    size = (model.mel.frames(samples), model.mel.bands) if model.mel else (1, samples)
    channels = 1 + model.stem.bias.shape[0]
    rows = {"stem": (*size, channels, parameter_count(model.stem))}
    for number, module in enumerate(model.dense_modules, 1):
        size = (-(-size[0] // module.pool[0]), -(-size[1] // module.pool[1]))
        channels += module.bias.shape[0]
        rows[f"module {number}"] = (*size, channels, parameter_count(module))
    rows["heads"] = (1, 1, model.heads.biases.shape[1], parameter_count(model.heads))
    axes = ["frames", "bands"] if model.mel else ["rows", "samples"]
    return pd.DataFrame.from_dict(rows, "index", columns=[*axes, "channels", "parameters"])
