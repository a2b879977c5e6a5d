from dataclasses import replace

import librosa
import numpy as np
import pytest
from helpers import read, tones
from sklearn.linear_model import Ridge as SkRidge

from earmark.data.mel import Mel
from earmark.errors import EarmarkError
from earmark.runtime import windows
from earmark.training import loop, vetting
from earmark.training.batches import Batch, batches, draw_rows, loud_crop, random_crop, wave_crops
from earmark.training.ridge import Ridge
from earmark.training.schedule import Schedule
from earmark.training.spectrum_crops import spectrum_crops


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    dataset = read(tones(tmp_path_factory.mktemp("data"), each=40))
    return dataset.split(dataset.train, 16000)


class Loaded:
    """A generator whose draws are known."""

    def beta(self, a, b):
        assert a == b == 0.4
        return 0.25

    def integers(self, high):
        return 1

    def random(self, size, dtype):
        return np.full(size, 0.5, dtype)


def test_mixup_is_equation_2_with_the_drawn_clip_dominant(split):
    two = replace(
        split[[0, 1]], verified=np.array([False, True]), targets=np.eye(2, dtype=np.float32)
    )
    crop = wave_crops(two, samples=4800, crops="centre")
    batch = batches(two, lambda _: np.array([0]), crop, mixup_alpha=0.4, random_gain=True)(Loaded())
    j, k = (librosa.load(path, sr=None)[0] for path in two.paths)
    expected = 0.5 * 0.75 * j / np.abs(j).max() + 0.5 * 0.25 * k / np.abs(k).max()
    assert batch.inputs[0] == pytest.approx(expected, abs=1e-4)
    assert batch.targets.tolist() == [[0.75, 0.25]] and batch.verified.tolist() == [False]


@pytest.mark.parametrize("seed", range(10))
def test_balanced_batches_have_each_class_dominant_once(split, seed):
    uneven = split[np.flatnonzero((split.targets[:, 0] == 1) | (np.arange(len(split)) < 12))]
    crop = spectrum_crops(
        uneven,
        Mel(16000, 512, 256, 32),
        samples=8192,
        crops="loud",
        stretch=0.2,
        band_shift=2,
        equalise_db=3,
    )
    rows = draw_rows(uneven, size=None, balanced=True)
    batch = batches(uneven, rows, crop, mixup_alpha=0.4, spectra=True)(np.random.default_rng(seed))
    assert sorted(batch.targets.argmax(axis=1)) == [0, 1, 2]
    assert batch.targets.sum(axis=1) == pytest.approx(1)
    assert batch.inputs.shape == (3, 32, 32) and batch.inputs.dtype == np.float32


def test_crops_cover_every_offset_and_pad_both_sides():
    random, values = np.random.default_rng(0), np.array([1, 2, 3])
    assert {tuple(random_crop(values, 2, random)) for _ in range(50)} == {(1, 2), (2, 3)}
    assert {tuple(random_crop(values, 4, random)) for _ in range(50)} == {
        (0, 1, 2, 3),
        (1, 2, 3, 0),
    }
    assert random_crop(values, 5, None).tolist() == [0, 1, 2, 3, 0]
    bark = np.zeros(200, np.int16)
    bark[150] = 30000
    assert all(loud_crop(bark, 10, random).any() for _ in range(50))


def test_chunks_and_pooling_by_hand():
    assert windows.window_starts(48000, 16000, 8000).tolist() == [0, 8000, 16000, 24000, 32000]
    assert windows.window_starts(27000, 16000, 8000).tolist() == [0, 8000, 11000]
    assert windows.window_starts(320, 16000, 8000).tolist() == [0]
    scores = np.array([[0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])
    assert windows.pool(scores, "mean", multilabel=False) == pytest.approx([0.5, 0.5])
    assert windows.pool(scores, "max", multilabel=False) == pytest.approx([9 / 16, 7 / 16])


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


@pytest.mark.parametrize("width", [5, 60])
def test_leave_one_out_scores_match_refitting(width):
    random = np.random.default_rng(0)
    ridge, targets = (
        Ridge(random.normal(size=(20, width)), 0.1),
        np.eye(2)[random.integers(2, size=20)],
    )
    expected = [
        SkRidge(0.1)
        .fit(np.delete(ridge.x, i, 0), np.delete(targets, i, 0))
        .predict(ridge.x[[i]])[0]
        for i in range(20)
    ]
    assert ridge.left_out(targets) == pytest.approx(np.array(expected), abs=1e-6)


@pytest.mark.parametrize(
    ("verified", "shifts"), [(0, [1, 2]), (40, [1])], ids=["random", "systematic"]
)
def test_vetting_mends_wrong_labels_and_spares_verified_ones(split, verified, shifts):
    given = split.targets.copy()
    for row in [0, *range(verified, len(split), 5)]:
        given[row] = np.roll(split.targets[row], shifts[row % len(shifts)])
    trusted = np.arange(len(split)) < verified
    vetted = vetting.vet(replace(split, targets=given, verified=trusted)).targets
    assert (vetted[trusted] == given[trusted]).all()
    assert (vetted.argmax(axis=1) == split.targets.argmax(axis=1))[~trusted].mean() > 0.95


def test_vetting_leaves_labels_alone_when_the_sound_says_nothing(split):
    noise = np.random.default_rng(0).normal(size=(len(split), 50))
    vetted = vetting.vet(replace(split, verified=np.zeros(len(split), bool)), lambda _: noise)
    assert (vetted.targets.argmax(axis=1) == split.targets.argmax(axis=1)).mean() > 0.95
