"""`em.freeze`, for trunks and for front ends."""

import tracemalloc

import numpy as np
import pytest
import torch
from helpers import read, tone, tones, write_wav
from torch import nn

import earmark as em
from earmark.training import frozen

HOP = 100


class Difference(nn.Module):
    """Of each frame's first and last samples: (batch, frames, 50), or a trunk's (batch, 50)."""

    def __init__(self, *, swapped=False, trunk=False):
        super().__init__()
        self.swapped, self.trunk = swapped, trunk

    def forward(self, samples):
        frames = samples[:, : samples.shape[1] // HOP * HOP].unflatten(1, (-1, HOP))
        a, b = frames[..., :50], frames[..., 50:]
        x = b - a if self.swapped else a - b
        return x[:, 0] if self.trunk else x


class Mel(nn.Module):
    def __init__(self):
        super().__init__()
        self.mel = em.mel_spectrogram(16000, n_fft=4096, hop=HOP, bands=8)

    def forward(self, samples):
        return 1e-12 * self.mel(samples).transpose(1, 2)  # far too faint for float16


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    dataset = read(tones(tmp_path_factory.mktemp("data")))
    return dataset.split(dataset.train, 16000)


@pytest.mark.parametrize("cut", [{"windows": em.Windows(1000)}, {"hop": HOP}], ids=list)
def test_swapping_two_operands_is_another_network(clips, cut):
    first, second = (
        em.freeze(Difference(swapped=swapped, trunk="windows" in cut), **cut).pooled(clips[:2])
        for swapped in (False, True)
    )
    assert first.any() and second.tolist() == (-first).tolist()


def test_each_clip_gets_its_own_windows(clips):
    trunk, windows = Difference(trunk=True), em.Windows(1000)
    features = em.freeze(trunk, windows).features(clips)
    for row, wave in enumerate(clips.waves()):
        expected = trunk(torch.tensor(np.stack(list(windows.cut(wave)))))
        np.testing.assert_allclose(features(row), expected, atol=2e-3)


def test_a_spectrogram_made_in_blocks_is_the_whole_one(clips, monkeypatch):
    monkeypatch.setattr(frozen, "BLOCK_SAMPLES", 1000)
    front, samples = Mel(), clips.wave(0).normalised()
    cached = em.freeze(front, hop=HOP).features(clips)(0).astype(np.float32)
    whole = front(torch.tensor(np.pad(samples, (0, 4096)))[None])[0]
    np.testing.assert_allclose(cached, whole[: len(samples) // HOP], rtol=0.01)


@pytest.mark.parametrize("cut", [{"windows": em.Windows(1000, 20)}, {"hop": HOP}], ids=list)
def test_a_recordings_features_are_never_all_in_memory(tmp_path, monkeypatch, cut):
    monkeypatch.setattr(frozen, "BLOCK_SAMPLES", 10_000)
    monkeypatch.setattr(frozen, "SAMPLES_AT_ONCE", 10_000)
    for number in range(4):
        samples = tone(300 + number, 60 if number == 0 else 1)
        write_wav(tmp_path / "ab"[number % 2] / f"{number}.wav", samples, 16000)
    dataset = read(tmp_path)
    clip = dataset.split(dataset.train.nlargest(1, "seconds"), 16000)
    network = em.freeze(Difference(trunk="windows" in cut), **cut)
    assert network.columns and len(clip.wave(0)) == 60 * 16000
    tracemalloc.start()
    features = network.features(clip)(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 2


def test_a_wrong_shape_is_named():
    with pytest.raises(em.EarmarkError, match=r"should give \(batch, width\)"):
        em.freeze(Difference(), em.Windows(1000))
    with pytest.raises(em.EarmarkError, match="frames, bands"):
        em.freeze(Difference(), hop=2 * HOP)
