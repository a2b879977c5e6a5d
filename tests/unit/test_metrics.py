from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.evaluation.metrics import METRICS, metric_name, score
from earmark.evaluation.targets import target_of


def truth_of(targets, metric="map3", multilabel=False, groups=None):
    """The target of clips with these labels, and a function from scores to its kind of table."""
    names, classes = pd.Index(map(str, range(len(targets)))), list("abcdefgh")[: targets.shape[1]]
    clips = pd.DataFrame({"fname": names, "split": "train", "verified": 1})
    clips["label"] = [",".join(np.array(classes)[row > 0]) for row in targets]
    clips["source"] = np.arange(len(targets)) if groups is None else groups
    clips["fold"] = clips["source"] // 2 % 2
    dataset = Dataset(clips, Path(), classes, multilabel, "", True, [], {}, [], metric=metric)
    return target_of(dataset), lambda scores: pd.DataFrame(scores, names, classes)


def example(seed, multilabel, clips=200):
    """Unequal classes, and scores of some skill with many ties."""
    random = np.random.default_rng(seed)
    if multilabel:
        targets = (random.random((clips, 4)) < [0.5, 0.3, 0.2, 0.1]).astype(float)
    else:
        targets = np.eye(4)[random.choice(4, clips, p=[0.5, 0.25, 0.15, 0.1])]
    counts = random.integers(1, 7, targets.shape) + 3 * targets
    return targets, counts / (10 if multilabel else counts.sum(axis=1, keepdims=True))


def by_scikit_learn(name, targets, scores, multilabel):
    true = targets if multilabel else targets.argmax(axis=1)
    guessed = scores >= 0.5 if multilabel else scores.argmax(axis=1)

    def each_class(function, values):
        return np.mean([function(*pair) for pair in zip(targets.T, values.T, strict=True)])

    return {
        "lwlrap": lambda: sk.label_ranking_average_precision_score(
            targets, scores, sample_weight=targets.sum(axis=1)
        ),
        "roc_auc": lambda: sk.roc_auc_score(targets, scores),
        "average_precision": lambda: sk.average_precision_score(targets, scores),
        "accuracy": lambda: sk.accuracy_score(true, guessed),
        "macro_f1": lambda: sk.f1_score(true, guessed, average="macro"),
        "balanced_accuracy": lambda: (
            each_class(sk.balanced_accuracy_score, guessed)
            if multilabel
            else sk.balanced_accuracy_score(true, guessed)
        ),
        "log_loss": lambda: (
            each_class(sk.log_loss, scores) if multilabel else sk.log_loss(true, scores)
        ),
    }[name]()


def test_map_matches_the_official_values():
    scores = np.array([[4, 3, 2, 1], [3, 4, 2, 1], [2, 4, 3, 1], [1, 4, 3, 2]])
    targets = np.eye(4)[[0] * 4]
    assert score(targets, scores, "map3") == pytest.approx(11 / 24)
    assert score(targets, scores, "map5") == pytest.approx((1 + 1 / 2 + 1 / 3 + 1 / 4) / 4)
    assert score(np.array([[1, 0, 1, 0]]), scores[:1], "map3") == pytest.approx((1 + 2 / 3) / 2)


def test_lwlrap_matches_the_official_value():
    truths = np.array([[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1]])
    scores = np.array([[9, 7, 5, 1], [8, 6, 3, 2], [4, 3, 2, 1], [1, 4, 3, 2]]) / 10
    assert score(truths, scores, "lwlrap") == pytest.approx(0.6)
    assert score(np.eye(4)[:1], np.ones((1, 4)), "lwlrap") == 1 / 4


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("name", METRICS)
def test_every_metric_matches_scikit_learn(name, multilabel):
    for seed in range(3):
        targets, scores = example(seed, multilabel)
        truth, table = truth_of(targets, name, multilabel)
        expected = pytest.approx(by_scikit_learn(name, targets, scores, multilabel))
        assert truth.score(table(scores)) == expected
        assert truth.interval(table(scores)).value == expected


@pytest.mark.parametrize("name", ["roc_auc", "average_precision", "macro_f1"])
def test_intervals_match_a_plain_bootstrap_of_scikit_learn(name):
    targets, scores = example(0, False, clips=400)
    draws = np.random.default_rng(1).integers(400, size=(150, 400))
    spread = np.std([by_scikit_learn(name, targets[d], scores[d], False) for d in draws])
    truth, table = truth_of(targets, name)
    found = truth.interval(table(scores))
    assert found.high - found.low == pytest.approx(2 * 1.96 * spread, rel=0.2)


def test_a_class_without_positives_is_left_out_of_the_macro_average():
    targets, scores = example(0, True)
    targets[:, 3] = 0
    expected = sk.roc_auc_score(targets[:, :3], scores[:, :3])
    assert score(targets, scores, "roc_auc") == pytest.approx(expected)


def test_figures_by_class_and_confused_pairs():
    targets, scores = example(0, False)
    truth, table = truth_of(targets)
    true, guessed = targets.argmax(axis=1), scores.argmax(axis=1)
    expected = [*sk.precision_recall_fscore_support(true, guessed, average=None)]
    expected.append(sk.roc_auc_score(targets, scores, average=None))
    found = truth.by_class(table(scores))[["precision", "recall", "f1", "clips", "roc_auc"]]
    assert pytest.approx(np.array(expected)) == found.to_numpy().T
    counts = sk.confusion_matrix(true, guessed)
    assert (truth.confusion(table(scores)).to_numpy() == counts).all()
    pairs = truth.confused_pairs(table(scores))
    assert (
        pairs["clips"].sum() == (true != guessed).sum() and pairs["clips"].is_monotonic_decreasing
    )
    for pair in pairs.itertuples():
        row, column = "abcd".index(pair.label), "abcd".index(pair.guess)
        assert pair.share == pytest.approx(counts[row, column] / counts[row].sum())


@pytest.mark.parametrize(("clips", "each"), [(400, 1), (400, 10), (100_000, 10)])
def test_intervals_are_drawn_by_group(clips, each):
    right = np.repeat(np.arange(clips // each) % 2, each)
    truth, table = truth_of(np.eye(2)[[1] * clips], "accuracy", groups=np.arange(clips) // each)
    found = truth.interval(table(np.eye(2)[right]))
    assert found.high - found.low == pytest.approx(1.96 / (clips / each) ** 0.5, rel=0.15)


@pytest.mark.parametrize("name", ["map3", "log_loss"])
def test_one_clip_gained_is_noise_and_thirty_are_not(name):
    targets = np.eye(2)[np.arange(100) % 2]
    truth, table = truth_of(targets, name)
    each = 1 / 2 if name == "map3" else np.log(9)
    for wrong, verdict in ((1, "within noise"), (30, "more than noise")):
        worse = np.vstack([1 - targets[:wrong], targets[wrong:]])
        gain = truth.gain(table(0.1 + 0.8 * targets), over=table(0.1 + 0.8 * worse))
        assert (gain["gain"], gain["verdict"]) == (pytest.approx(each * wrong / 100), verdict)


def test_usual_spellings_of_metrics():
    usual = ["MAP@5", "macro ROC-AUC", "F1", "log loss", "Balanced accuracy", ""]
    names = ["map5", "roc_auc", "macro_f1", "log_loss", "balanced_accuracy", ""]
    assert [metric_name(text) for text in usual] == names == [metric_name(n) for n in names]
    with pytest.raises(EarmarkError, match="Did you mean 'accuracy'"):
        metric_name("acuracy")


@pytest.mark.parametrize("clips", [4, 40, 400])
def test_a_perfect_score_has_the_exact_binomial_bound(clips):
    targets = np.eye(2)[np.arange(clips) % 2]
    truth, table = truth_of(targets, "accuracy")
    right, wrong = table(targets), table(1 - targets)
    assert truth.interval(right).low == pytest.approx(binomtest(clips, clips).proportion_ci().low)
    assert (truth.gain(right, over=wrong)["verdict"] == "more than noise") == (clips > 4)


def test_score_takes_usual_spellings_and_names_a_wrong_shape():
    targets, scores = example(0, False)
    assert score(targets, scores, "MAP@3") == score(targets, scores, "map3")
    with pytest.raises(EarmarkError, match=r"\(200,\) and \(200, 4\)"):
        score(targets.argmax(axis=1), scores, "accuracy")
