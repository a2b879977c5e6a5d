"""Linear heads, their leave-one-out scores, and the correction of label noise."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import read, tones
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as SkRidge

import earmark as em
from earmark.training import ridge


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    dataset = read(tones(tmp_path_factory.mktemp("data"), each=40))
    return dataset.split(dataset.train, 16000)


@pytest.mark.parametrize("width", [5, 60])
def test_left_out_scores_match_refitting_without_the_group(width):
    random = np.random.default_rng(0)
    groups, targets = random.integers(9, size=20), np.eye(2)[random.integers(2, size=20)]
    ours = ridge.Ridge(random.normal(size=(20, width)).astype("f"), groups)
    x, expected = ours.standardised, np.zeros((20, 2))
    for own in (groups == group for group in set(groups)):
        expected[own] = SkRidge(0.1).fit(x[~own], targets[~own]).predict(x[own])
    assert ours.leave_one_out(targets, 0.1) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("most_exact", [4000, 70])
def test_relatives_do_not_flatter_the_left_out_score(monkeypatch, most_exact):
    """Five near copies of each of 60 groups, with arbitrary labels. Also as for many clips."""
    monkeypatch.setattr(ridge, "MAX_EXACT_CLIPS", most_exact)
    random, groups = np.random.default_rng(0), np.arange(300) // 5
    x = (random.normal(size=(60, 200))[groups] + random.normal(0, 0.1, (300, 200))).astype("f")
    targets = np.eye(2)[random.integers(2, size=60)][groups]
    ours = ridge.Ridge(x, groups)
    assert (ours.leave_one_out(targets, 0.1).argmax(axis=1) == targets.argmax(axis=1)).mean() < 0.7
    expected = SkRidge(0.1).fit(ours.standardised, targets).predict(ours.standardised)
    assert ours.fit(targets, 0.1)(x) == pytest.approx(expected, abs=2e-3)


def test_the_logistic_head_is_scikit_learns(split):
    x = (split.targets @ np.eye(3, 8) + np.random.default_rng(0).normal(size=(120, 8))).astype("f")
    ours = em.linear_head(x, split, "logistic", 0.1).linear(x)
    scaled = ridge.Ridge(x, split.groups).standardised
    theirs = (
        LogisticRegression(alpha=0.1)
        .fit(scaled, split.targets.argmax(axis=1))
        .predict_proba(scaled)
    )
    assert np.exp(ours) / np.exp(ours).sum(axis=1, keepdims=True) == pytest.approx(theirs, abs=0.01)


def test_a_useless_view_gets_no_weight(split):
    noise = np.random.default_rng(0).normal(size=(2, 120, 8)).astype("f")
    x = 3 * split.targets @ np.eye(3, 8, dtype="f") + noise[0]
    logits = [em.linear_head(features, split).loo_logits for features in (x, noise[1])]
    weights = em.fit_blend_weights(logits, split.targets, multilabel=False, least_share=0.1)
    assert weights.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("verified", "shifts"), [(0, [1, 2]), (40, [1])], ids=["random", "systematic"]
)
def test_vetting_mends_wrong_labels_and_spares_verified_ones(split, verified, shifts):
    given = split.targets.copy()
    for row in [0, *range(verified, len(split), 5)]:
        given[row] = np.roll(split.targets[row], shifts[row % len(shifts)])
    trusted = np.arange(len(split)) < verified
    vetted = em.vet_labels(replace(split, targets=given, verified=trusted)).targets
    assert (vetted[trusted] == given[trusted]).all()
    assert (vetted.argmax(axis=1) == split.targets.argmax(axis=1))[~trusted].mean() > 0.95


def test_vetting_leaves_labels_alone_when_the_sound_says_nothing(split):
    noise = np.random.default_rng(0).normal(size=(len(split), 50))
    vetted = em.vet_labels(replace(split, verified=np.zeros(len(split), bool)), lambda _: noise)
    assert (vetted.targets.argmax(axis=1) == split.targets.argmax(axis=1)).mean() > 0.95
