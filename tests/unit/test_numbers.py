"""Numeric targets: reading them, their folds, metrics, blends, heads and `earmark score`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import clips, read, write_rows
from scipy import stats
from sklearn import kernel_ridge
from sklearn import metrics as reference

import earmark as em
from earmark.data.dataset import Dataset
from earmark.data.folds import assign_folds, quantile_strata
from earmark.errors import EarmarkError
from earmark.evaluation.competition import submission
from earmark.evaluation.grading import grade
from earmark.evaluation.targets import target_of
from earmark.inference.graphs import Graph

WHOLE = ["1", "2", "3", "4", "5", "3"]


def table(folder, header, *columns, sample=None, **options):
    """The data set of a table with these columns. `sample` is a submission's header and row."""
    names = [f"{number}.wav" for number in range(len(columns[0]))]
    clips(folder, *names, *(["t.wav"] if sample else []))
    write_rows(folder / "train.csv", ["fname", *header], *zip(names, *columns, strict=True))
    if sample:
        write_rows(folder / "sample_submission.csv", ["id", *sample[0]], ["t.wav", *sample[1]])
    return read(folder, **options)


@pytest.mark.parametrize(
    ("header", "cells", "more", "reason"),
    [
        ("label", ["1.5", "2", "-3e-1", "4", "5", "3"], {}, "numbers, since they have fractions"),
        ("label", ["1,25", "2", "3,75", "4", "5", "3"], {}, "numbers, since they have fractions"),
        ("label", WHOLE, {}, "classes, since they are whole numbers"),
        ("label", [f"{cell}.0" for cell in WHOLE], {}, "classes, since they are whole numbers"),
        ("GrammarScore", WHOLE, {}, "numbers, since their column is named GrammarScore"),
        ("age_group", WHOLE, {}, "classes, since they are whole numbers"),
        ("label", WHOLE, {"target": "number"}, "numbers, since data.target says so"),
        ("age", WHOLE, {"target": "classes"}, "classes, since data.target says so"),
        ("label", WHOLE, {"sample": (["label"], ["2.5"])}, "numbers, since the sample submission"),
        ("label", WHOLE, {"sample": (["label"], ["1"])}, "classes, since they are whole numbers"),
        ("label", ["0", "1"] * 3, {"sample": (["label"], ["0.5"])}, "classes, since they are"),
    ],
)
def test_the_kind_of_target_and_its_reason(tmp_path, header, cells, more, reason):
    dataset = table(tmp_path, [header], cells, **more)
    assert dataset.summary()["targets"].startswith(reason)
    if dataset.numeric:
        expected = [[float(cell.replace(",", "."))] for cell in cells]
        assert dataset.classes == [header]
        assert dataset.targets(dataset.train["label"]).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "", "4"], "train.csv line 4"),
        (["1.5", "n/a", "3", "4"], "train.csv line 3: label is 'n/a', not a number"),
        (["1.5", "inf", "3", "4"], "line 3: label is 'inf'"),
        (["1,500", "2,250", "300", "4"], "line 2: label is '1,500', which may be in thousands"),
        (["1,2", "2", "1", "2,1"], "Is '1,2' a number or two classes"),
        (["2.5"] * 4, "nothing to learn"),
    ],
)
def test_a_target_that_cant_be_read_is_named(tmp_path, cells, message):
    with pytest.raises(EarmarkError, match=message):
        table(tmp_path, ["label"], cells)


@pytest.mark.parametrize(
    "how",
    [
        {"columns": {"label": "b,a"}},
        {"columns": {"label": ["b", "a"]}},
        {"sample": (["b", "a"], ["0", "0"])},
    ],
)
def test_several_targets_are_named_or_in_the_sample(tmp_path, how):
    dataset = table(tmp_path / "data", ["a", "site", "b"], WHOLE, "xxyyzz", WHOLE[::-1], **how)
    dataset.save(out := tmp_path / "out")
    for own in (dataset, Dataset.load(out)):
        assert own.classes == ["b", "a"]
        assert own.targets(own.train["label"])[:2].tolist() == [[3, 1], [5, 2]]
        assert own.column("site")[:3].tolist() == ["x", "x", "y"]


def test_a_blank_among_several_targets_names_its_column(tmp_path):
    with pytest.raises(EarmarkError, match="line 3: arousal is blank"):
        table(tmp_path, ["valence", "arousal"], WHOLE, ["1", "", *WHOLE[2:]])


def test_folds_share_each_quantile_and_keep_groups():
    groups = np.arange(600) // 3
    values = np.random.default_rng(0).lognormal(size=200)[groups]
    folds = assign_folds(quantile_strata(values[:, None]), np.ones(600), groups, 5)
    assert (pd.crosstab(pd.qcut(values, 10), folds) == 12).all(axis=None)
    assert pd.Series(folds).groupby(groups).nunique().max() == 1


@pytest.mark.parametrize("offset", [0, 1_000_000])
def test_metrics_match_scikit_learn_and_scipy(offset):
    random = np.random.default_rng(0)
    truth = random.integers(1, 6, (200, 2)) + offset
    guess = truth + random.normal(0.3, 1, truth.shape)
    levels = np.arange(-9, 15) + offset
    formulas = {
        "rmse": reference.root_mean_squared_error,
        "MAE": reference.mean_absolute_error,
        "pearson": lambda y, p: stats.pearsonr(y, p)[0],
        "spearman": lambda y, p: stats.spearmanr(y, p)[0],
        "ccc": lambda y, p: (
            2 * np.cov(y, p, ddof=0)[0, 1] / (y.var() + p.var() + (y - p).mean() ** 2)
        ),
        "qwk": lambda y, p: reference.cohen_kappa_score(
            y, np.rint(p).astype(int), labels=levels, weights="quadratic"
        ),
    }
    for name, formula in formulas.items():
        expected = np.mean(list(map(formula, truth.T, guess.T, strict=True)))
        assert em.score(truth, guess, name) == pytest.approx(expected, abs=1e-7)


def test_intervals_and_constant_guesses(tmp_path):
    values = np.random.default_rng(0).normal(50, 10, 40).round(2)
    dataset = table(tmp_path, ["label"], values, folds=4)
    target = target_of(dataset)
    truth, folds = target.truth["label"], target.folds
    others = [truth[folds != fold].mean() for fold in folds]
    assert target.constant_guess()["label"].tolist() == pytest.approx(others)
    scores = target.by_metric(target.truth * 0.5 + np.arange(40)[:, None] % 7 + 22)
    assert ((scores["low"] < scores["score"]) & (scores["score"] < scores["high"])).all()
    assert scores["constant guess"][["pearson", "spearman", "ccc", "qwk"]].tolist() == [0] * 4
    assert target.gain(target.truth + 1, over=target.truth + 3)["gain"] == pytest.approx(2)
    reverse = target_of(replace(dataset, metric="pearson")).interval(-target.truth)
    assert reverse.value == pytest.approx(-1)
    with pytest.raises(EarmarkError, match="data.target=classes"):
        _ = target_of(replace(dataset, metric="accuracy")).metric


def test_a_submission_for_kappa_has_whole_numbers_in_range(tmp_path):
    dataset = table(tmp_path, ["score"], WHOLE, sample=(["Rating"], ["0"]))
    for metric, given, cell in [("", 5.7, "5.7"), ("qwk", 5.7, "5"), ("qwk", 2.6, "3")]:
        predicted = pd.DataFrame({"score": [given]}, ["t.wav"])
        written = submission(replace(dataset, metric=metric), predicted)
        assert written.to_dict("records") == [{"id": "t.wav", "Rating": cell}]


@pytest.mark.parametrize(("count", "low", "high"), [(20, 0.5, 0.65), (20_000, 0.78, 0.82)])
def test_blend_weights_leave_equal_shares_only_with_evidence(count, low, high):
    errors = np.random.default_rng(0).normal(size=(2, count, 1)) * [[[100]], [[200]]]
    weights = em.fit_blend_weights(errors, np.zeros((count, 1)), numeric=True)
    assert weights.sum() == pytest.approx(1)
    assert low < weights[0] < high  # the inverse variances give 0.8


def test_the_kernel_head_matches_scikit_learn_and_its_graph(tmp_path):
    random = np.random.default_rng(0)
    x, new = random.normal(size=(2, 60, 3)).astype("f")
    y = 100 + 10 * np.square(x[:, 0])
    dataset = table(tmp_path, ["label"], y)
    train = dataset.split(dataset.train.loc[[f"{n}.wav" for n in range(60)]], 16000)
    head = em.linear_head(x, train, "kernel", 0.03)
    stage = head.linear
    scaled, scaled_new = ((own - stage.centre) * stage.scale for own in (x, new))
    kernel = reference.pairwise.rbf_kernel(np.vstack([scaled, scaled_new]), scaled, gamma=0.5)
    kernel -= kernel[:60].mean(axis=0) + kernel.mean(axis=1, keepdims=True) - kernel[:60].mean()
    theirs = kernel_ridge.KernelRidge(0.03, kernel="precomputed").fit(kernel[:60], y - y.mean())
    assert stage(new)[:, 0] == pytest.approx(theirs.predict(kernel[60:]) + y.mean(), abs=0.1)
    graph = Graph(stage.to_onnx([], 18).SerializeToString())
    assert graph({"x": new})["y"] == pytest.approx(stage(new), abs=0.01)
    linear = em.linear_head(x, train).loo_logits
    assert (
        em.score(train.targets, head.loo_logits, "rmse")
        < em.score(train.targets, linear, "rmse") / 2
    )


def test_score_reads_numbers_in_any_order(tmp_path):
    truth, given = tmp_path / "truth.csv", tmp_path / "given.csv"
    rows = [("a", 1, 10, "Public"), ("b", 2, 20, "Private"), ("c", 4.5, 30, "Private")]
    write_rows(truth, ("fname", "x", "y", "usage"), *rows, ("d", "", "", "Ignored"))
    write_rows(given, ("fname", "y", "x"), ("c", 33, 4.5), ("b", 17, 2), ("a", 13, 2))
    scores = grade(given, truth).scores
    assert scores["rmse"].tolist() == pytest.approx([(3 + 3**-0.5) / 2, 2, 1.5])
    write_rows(given, ("fname", "x"), ("c", 4), ("b", ""), ("a", 2))
    with pytest.raises(EarmarkError, match="not a number: '', for b"):
        grade(given, truth)


def test_score_takes_whole_numbers_for_classes_unless_told(tmp_path):
    truth, given = tmp_path / "truth.csv", tmp_path / "given.csv"
    write_rows(truth, ("fname", "label"), ("a", 1), ("b", 2), ("c", 3))
    write_rows(given, ("fname", "label"), ("a", 1), ("b", 2), ("c", 6))
    assert grade(given, truth).scores.at["All", "accuracy"] == pytest.approx(2 / 3)
    assert grade(given, truth, "mae").scores.at["All", "mae"] == 1
