import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from earmark.scoring import metrics


def truth_of(targets, multilabel=False, sources=None):
    names, classes = pd.Index(map(str, range(len(targets)))), list("abcdefgh")[: targets.shape[1]]
    sources = np.arange(len(targets)) if sources is None else sources
    truth = metrics.Truth(names, targets, sources, classes, multilabel)
    return truth, lambda scores: pd.DataFrame(scores, names, classes)


def test_map3_matches_the_official_values():
    guesses = ["012", "102", "120", "123"]
    assert np.mean([metrics.average_precision("0", g) for g in guesses]) == pytest.approx(11 / 24)
    assert metrics.average_precision("0", "110") == pytest.approx(1 / 3)
    scores = np.array([[4, 3, 2, 1], [3, 4, 2, 1], [2, 4, 3, 1], [1, 4, 3, 2]])
    assert metrics.score(np.eye(4)[[0] * 4], scores, "map3") == pytest.approx(11 / 24)


def test_lwlrap_matches_the_official_value():
    truths = np.array([[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1]])
    scores = np.array([[9, 7, 5, 1], [8, 6, 3, 2], [4, 3, 2, 1], [1, 4, 3, 2]]) / 10
    assert metrics.score(truths, scores, "lwlrap") == pytest.approx(0.6)


@pytest.mark.parametrize("seed", range(5))
def test_scores_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels, scores = random.choice(5, 200, p=[0.6, 0.2, 0.1, 0.05, 0.05]), random.random((200, 5))
    truth, table = truth_of(np.eye(5)[labels])
    by_class, guesses = truth.by_class(table(scores)), scores.argmax(axis=1)
    assert by_class["f1"].mean() == pytest.approx(sk.f1_score(labels, guesses, average="macro"))
    assert by_class["recall"].mean() == pytest.approx(sk.balanced_accuracy_score(labels, guesses))
    assert np.average(by_class["map3"], weights=by_class["clips"]) == pytest.approx(
        truth.score(table(scores))
    )
    assert (truth.confusion(table(scores)).to_numpy() == sk.confusion_matrix(labels, guesses)).all()
    several = (random.random((200, 5)) < 0.3).astype(float)
    expected = sk.label_ranking_average_precision_score(
        several, scores, sample_weight=several.sum(axis=1)
    )
    assert metrics.score(several, scores, "lwlrap") == pytest.approx(expected)


def test_intervals_are_drawn_by_source():
    right = np.repeat(np.arange(40) % 2, 10).astype(float)
    alone = metrics.bootstrap(right, np.ones(400), np.arange(400))
    grouped = metrics.bootstrap(right, np.ones(400), np.arange(400) // 10)
    assert alone.high - alone.low == pytest.approx(2 * 1.96 * 0.5 / 400**0.5, rel=0.15)
    assert grouped.high - grouped.low == pytest.approx(2 * 1.96 * 0.5 / 40**0.5, rel=0.15)


def test_one_clip_gained_is_noise_and_thirty_are_not():
    targets = np.eye(2)[np.arange(100) % 2]
    truth, table = truth_of(targets)
    for wrong, verdict in ((1, "within noise"), (30, "more than noise")):
        worse = np.vstack([1 - targets[:wrong], targets[wrong:]])
        gain = truth.gain(table(targets), over=table(worse))
        assert (gain.value, gain.verdict) == (pytest.approx(wrong / 200), verdict)
