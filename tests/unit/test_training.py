from dataclasses import replace

import librosa
import numpy as np
import pytest
from helpers import read, tones
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as SkRidge

from earmark.data.mel import Mel, fourier_kernel, hann
from earmark.errors import EarmarkError
from earmark.inference import windows
from earmark.inference.waves import Wave
from earmark.training import heads, label_noise, loop, ridge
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


@pytest.mark.parametrize("width", [5, 60])
def test_left_out_scores_match_refitting_without_the_source(width):
    random = np.random.default_rng(0)
    sources, targets = random.integers(9, size=20), np.eye(2)[random.integers(2, size=20)]
    ours = ridge.Ridge(random.normal(size=(20, width)).astype("f"), sources)
    x, expected = ours.standardised, np.zeros((20, 2))
    for own in (sources == source for source in set(sources)):
        expected[own] = SkRidge(0.1).fit(x[~own], targets[~own]).predict(x[own])
    assert ours.left_out(targets, 0.1) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("most_exact", [4000, 70])
def test_relatives_do_not_flatter_the_left_out_score(monkeypatch, most_exact):
    """Five near copies of each of 60 sources, with arbitrary labels. Also as for many clips."""
    monkeypatch.setattr(ridge, "MOST_EXACT", most_exact)
    random, sources = np.random.default_rng(0), np.arange(300) // 5
    x = (random.normal(size=(60, 200))[sources] + random.normal(0, 0.1, (300, 200))).astype("f")
    targets = np.eye(2)[random.integers(2, size=60)][sources]
    ours = ridge.Ridge(x, sources)
    assert (ours.left_out(targets, 0.1).argmax(axis=1) == targets.argmax(axis=1)).mean() < 0.7
    expected = SkRidge(0.1).fit(ours.standardised, targets).predict(ours.standardised)
    assert ours.fit(targets, 0.1)(x) == pytest.approx(expected, abs=2e-3)


def test_the_logistic_head_is_scikit_learns(split):
    x = (split.targets @ np.eye(3, 8) + np.random.default_rng(0).normal(size=(120, 8))).astype("f")
    ours = heads.logistic_head(x, split, 0.1).linear(x)
    scaled = ridge.Ridge(x, split.groups).standardised
    theirs = (
        LogisticRegression(C=10).fit(scaled, split.targets.argmax(axis=1)).predict_proba(scaled)
    )
    assert np.exp(ours) / np.exp(ours).sum(axis=1, keepdims=True) == pytest.approx(theirs, abs=0.01)


def test_the_better_head_is_chosen_and_a_useless_view_gets_no_share(split):
    noise = np.random.default_rng(0).normal(size=(2, 120, 8)).astype("f")
    x = 3 * split.targets @ np.eye(3, 8, dtype="f") + noise[0]
    for scores, name in (([1, 0], "logistic"), ([0, 1], "ridge")):
        assert name in heads.best_head(x, split, lambda *_, s=scores: s.pop(0)).description
    both = [heads.ridge_head(features, split) for features in (x, noise[1])]
    assert heads.shares(both, split).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("verified", "shifts"), [(0, [1, 2]), (40, [1])], ids=["random", "systematic"]
)
def test_vetting_mends_wrong_labels_and_spares_verified_ones(split, verified, shifts):
    given = split.targets.copy()
    for row in [0, *range(verified, len(split), 5)]:
        given[row] = np.roll(split.targets[row], shifts[row % len(shifts)])
    trusted = np.arange(len(split)) < verified
    vetted = label_noise.vet_labels(replace(split, targets=given, verified=trusted)).targets
    assert (vetted[trusted] == given[trusted]).all()
    assert (vetted.argmax(axis=1) == split.targets.argmax(axis=1))[~trusted].mean() > 0.95


def test_vetting_leaves_labels_alone_when_the_sound_says_nothing(split):
    noise = np.random.default_rng(0).normal(size=(len(split), 50))
    vetted = label_noise.vet_labels(
        replace(split, verified=np.zeros(len(split), bool)), lambda _: noise
    )
    assert (vetted.targets.argmax(axis=1) == split.targets.argmax(axis=1)).mean() > 0.95
