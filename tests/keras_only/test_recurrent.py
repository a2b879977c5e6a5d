"""Keras networks as ONNX graphs: recurrent ones, and those with two outputs."""

# ruff: noqa: E402

import earmark as em

em.start_tensorflow()

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import tones
from keras import layers

from earmark.inference.graphs import Graph
from earmark.training import stages


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.GRU(4, recurrent_dropout=0.5),
        lambda: layers.LSTM(4, return_sequences=True, dropout=0.5),
        lambda: layers.Bidirectional(layers.GRU(4, return_sequences=True)),
    ],
)
def test_a_recurrent_layer_converts_for_any_length(make):
    network = keras.Sequential([keras.Input((None, 5)), make()])
    before = network.get_config()
    random = np.random.default_rng(0)
    *examples, new = (random.normal(size=(n, 4 + n, 5)).astype("f") for n in (2, 3, 7))
    graphs = [stages.converted(stages.as_stage(network), examples)]
    graph = stages.chained(graphs, "x", examples, {"y": (0, 0, "Identity")})
    result = Graph(graph.SerializeToString())({"x": new})["y"]
    assert result == pytest.approx(network(new).numpy(), abs=1e-5)
    assert network.get_config() == before


def test_a_network_that_does_not_convert_is_refused_when_the_model_is_made():
    network = keras.Sequential([keras.Input((8,)), layers.Lambda(tf.math.digamma)])
    with pytest.raises(em.EarmarkError, match="doesn't convert.*Digamma"):
        em.Model(network, windows=em.Windows(8))


def test_two_outputs_reach_the_loss_and_training_again_repeats_itself(tmp_path):
    data, out = str(tones(tmp_path / "data")), str(tmp_path / "out")
    experiment = em.open_experiment(out, data, notebook={})
    run = em.open_fold(experiment, member="mine", fold=1, sample_rate=16000, seed=0)
    samples = keras.Input((4000,))
    frames = layers.Dense(3)(layers.Dropout(0.5)(layers.Reshape((10, 400))(samples)))
    network = keras.Model(samples, (keras.ops.mean(frames, 1), frames))
    loader = [(np.ones((2, 4000)), (np.ones((2, 3)), np.ones((2, 10, 3))))]

    def loss(targets, outputs):
        return sum(tf.reduce_mean((a - b) ** 2) for a, b in zip(targets, outputs, strict=True))

    weights = []
    for _ in range(2):
        learner = em.KerasLearner(network, loss, keras.optimizers.Adam())
        history = run.fit(learner, loader, em.Schedule(3, 0.01, "constant"))
        weights.append(network.get_weights()[0])
    assert (weights[0] == weights[1]).all()
    model = em.Model(network, windows=em.Windows(4000), logits=True)
    assert [own.examples[-1][0].shape for own in (model, model.framewise())] == [(2, 3), (2, 10, 3)]
    run.finish(model, history=history)
    assert Graph(run.folder / "model.onnx").outputs == ["scores", "logits"]
