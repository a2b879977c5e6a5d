"""The spectrogram CNN's notebook, on clips and with a backbone."""

import numpy as np
import pytest
import torch
from cells import run_cells
from helpers import beeps, tones

from earmark.inference.cards import Card
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import find_events
from earmark.training import spectrograms

SMALL = {"frames": 32, "batch_size": 8, "context": 16, "steps": 40}


@pytest.mark.parametrize("settings", [{}, {"loss": "focal", "pooling": "log-mean-exp"}])
def test_it_learns_from_clip_labels(tmp_path, settings):
    data = str(tones(tmp_path / "d"))
    run = run_cells("08", out=str(tmp_path / "out"), data=data, **SMALL, **settings)["run"]
    assert run.scores()["accuracy"].min() == 1


def test_the_cache_holds_the_front_ends_output_and_unknown_targets_teach_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(spectrograms, "SAMPLES_AT_ONCE", 10_000)
    names = run_cells("08", "run.fit(", out=str(tmp_path / "out"), data=str(beeps(tmp_path / "d")))
    whole = names["front"](torch.tensor(names["train"].wave(0).normalised()[None]))[0].numpy()
    cached = spectrograms.excerpt(names["spectrogram"](0), 0, len(whole))
    np.testing.assert_allclose(cached[:-2], whole[:-2], rtol=0.01)
    logits, targets = torch.zeros(1, 3, 2, requires_grad=True), torch.full((1, 3, 2), np.nan)
    targets[0, 1, 0] = 0.8
    names["total_loss"](logits, targets).backward()
    assert logits.grad.nonzero().tolist() == [[0, 1, 0]] and logits.grad.sum() < 0


def test_a_timm_backbone_becomes_a_detector(tmp_path):
    pytest.importorskip("timm")
    data = beeps(tmp_path / "d")
    backbone = {"backbone": "timm/resnet10t.c3_in1k", "pretrained": False, "frames": 64}
    run = run_cells("08", out=str(tmp_path / "out"), data=str(data), **SMALL | backbone)["run"]
    events = list(find_events(Ensemble(Card.read(run.folder), threads=1), data / "0.wav"))
    assert {event.label for event in events} == {"high", "low"}
