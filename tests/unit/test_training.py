import librosa
import numpy as np
import pandas as pd
import pytest
from helpers import read, tones

from earmark.data.mel import Mel, fourier_kernel, hann
from earmark.errors import EarmarkError
from earmark.inference import windows
from earmark.inference.waves import Wave
from earmark.training import loop
from earmark.training.batches import Batch
from earmark.training.schedule import Schedule


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    dataset = read(tones(tmp_path_factory.mktemp("data"), each=40))
    return dataset.split(dataset.train, 16000)


@pytest.mark.parametrize("seed", range(10))
def test_balanced_batches_have_each_class_once(split, seed):
    uneven = split[np.flatnonzero((split.targets[:, 0] == 1) | (np.arange(len(split)) < 12))]
    rows = uneven.sampler(size=None, balanced=True)(np.random.default_rng(seed))
    assert sorted(uneven.targets[rows].argmax(axis=1)) == [0, 1, 2]


@pytest.mark.parametrize(("rate", "low", "high"), [(16000, 0, None), (32000, 50, 14000)])
def test_the_mel_spectrogram_is_librosas(rate, low, high):
    mel, x = (
        Mel(rate, 512, 160, 40, low, high),
        np.random.default_rng(0).normal(size=3200).astype("f"),
    )
    expected = librosa.feature.melspectrogram(
        y=np.pad(x, (0, 511)),
        sr=rate,
        n_fft=512,
        hop_length=160,
        n_mels=40,
        fmin=low,
        fmax=high,
        center=False,
        power=1,
    )
    assert mel.of(x) == pytest.approx(expected.T, rel=1e-3)
    real, imaginary = np.split(fourier_kernel(hann(512), 512) @ x[:512], 2)
    assert np.hypot(real, imaginary) @ mel.bank == pytest.approx(expected[:, 0], rel=1e-3)


@pytest.mark.parametrize("threads", [1, 3])
def test_each_clip_gets_its_own_windows_in_order(threads):
    random = np.random.default_rng(0)
    clips = [
        Wave.of(random.normal(size=n).astype("f"), 16000) for n in random.integers(1, 200_000, 40)
    ]
    cut = windows.Windows(40_000, shortest=100)
    got = windows.over_windows(lambda x: {"last": x[:, -1]}, clips, cut, threads)
    assert [own["last"].tolist() for own in got] == [[x[-1] for x in cut.cut(c)] for c in clips]


def test_chunks_and_pooling_by_hand():
    assert windows.window_starts(48000, 16000, 8000).tolist() == [0, 8000, 16000, 24000, 32000]
    assert windows.window_starts(27000, 16000, 8000).tolist() == [0, 8000, 11000]
    assert windows.window_starts(320, 16000, 8000).tolist() == [0]
    scores = np.array([[0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])
    for how, expected in (("mean", [0.5, 0.5]), ("max", [9 / 16, 7 / 16])):
        assert windows.pool([scores], how, logits=False, multilabel=False)[0] == pytest.approx(
            expected
        )


def test_the_stepped_schedule_is_the_papers():
    rates = [
        Schedule(300_000, 1e-3, "stepped").rate(s) for s in (0, 149_999, 150_000, 249_999, 250_000)
    ]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4, 1e-5])


class Walker:
    """Its one weight is the sum of what it has been fed."""

    def __init__(self, stop_at=2.0, loss=1.0):
        self.total, self.stop_at, self.loss = np.zeros(1), stop_at, loss

    def step(self, batch, rate, done):
        if done >= self.stop_at:
            raise KeyboardInterrupt
        self.total += batch.inputs * rate
        return self.loss, np.ones(1, bool)

    def state(self):
        return [self.total.copy()], []

    def restore(self, weights, optimiser=None):
        self.total = weights[0].copy()


def walk(learner, folder, **options):
    def feed(random):
        return Batch(random.random(1), np.ones((1, 1)), np.ones(1, bool), np.zeros(1, int))

    return loop.train(
        learner,
        feed,
        Schedule(40, 1, "cosine"),
        seed=1,
        folder=folder,
        checkpoint_seconds=0,
        **options,
    )


def test_the_best_checkpoint_is_kept(tmp_path):
    learner, seen, scores = Walker(), [], iter([0.1, 0.9, 0.5, 0.2])

    def validate():
        seen.append(learner.total.copy())
        return next(scores)

    assert walk(learner, tmp_path, validate=validate, validate_every=10).best_step == 20
    assert learner.total == seen[1]


def test_resuming_repeats_an_uninterrupted_run_and_survives_a_damaged_checkpoint(tmp_path):
    whole, resumed, restarted = Walker(), Walker(), Walker()
    walk(whole, tmp_path / "a")
    with pytest.raises(KeyboardInterrupt):
        walk(Walker(stop_at=0.5), tmp_path / "b")
    assert walk(resumed, tmp_path / "b").resumed_at
    (tmp_path / "b" / loop.CHECKPOINT).write_bytes(b"PK\x03\x04 cut short")
    assert not walk(restarted, tmp_path / "b").resumed_at
    assert whole.total == resumed.total == restarted.total


def test_a_diverging_loss_is_named(tmp_path):
    with pytest.raises(EarmarkError, match="diverged at step 1.*learning_rate"):
        walk(Walker(loss=float("nan")), tmp_path)


def test_a_loader_is_repeated_for_as_many_steps_as_are_asked():
    loader = [(np.array([n]), None) for n in (1, 2, 3)]
    assert [b.inputs[0] for b in loop.batches_of(loader, range(2, 9), 0)] == [1, 2, 3, 1, 2, 3, 1]
    with pytest.raises(EarmarkError, match="no batches"):
        list(loop.batches_of([], range(2), 0))


def test_a_history_may_be_any_table():
    table = pd.DataFrame({"epoch": [1, 2], "loss": [0.5, 0.25]})
    for given in (table, table.set_index("epoch"), table.to_dict("list"), table.to_dict("records")):
        assert loop.table_of(given).equals(table)
