"""Notebooks 02's and 12's own cells, against the report and against independent answers."""

import sys

import librosa
import numpy as np
import pytest
from cells import run_cells
from helpers import tone, tones

import earmark as em
from earmark.errors import EarmarkError
from earmark.inference.cards import Card
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.waves import Wave
from earmark.pipeline.recipe import load_recipe
from earmark.training.batches import Batch
from earmark.training.keras_adapter import KerasLearner, KerasStage

# isort: split
import kapre
import keras
import tensorflow as tf
from keras import layers

from earmark.training.keras_optimisers import FusedAdam, KerasMuon, orthogonalised

WAVES = np.stack([tone(200 * n, 0.128, 32000, n) * n / 4 for n in (1, 2, 3, 4)]).astype("f")
TARGETS = np.eye(3, dtype="f")[[0, 1, 2, 0]]
BATCH = Batch(WAVES, TARGETS, np.zeros(4, bool), np.arange(4))


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("densenet")
    usual = {"data": str(tones(folder / "data")), "out": str(folder / "out"), "sample_rate": 32000}
    usual |= {"widths": [4], "precision": "float32"}

    def run(before="run.fit(", notebook="02", **parameters):
        own = {"validation_share": 0} if notebook == "02" else {}
        return run_cells(notebook, before, **usual | own | parameters)

    return run


def count(*parts):
    return sum(int(np.prod(w.shape)) for part in parts for w in part.trainable_weights)


@pytest.mark.parametrize(("frontend", "size"), [("logmel", 11_092_200), ("waveform", 16_521_187)])
def test_the_recipes_networks_have_the_published_size(cells, tmp_path, frontend, size):
    data = tones(tmp_path / "data", [f"c{n}" for n in range(41)], each=2, tests=0)
    own = cells(
        data=str(data),
        out=str(tmp_path / "out"),
        **load_recipe("jeong2018").members[frontend].settings,
    )
    assert count(own["front"], own["block"], own["head"]) == size


def test_the_front_end_matches_librosa(cells):
    samples = tone(900, 2, 32000).astype("f")
    mel = librosa.feature.melspectrogram(
        y=np.pad(samples, (0, 1024 - 128)),
        sr=32000,
        n_fft=1024,
        hop_length=128,
        n_mels=64,
        center=False,
        power=1,
    )
    ours = cells(hop=128)["front"](samples[None])[0].numpy()
    assert ours.shape == (500, 64) and ours == pytest.approx(mel.T, rel=2e-3, abs=1e-5)


def test_the_fast_notebook_caches_what_its_front_end_gives(cells):
    own = cells(notebook="12", vet_labels=False)
    whole = own["front"](own["train"].wave(0).normalised()[None])[0].numpy()
    np.testing.assert_allclose(own["spectrogram"](0).astype("f"), whole, rtol=0.01, atol=1e-6)


def test_a_module_is_the_reports_in_stock_layers(cells):
    """The report gates, concatenates and then pools, with Keras's own normalisation."""
    given, random = keras.Input((9, 10, 5)), np.random.default_rng(0)
    ours = keras.Model(given, cells()["dense_module"](given, 4, 3))
    y = layers.Conv2D(4, 1)(layers.ReLU()(layers.BatchNormalization(momentum=0.9)(given)))
    y = layers.Conv2D(4, 3, padding="same")(
        layers.ReLU()(layers.BatchNormalization(momentum=0.9)(y))
    )
    gate = layers.Dense(4, "sigmoid")(
        layers.Dense(2, "relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    )
    theirs = keras.Model(
        given, layers.MaxPooling2D(padding="same")(layers.Concatenate()([given, y * gate]))
    )
    weights = [
        random.uniform(0.2, 1, w.shape) * (-1) ** random.integers(w.ndim, size=w.shape)
        for w in ours.get_weights()
    ]
    x = random.normal(size=(16, 9, 10, 5)).astype("f")
    for model in (ours, theirs):
        model.set_weights(weights)
    for training in (True, False):
        assert ours(x, training=training).numpy() == pytest.approx(
            theirs(x, training=training).numpy(), abs=5e-3
        )


def test_heads_average_probabilities_not_logits(cells):
    head = cells(heads=2)["averaged_heads"](1)
    head.set_weights([np.log([[8, 1, 1, 1, 1, 2]]), np.zeros(6)])
    assert head(np.ones((1, 1))).numpy()[0] == pytest.approx([0.525, 0.175, 0.3])


class Loaded:
    """A generator whose draws are known."""

    def beta(self, a, b):
        assert a == b == 0.4
        return 0.25

    def integers(self, high):
        return 1

    def random(self):
        return 0.5


def test_mixup_is_equation_2_with_the_drawn_clip_dominant(cells):
    own = cells(sample_rate=16000, crop_samples=4800, crops="centre")
    x, y = own["example"](0, Loaded())
    j, k = (
        samples - samples.mean()
        for samples, _ in (librosa.load(p, sr=None) for p in own["train"].paths[:2])
    )
    assert x == pytest.approx(
        0.5 * (0.75 * j / np.abs(j).max() + 0.25 * k / np.abs(k).max()), abs=1e-4
    )
    assert y == pytest.approx(np.array([0.75, 0.25]) @ own["train"].targets[:2])


def test_the_loss_and_its_mask_by_hand(cells):
    loss = cells(mask_ratio=0.8, mask_warmup=0.2)["masked_loss"]

    def kept(losses, verified, done=0.5):
        scores = tf.exp(-tf.constant(losses))[:, None]
        return loss(
            tf.ones((len(losses), 1)), scores, tf.constant(verified) > 0, tf.constant(done)
        ).numpy()

    assert kept([5.0, 4.5, 4.01, 3.9, 4.5], [1, 0, 0, 0, 1]) == pytest.approx(
        [5, 0, 0, 3.9, 4.5], abs=1e-3
    )
    assert kept([5.0, 4.5, 1], [1, 0, 0], done=0.1).all()  # the warm-up
    assert kept([5.0, 4.5, 4.4], [1, 0, 0]).all()  # it would drop most of the batch


def test_the_fused_optimiser_is_keras_adam(cells):
    results = []
    for optimiser in (FusedAdam(), keras.optimizers.Adam()):
        own = cells()
        learner = KerasLearner(
            [own["front"], own["block"], own["head"]],
            keras.losses.categorical_crossentropy,
            optimiser,
        )
        results.append([learner.step(BATCH, 0.01, 0)[0] for _ in range(4)])
    assert results[0] == pytest.approx(results[1], abs=1e-3) and results[0][3] < results[0][0]


@pytest.mark.parametrize("shape", [(72, 8), (16, 16), (4, 12)])
def test_orthogonalising_keeps_directions_and_evens_their_sizes(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(1e-3, 1e-4, min(shape)) @ right
    result = orthogonalised(tf.constant(matrix, tf.float32)).numpy()
    assert left.T @ result @ right.T == pytest.approx(0.95 * np.eye(min(shape)), abs=0.35)


def users_model():
    keras.utils.set_random_seed(0)
    stft = kapre.composed.get_stft_magnitude_layer(
        n_fft=64, win_length=48, hop_length=40, pad_begin=True, return_decibel=True
    )
    rest = [
        layers.BatchNormalization(),
        layers.Conv2D(8, 3),
        layers.Dropout(0.2),
        layers.Conv2D(8, 3, activation="tanh"),
    ]
    start = [keras.Input((4096,)), layers.Reshape((4096, 1)), stft]
    return keras.Sequential(
        [*start, *rest, layers.GlobalMaxPooling2D(), layers.Dense(3, "softmax")]
    )


@pytest.mark.parametrize("optimiser", [KerasMuon, keras.optimizers.RMSprop])
def test_any_model_learns_and_resumes_exactly(optimiser):
    ours, resumed = (
        KerasLearner(users_model(), keras.losses.CategoricalCrossentropy(), optimiser())
        for _ in "12"
    )
    first = ours.step(BATCH, 0.01, 0)[0]
    resumed.restore(*ours.state())
    losses = [[learner.step(BATCH, 0.01, 0)[0] for _ in range(20)] for learner in (ours, resumed)]
    assert losses[0] == losses[1] and losses[0][-1] < first


def test_a_users_model_with_kapre_inside_is_saved_as_a_graph(cells):
    own, model = cells(member="mine"), users_model()
    own["run"].finish(em.Model(model, windows=em.Windows(4096)))
    saved = Ensemble(Card.read(own["run"].folder), threads=1)
    wave = Wave.of(WAVES[0], 32000)
    expected = model(wave.normalised()[None]).numpy()
    assert saved.scores([Clip({32000: wave}, 0)]) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(EarmarkError, match="outside 0 to 1"):
        own["run"].finish(
            em.Model(keras.Sequential([model, layers.Rescaling(-1)]), windows=em.Windows(4096))
        )


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "bfloat16", "hop": 64, "crop_samples": 8192},
        {"frontend": "waveform", "stem_filters": 1, "crop_samples": 1000},
        {"notebook": "12", "crop_samples": 4096},
    ],
    ids=["logmel", "waveform", "fast"],
)
def test_the_saved_graph_scores_each_clip_as_the_network_does_alone(cells, settings):
    own = cells(None, steps=5, **settings)
    saved, final = Ensemble(Card.read(own["run"].folder), threads=1), own.get("final", own["model"])
    waves = [
        Wave.of(tone(300 * n, s, 32000).astype("f"), 32000)
        for n, s in enumerate([0.02, 0.7, 0.51, 0.7], 1)
    ]
    together = saved.scores([Clip({32000: wave}, 0) for wave in waves], closed_set=True)
    for wave, scores in zip(waves, together, strict=True):
        x = np.stack(list(final.windows.cut(wave)))
        for stage in final.stages:
            x = stage(x)
        expected = (
            np.exp(x.mean(axis=0) - x.mean(axis=0).max()) if final.pool_logits else x.mean(axis=0)
        )
        assert scores == pytest.approx(expected / expected.sum(), abs=2e-3)
    if "notebook" in settings:
        stem = next(layer for layer in own["block"].layers if isinstance(layer, layers.Conv2D))
        assert stem.kernel.numpy().sum(axis=(0, 1)) == pytest.approx(0, abs=1e-5)
        assert len(saved.networks[0].files) == 2  # folds share the front end
    assert isinstance(final.stages[0], KerasStage) and "torch" not in sys.modules
