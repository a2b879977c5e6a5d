"""The clip CNN's and the frame detector's own cells."""

import numpy as np
import pytest
import torch
from cells import run_cells
from helpers import beeps, tones
from torch import nn

SMALL = {"frames": 32, "batch_size": 8, "context": 16, "steps": 40, "precision": "float32"}


@pytest.fixture
def on_clips(tmp_path):
    return SMALL | {"out": str(tmp_path / "out"), "data": str(tones(tmp_path / "data"))}


@pytest.fixture
def on_events(tmp_path):
    return SMALL | {"out": str(tmp_path / "out"), "data": str(beeps(tmp_path / "data"))}


@pytest.mark.parametrize("settings", [{}, {"loss": "focal", "pooling": "log-mean-exp"}])
def test_the_clip_cnn_learns(on_clips, settings):
    own = run_cells("08", **on_clips, **settings)
    assert own["run"].scores()["accuracy"].min() == 1
    assert own["model"].embed(own["run"].held_out[:2]).shape == (2, SMALL["context"])


class Users(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(48, 3)

    def forward(self, images):
        framewise = self.head(images[:, 0])
        return framewise.amax(1), framewise


def test_one_cell_replaces_the_network(on_clips):
    own = run_cells("08", "class Encoder", **on_clips | {"learning_rate": 0.05})
    torch.manual_seed(0)
    own["network"] = Users()
    run_cells("08", after="class Encoder", namespace=own)
    assert own["run"].scores()["accuracy"].min() == 1


def test_the_dataset_works_in_a_data_loader(on_clips):
    own = run_cells("08", "class Encoder", **on_clips | {"mix": 1})
    inputs, targets = next(iter(torch.utils.data.DataLoader(own["dataset"], batch_size=5)))
    assert inputs.shape == (5, 32, 48) and inputs.dtype == torch.float32
    assert targets.sum(1).tolist() == pytest.approx([1] * 5)


def test_unknown_targets_teach_nothing(on_events):
    criterion = run_cells("13", "run.fit(", **on_events)["criterion"]
    logits, targets = torch.zeros(1, 3, 2, requires_grad=True), torch.full((1, 3, 2), np.nan)
    targets[0, 1, 0] = 0.8
    criterion((logits[:, 0], logits[:, 1:]), (targets[:, 0], targets[:, 1:])).backward()
    assert logits.grad.nonzero().tolist() == [[0, 1, 0]] and logits.grad.sum() < 0


def test_a_timm_backbone_becomes_a_detector(on_events):
    backbone = {"backbone": "timm/resnet10t.c3_in1k", "pretrained": False, "frames": 64}
    own = run_cells("13", **on_events | backbone)
    assert own["time_steps"] == 16
    assert set(own["run"].predictions()["label"]) == {"high", "low"}
