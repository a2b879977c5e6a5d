"""PyTorch networks as ONNX graphs, and the forms of network and data that training takes."""

import numpy as np
import pytest
import torch
from cells import manual_cells
from helpers import beeps, rows_of, tones
from torch import nn

import earmark as em
from earmark.inference.graphs import Graph
from earmark.training import stages

EXAMPLES = [np.random.default_rng(0).normal(size=(n, 40)).astype("f") for n in (2, 3)]


def of(function):
    return type("Function", (nn.Module,), {"forward": lambda self, x: function(x)})()


def graph_of(module):
    return stages.converted(stages.as_stage(module), EXAMPLES)


def result_of(graph):
    loaded = Graph(graph.SerializeToString())
    return loaded({loaded.input: EXAMPLES[1]})["y"]


def open_run(data, out):
    experiment = em.open_experiment(str(out), str(data), notebook={})
    return em.open_fold(experiment, member="mine", fold=1, sample_rate=16000, seed=0)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_an_architecture_is_exported_once_and_each_copy_keeps_its_own_weights(kind, monkeypatch):
    for seed in (0, 1):
        torch.manual_seed(seed)
        first = [nn.Unflatten(1, (4, 10)), nn.BatchNorm1d(4), kind(10, 3, batch_first=True)]
        network = nn.Sequential(*first, of(lambda x: x[0].mean(1)))
        network(torch.randn(8, 40) * 5)  # moves the batch norm's statistics
        graph = graph_of(network)
        assert network.training and b"test_conversion" not in graph.SerializeToString()
        expected = network.eval()(torch.tensor(EXAMPLES[1])).detach().numpy()
        assert result_of(graph) == pytest.approx(expected, abs=1e-5)
        monkeypatch.setattr(torch.onnx, "export", None)


@pytest.mark.parametrize("epsilon", [1e-8, 1e-10, 1e-20])
def test_a_small_constant_stays_in_the_graph(epsilon):
    graph = graph_of(nn.Sequential(of(lambda x: torch.log(x.relu() + epsilon))))
    assert result_of(graph) == pytest.approx(np.log(EXAMPLES[1].clip(0) + epsilon), rel=1e-4)


def test_a_transformer_encoder_converts():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(10, 2, 16, batch_first=True), 1)
    network = nn.Sequential(nn.Unflatten(1, (4, 10)), encoder, nn.Flatten())
    expected = network.eval()(torch.tensor(EXAMPLES[1])).detach().numpy()
    assert result_of(graph_of(network)) == pytest.approx(expected, abs=1e-4)


def test_any_edit_gives_a_new_graph_with_a_new_name():
    ramp = torch.arange(40.0)
    bent = torch.cat([ramp[:20], ramp[20:] + 1])
    functions = [
        lambda x: x.sin() - x.cos(),
        lambda x: (lambda a, b: b - a)(x.sin(), x.cos()),
        lambda x: x.clamp(max=100),
        lambda x: x.clamp(max=200),
        lambda x: x * ramp,
        lambda x: x * bent,
    ]
    graphs = [graph_of(of(function)) for function in functions]
    assert len(set(map(stages.content_name, graphs))) == len(functions)
    for function, graph in zip(functions, graphs, strict=True):
        assert result_of(graph) == pytest.approx(function(torch.tensor(EXAMPLES[1])), abs=1e-5)


def test_a_network_that_does_not_convert_is_refused_before_its_first_step(tmp_path, capfd):
    network = nn.Sequential(nn.Linear(40, 3), of(lambda x: x if x.sum() > 0 else -x))
    with pytest.raises(em.EarmarkError, match="doesn't convert"):
        em.Model(network, windows=em.Windows(40), logits=True)
    assert capfd.readouterr() == ("", "")
    run, losses = open_run(tones(tmp_path / "data"), tmp_path / "out"), []

    def loss(outputs, targets):
        losses.append(nn.functional.cross_entropy(outputs, targets))
        return losses[-1]

    learner = em.TorchLearner(network, loss, torch.optim.Adam(network.parameters()))
    given = (learner, [(torch.ones(2, 40), torch.tensor([0, 2]))], em.Schedule(3, 0.1, "constant"))
    with pytest.raises(em.EarmarkError, match="check_conversion=False"):
        run.fit(*given)
    assert not losses and run.fit(*given, check_conversion=False).step == len(losses) == 3


@pytest.mark.parametrize(("make", "output"), [(tones, "scores"), (beeps, "frames")])
def test_clip_data_uses_the_clipwise_output_and_events_the_framewise(tmp_path, make, output):
    run = open_run(make(tmp_path / "data"), tmp_path / "out")
    count = len(run.classes)
    layers = [nn.Unflatten(1, (10, 400)), nn.Linear(400, count), of(lambda x: (x.mean(1), x))]
    network = nn.Sequential(*layers)
    model = em.Model(network, windows=em.Windows(4000), logits=True)

    def loss(outputs, targets):
        return sum(map(nn.BCEWithLogitsLoss(), outputs, targets, strict=True))

    loader = [(torch.ones(2, 4000), (torch.ones(2, count), torch.ones(2, 10, count)))]
    learner = em.TorchLearner(network, loss, torch.optim.Adam(network.parameters()))
    run.finish(model, history=run.fit(learner, loader, em.Schedule(2, 0.01, "constant")))
    assert Graph(run.folder / "model.onnx").outputs[0] == output


def test_the_manuals_loader_trains_under_run_fit(tmp_path):
    parameters, *cells = manual_cells("A PyTorch dataset and network", "Earmark's loop")
    exec(parameters, namespace := {})
    namespace |= {"data": str(tones(tmp_path / "data")), "out": str(tmp_path / "out")}
    exec("\n".join(cells), namespace)
    assert namespace["run"].scores()["accuracy"].item() == 1
    assert rows_of(namespace["run"].folder / "history.csv")[-1]["step"] == "20"
