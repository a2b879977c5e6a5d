import sys

import keras
import librosa
import numpy as np
import pytest
import tensorflow as tf
from benchmarks import literal
from helpers import read, tone, tones

from earmark.data.waves import Wave
from earmark.densenet.fit import KerasLearner
from earmark.densenet.layers import Heads
from earmark.densenet.loss import cross_entropy, mask
from earmark.densenet.model import densenet, parameter_count
from earmark.densenet.optimiser import orthogonalised
from earmark.densenet.predict import Ensemble, Scorer
from earmark.runner.recipe import load_recipe
from earmark.training.batches import Batch

SMALL = {
    "logmel": {"stem_filters": 15, "widths": [16, 8, 8, 8, 8, 8, 8]},
    "waveform": {"stem_filters": 1, "widths": [2, 4, 8, 16]},
}
WAVES = np.stack([tone(200 * n, 0.128, 32000, n) * n / 4 for n in (1, 2, 3, 4)]).astype("f")
TARGETS = np.eye(3, dtype="f")[[0, 1, 2, 0]]
BATCH = Batch(WAVES, TARGETS, np.zeros(4, bool), np.arange(4))


def small(frontend="logmel", **changes):
    return densenet(frontend, seed=0, classes=3, sample_rate=32000, **SMALL[frontend] | changes)


@pytest.mark.parametrize(("frontend", "count"), [("logmel", 11_092_200), ("waveform", 16_521_187)])
def test_the_recipes_networks_have_the_published_size(frontend, count):
    settings = load_recipe("jeong2018").members[frontend].settings
    design = {key: settings[key] for key in ("widths", "stem_filters", "heads", "bands")}
    assert (
        parameter_count(densenet(frontend, seed=0, classes=41, sample_rate=32000, **design))
        == count
    )


@pytest.mark.parametrize("quick", [False, True])
def test_the_front_end_matches_librosa(quick):
    samples, model = tone(900, 2, 32000).astype("f"), small()
    mel = librosa.feature.melspectrogram(
        y=np.pad(samples, (0, 1024 - 128)),
        sr=32000,
        n_fft=1024,
        hop_length=128,
        n_mels=64,
        center=False,
        power=1,
    )
    ours = model.decibels(model.front(tf.constant(samples[None]), quick=quick))[0].numpy()
    assert ours.shape == (500, 64)
    assert ours == pytest.approx(10 * np.log10(np.maximum(mel.T, 1e-5)), abs=0.02)


@pytest.mark.parametrize(("frontend", "repeats"), [("logmel", 1), ("logmel", 5), ("waveform", 1)])
def test_outputs_and_gradients_are_the_literal_networks(frontend, repeats):
    """With five repeats there are more frames than bands, so the map is turned."""
    waves = np.tile(WAVES, repeats)
    ours, random = small(frontend), np.random.default_rng(0)
    theirs, made = literal.literal(frontend, classes=3, **SMALL[frontend])
    for weight in (w for layer in made[1:] for w in layer.weights if len(w.shape) == 1):
        weight.assign_add(random.uniform(-0.3, 0.3, weight.shape))
    literal.copy_weights(ours, made)
    odd = waves[:, :-95]
    assert ours(odd).numpy() == pytest.approx(theirs(odd[..., None]).numpy(), abs=1e-4)
    with tf.GradientTape(persistent=True) as tape:
        scores = ours(waves, training=True), theirs(waves[..., None], training=True)
        losses = [tf.reduce_mean(cross_entropy(TARGETS, s, multilabel=False)) for s in scores]
    assert scores[0].numpy() == pytest.approx(scores[1].numpy(), abs=1e-4)
    pairs = [(a, b) for a, b in literal.pairs(ours, made) if a.trainable]
    got = tape.gradient(losses[0], [a.value for a, _ in pairs], unconnected_gradients="zero")
    wanted = tape.gradient(losses[1], [[w.value for w in b] for _, b in pairs])
    for index, (a, b) in enumerate(zip(got, map(literal.joined, wanted), strict=True)):
        if (frontend, index) != ("logmel", 1):  # the waveform's offset, where the gradient stops
            assert a.numpy() == pytest.approx(b, abs=2e-3 + 0.01 * float(np.abs(b).max())), index


def test_bfloat16_stays_close():
    model = small()
    front = model.front(tf.constant(WAVES), True)
    full, reduced = (
        model.heads(model.embed(front, True, d)).numpy() for d in ("float32", "bfloat16")
    )
    assert reduced == pytest.approx(full, abs=0.03)


def test_heads_average_probabilities_not_logits():
    heads = Heads(1, 2, 2, multilabel=False)
    heads.kernels.assign(np.log([[[9, 1], [1, 1]]]))
    assert heads(tf.ones((1, 1))).numpy()[0] == pytest.approx([0.7, 0.3])


def test_the_loss_and_its_mask_by_hand():
    loss = cross_entropy(tf.constant([[0.75, 0.25]]), tf.constant([[0.5, 0.25]]), multilabel=False)
    assert loss.numpy() == pytest.approx([1.25 * np.log(2)])
    losses, verified = (
        tf.constant([10.0, 9.0, 8.0, 7.9, 9.0]),
        tf.constant([True, False, False, False, True]),
    )
    assert mask(losses, verified, 0.8).numpy().tolist() == [True, False, False, True, True]


def test_the_mask_waits_for_its_warm_up():
    learner = KerasLearner(small(widths=[4]), mask_ratio=0.8, mask_warmup=0.2)
    half = BATCH._replace(verified=np.arange(4) < 2)
    assert learner.step(half, 0, 0.1)[1].all() and not learner.step(half, 0, 0.2)[1].all()
    assert learner.step(BATCH, 0, 0.2)[1].all()  # untrained, it would drop most of the batch


def test_the_fused_optimiser_is_keras_adam():
    ours, theirs, adam = small(widths=[4]), small(widths=[4]), keras.optimizers.Adam(0.01)
    learner = KerasLearner(ours, precision="float32")
    for _ in range(3):
        learner.step(BATCH, 0.01, 0)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                cross_entropy(TARGETS, theirs(WAVES, training=True), multilabel=False)
            )
        weights = theirs.trainable_weights
        adam.apply(
            tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero"), weights
        )
    assert ours.heads.kernels.numpy() == pytest.approx(theirs.heads.kernels.numpy(), abs=1e-3)


@pytest.mark.parametrize("inference", ["whole", "windows"])
def test_each_clip_scores_as_it_does_alone(inference):
    scorer = Scorer(small(widths=[4, 4], hop=512), crop_samples=8192, inference=inference)
    lengths = [0.02, 0.5, 0.7, 0.5, 31]
    waves = [Wave.of(tone(300 * n, s, 32000).astype("f")) for n, s in enumerate(lengths, 1)]
    waves.append(Wave.of(np.zeros(9000, "f")))
    together = scorer(waves)
    assert together == pytest.approx(np.vstack([scorer([wave]) for wave in waves]), abs=1e-5)
    assert together.sum(axis=1) == pytest.approx(1, abs=1e-5)
    if inference == "whole":
        assert together[2] == pytest.approx(
            scorer.model(waves[2].normalised()[None])[0].numpy(), abs=1e-4
        )
    assert "torch" not in sys.modules


@pytest.mark.parametrize("shape", [(72, 8), (16, 16), (4, 12)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_orthogonalising_keeps_directions_and_evens_their_sizes(shape, dtype):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(1e-3, 1e-4, min(shape)) @ right
    result = orthogonalised(tf.constant(matrix, tf.float32), dtype).numpy()
    assert left.T @ result @ right.T == pytest.approx(0.95 * np.eye(min(shape)), abs=0.35)


def test_muon_learns_and_resumes_exactly():
    ours, resumed = (KerasLearner(small(widths=[8]), optimiser="muon") for _ in range(2))
    before = ours.model.dense_modules[0].filters.numpy()
    first = ours.step(BATCH, 0.01, 0)[0]
    moved = (ours.model.dense_modules[0].filters.numpy() - before).reshape(72, 8)
    assert np.linalg.cond(moved) < 2  # Adam's first step is a matrix of signs, and far from that
    resumed.restore(*ours.state())
    losses = [[learner.step(BATCH, 0.01, 0)[0] for _ in range(20)] for learner in (ours, resumed)]
    assert losses[0] == losses[1] and losses[0][-1] < first / 2


@pytest.mark.parametrize("labels", ["one", "several"])
def test_refitted_heads_tell_the_clips_apart_and_are_saved(tmp_path, labels):
    dataset = read(tones(tmp_path / "data"), multilabel=labels == "several")
    train, held_out = (
        dataset.split(dataset.train[dataset.train["fold"] == fold], 32000) for fold in (1, 2)
    )
    untrained = small(widths=[8], multilabel=dataset.multilabel)
    scorer = Scorer(untrained, crop_samples=2048, inference="windows")
    scorer.refit(train)
    scores = scorer(held_out.waves())
    assert scores.argmax(axis=1).tolist() == held_out.targets.argmax(axis=1).tolist()
    assert scorer([]).shape == (0, 3)
    loaded = Ensemble([(tmp_path, scorer.save(tmp_path))])
    assert loaded.scores(list(held_out.waves()), None)[0] == pytest.approx(scores, abs=1e-5)


def test_a_contrast_stem_is_blind_to_level_and_the_floor_hides_what_is_fainter(tmp_path):
    small(widths=[4], contrast_stem=True, noise_floor=0.01).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    flat = model.stem.call(tf.fill((1, 3, 3, 1), 5.0))[0, 1, 1].numpy()
    assert flat == pytest.approx([5] + [0] * 15, abs=1e-5)
    silence, faint, heard = (model(WAVES[:1] * gain).numpy() for gain in (0, 1e-6, 1))
    assert faint == pytest.approx(silence, abs=1e-4) and heard != pytest.approx(silence, abs=1e-3)
