"""Notebook 03's own cells, and any PyTorch module in their place."""

import shutil
import sys
from types import SimpleNamespace

import librosa
import numpy as np
import pytest
import torch
from cells import run_cells
from helpers import tone, tones
from torch import nn

import earmark
from earmark import Model, Windows
from earmark.errors import EarmarkError
from earmark.inference.cards import Card
from earmark.system import hardware
from earmark.training import frozen, torch_adapter
from earmark.training.torch_adapter import TorchLearner


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    usual = {"data": str(tones(folder / "data")), "out": str(folder / "out"), "steps": 4}
    usual |= {"widths": [4] * 5 + [8], "precision": "float32", "batch_size": 4}
    return lambda before="run.fit(", **parameters: run_cells("03", before, **usual | parameters)


def test_the_vgg_has_the_reports_shape_and_librosas_features(cells):
    own = cells()
    own["widths"] = [64, 128, 256, 512, 1024, 2048]
    with torch.device("meta"):
        full = own["Vgg"]().layers
        assert full(torch.zeros(2, 1, 40, 100)).shape == (2, 2048, 1, 1)
    assert sum(isinstance(layer, nn.Conv2d) for layer in full) == 12
    samples = tone(700, 1).astype("f")
    mel = librosa.feature.melspectrogram(
        y=samples, sr=16000, n_fft=256, hop_length=160, n_mels=40, pad_mode="reflect"
    )
    assert own["body"].mel(torch.tensor(samples[None]))[0].numpy() == pytest.approx(mel, rel=1e-2)


@pytest.mark.parametrize("seconds", [0.4, 1, 1.5, 2, 3.07])
def test_the_vgg_hears_all_of_a_chunk_of_any_length(cells, seconds):
    own = cells("def chunk", chunk_seconds=seconds, widths=[16] * 6)
    length = own["windows"].length
    chunks = torch.randn(1, length).mul(0.01).repeat(length // 1600 + 1, 1)
    for tenth, chunk in enumerate(chunks[1:]):
        chunk[1600 * tenth : 1600 * (tenth + 1)] *= 100
    quiet, *with_a_burst = own["body"].train()(chunks)
    assert length == round(16000 * seconds) and quiet.shape == (16,)
    assert all((vector - quiet).abs().max() > 0.01 for vector in with_a_burst)


def test_a_chunk_of_two_seconds_trains_and_is_saved(cells):
    own = cells(None, member="long", chunk_seconds=2)
    assert Card.read(own["run"].folder).networks[0].windows.length == 32000


def test_a_frozen_trunk_is_the_pretrained_one_does_not_change_and_runs_once(cells, monkeypatch):
    first = cells(None, member="first")
    written, save = [], frozen.arrays.save_parts
    monkeypatch.setattr(
        frozen.arrays, "save_parts", lambda path, *rest: written.append(path) or save(path, *rest)
    )
    for fold in (1, 2):
        own = cells(None, mode="frozen", weights=str(first["run"].folder / "trunk"), fold=fold)
    assert len(set(written)) == len(written) >= len(own["experiment"].dataset.clips)
    assert all(
        value.equal(first["body"].state_dict()[key])
        for key, value in own["body"].state_dict().items()
    )
    assert len(list(own["experiment"].out.glob("trunks/*"))) == 1
    with pytest.raises(EarmarkError, match="needs pretraining"):
        cells(mode="frozen")


class Users(nn.Module):
    """A complex STFT, which tracing can't convert, with dropout and a recurrent layer."""

    def __init__(self):
        super().__init__()
        self.gru, self.out = (
            nn.GRU(33, 8, batch_first=True),
            nn.Sequential(nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 3)),
        )

    def forward(self, samples):
        spectra = torch.stft(samples, 64, 64, window=torch.hann_window(64), return_complex=True)
        return self.out(self.gru(spectra.abs().log1p().transpose(1, 2))[0].mean(dim=1))


@pytest.mark.parametrize("optimiser", [torch.optim.AdamW, torch.optim.RMSprop])
def test_a_restored_learner_continues_exactly(cells, optimiser):
    batch = cells(chunk_seconds=1)["examples"](np.random.default_rng(0))
    first, second = (
        TorchLearner(n := Users(), nn.CrossEntropyLoss(), optimiser(n.parameters())) for _ in "12"
    )
    first.step(batch, 0.01, 0)
    state = first.state()
    expected = [first.step(batch, 0.01, 0.5)[0] for _ in range(3)]
    second.restore(*state)
    assert [second.step(batch, 0.01, 0.5)[0] for _ in range(3)] == expected


def test_a_users_network_is_the_one_that_predicts(cells):
    network, samples = Users().eval(), tone(500, 0.064).astype("f")
    for fold in range(1, 6):
        run = cells("class Vgg", member="mine", fold=fold)["run"]
        if fold == 1:
            run.finish(Model(network, windows=Windows(1024), logits=True))
            first = run.folder
        else:
            shutil.copytree(first, run.folder)
    centred = samples - samples.mean()
    expected = (
        network(torch.tensor(centred / np.abs(centred).max())[None]).softmax(1).detach().numpy()
    )
    scores = earmark.load(run.experiment.out, "mine").predict(samples, 16000).to_numpy()
    assert scores == pytest.approx(expected, abs=1e-3) and "tensorflow" not in sys.modules


class LooksAtItsBatch(nn.Linear):
    def forward(self, samples):
        return 30 * super().forward(samples - samples.mean(dim=0))


def test_a_graph_that_disagrees_is_refused_and_the_earlier_fold_stays(cells):
    own = cells(None, member="kept")
    before = (own["run"].folder / "oof.csv").read_text()
    with pytest.raises(EarmarkError, match="differ from the notebook's"):
        own["run"].finish(Model(LooksAtItsBatch(4800, 3), windows=Windows(4800), logits=True))
    assert [p.name for p in own["run"].folder.parent.iterdir()] == ["fold1"]
    assert (own["run"].folder / "oof.csv").read_text() == before


def test_a_second_stage_goes_on_and_a_repeat_starts_over(cells):
    own = cells(None, member="stages")

    def fit(**stage):
        learner = TorchLearner(
            own["network"], own["loss"], torch.optim.SGD(own["network"].parameters())
        )
        own["run"].fit(learner, own["examples"], earmark.Schedule(3, 0.1, "constant"), **stage)
        return own["head"][0].weight.detach().clone()

    first, second = fit(), fit(stage="more")
    assert not first.equal(second) and fit(stage="more").equal(second) and fit().equal(first)


def test_a_gpu_that_torch_lists_but_cannot_use_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch, "cuda", SimpleNamespace(is_available=lambda: True))
    monkeypatch.setattr(
        torch, "ones", lambda *_, **__: (_ for _ in ()).throw(RuntimeError("no kernel image"))
    )
    assert torch_adapter.device.__wrapped__().type == "cpu" and hardware.device() == "CPU"
