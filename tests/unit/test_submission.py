from dataclasses import replace

import numpy as np
import pytest
from helpers import earmark, read, tones, write_rows
from sklearn import metrics as sk

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.evaluation import predictions
from earmark.evaluation.competition import chosen_metric, submission
from earmark.evaluation.grading import grade
from earmark.inference.submission_format import positive_class


def write_submission(path, table):
    table.to_csv(path, index=False)


def score_file(*arguments):
    return grade(*arguments).scores


def test_public_private_and_ignored(tmp_path):
    write_rows(
        tmp_path / "truth.csv",
        ("fname", "label", "usage"),
        ("1", "a", "Public"),
        ("2", "a", "Private"),
        ("3", "a", "Private"),
        ("4", "None", "Ignored"),
    )
    write_rows(
        tmp_path / "sub.csv",
        ("fname", "label"),
        ("4", "a b c"),
        ("3", "b b a"),
        ("2", "b a c"),
        ("1", "a b c"),
    )
    scores = score_file(tmp_path / "sub.csv", tmp_path / "truth.csv")["map3"]
    assert scores.to_dict() == pytest.approx({"All": 11 / 18, "Public": 1, "Private": 5 / 12})
    write_rows(tmp_path / "sub.csv", ("fname", "label"), ("1", "a"), ("1", "a"))
    with pytest.raises(EarmarkError, match="repeats 1.*no row for 2, 3"):
        score_file(tmp_path / "sub.csv", tmp_path / "truth.csv")


def test_lwlrap_of_a_column_per_class(tmp_path):
    write_rows(tmp_path / "truth.csv", ("fname", "labels"), ("1", "a,c"), ("2", "b"), ("3", "a,d"))
    write_rows(
        tmp_path / "sub.csv", ("fname", *"abcd"), (1, 9, 7, 5, 1), (2, 8, 6, 3, 2), (3, 1, 4, 3, 2)
    )
    assert score_file(tmp_path / "sub.csv", tmp_path / "truth.csv").at[
        "All", "lwlrap"
    ] == pytest.approx(0.6)


@pytest.mark.parametrize("classes", [("dog", "dog bark", 'café "x", y'), ("NA", "007")])
def test_awkward_labels_are_read_back(tmp_path, classes):
    data = tones(tmp_path / "data", classes, each=2, tests=2)
    write_rows(data / "sample_submission.csv", ("ID", "Guess"), ("t1", "x y z"), ("t0", "x y z"))
    dataset = read(data)
    scores = np.array([[0.2, 0.5, 0.3], [0.6, 0.3, 0.1]])[:, : len(classes)]
    predictions.write(tmp_path / "test.csv", predictions.table(["t0", "t1"], classes, scores))
    table = submission(dataset, predictions.read(tmp_path / "test.csv"))
    assert table["ID"].tolist() == ["t1", "t0"] and table.columns[1] == "Guess"
    write_submission(tmp_path / "sub.csv", table)
    write_rows(tmp_path / "truth.csv", ("ID", "label"), ("t0", classes[1]), ("t1", classes[1]))
    assert score_file(tmp_path / "sub.csv", tmp_path / "truth.csv").at["All", "map3"] == 0.75


def test_a_table_from_predict_is_scored_with_its_paths_and_formula_guards(tmp_path):
    write_rows(tmp_path / "truth.csv", ("fname", "label"), ("=1.wav", "=a"), ("2.wav", "b"))
    rows = [("fname", "'=a", "b"), ("'=1.wav", 0.9, 0.1), ("new/2.wav", 0.2, 0.8)]
    write_rows(tmp_path / "sub.csv", *rows)
    assert score_file(tmp_path / "sub.csv", tmp_path / "truth.csv").at["All", "map3"] == 1
    write_rows(tmp_path / "sub.csv", *rows, ("old/2.wav", 0.9, 0.1))
    with pytest.raises(EarmarkError, match="could be new/2.wav or old/2.wav"):
        score_file(tmp_path / "sub.csv", tmp_path / "truth.csv")


def test_nan_never_becomes_a_prediction():
    with pytest.raises(EarmarkError, match="NaN"):
        predictions.table(["a"], ["x", "y"], np.array([[np.nan, 1]]))


def sampled(folder, classes, header, *cells):
    """Data with two test clips, and a sample submission if there is a header."""
    tones(folder, classes, each=2, tests=2)
    if header:
        write_rows(folder / "sample_submission.csv", header, ("t0.wav", *cells), ("t1.wav", *cells))
    return read(folder)


@pytest.mark.parametrize(
    ("classes", "header", "cells", "metric", "first_row"),
    [
        ("abcd", ("fname", "label"), ["a b c"], "map3", ["b a c"]),
        ("abcd", ("fname", "label"), ["a b"], "map2", ["b a"]),
        (("a a", "b b"), ("fname", "label"), ["a a"], "balanced_accuracy", ["b b"]),
        ("01", ("fname", "target"), ["0"], "balanced_accuracy", ["1"]),
        ("01", ("fname", "probability"), ["0"], "roc_auc", ["0.6"]),
        (("neg", "pos"), ("fname", "hasbird"), ["0.5"], "roc_auc", ["0.6"]),
        (("dog", "rain"), ("fname", "dog"), ["0"], "roc_auc", ["0.25"]),
        ("abc", ("fname", "c", "a", "b"), [0, 0, 0], "balanced_accuracy", ["0.1", "0.25", "0.6"]),
        ("abc", None, [], "balanced_accuracy", ["b"]),
    ],
)
def test_the_sample_decides_the_shape_and_the_metric(
    tmp_path, classes, header, cells, metric, first_row
):
    dataset = sampled(tmp_path, tuple(classes), header, *cells)
    scores = np.tile([0.25, 0.6, 0.1, 0.05][: len(classes)], (2, 1))
    table = submission(dataset, predictions.table(dataset.test.index, dataset.classes, scores))
    assert (chosen_metric(dataset), table.iloc[0, 1:].tolist()) == (metric, first_row)
    assert chosen_metric(replace(dataset, metric="log_loss")) == "log_loss"


@pytest.mark.parametrize(("cell", "metric"), [("a", "balanced_accuracy"), ("a b", "map2")])
def test_an_experiment_keeps_its_metric_away_from_its_data(tmp_path, cell, metric):
    sampled(tmp_path / "data", tuple("abc"), ("fname", "label"), cell).save(tmp_path / "out")
    (tmp_path / "data").rename(tmp_path / "elsewhere")
    assert chosen_metric(Dataset.load(tmp_path / "out")) == metric


def test_fsdkaggle2018_without_its_sample_is_still_map3(tmp_path):
    tones(tmp_path, each=2)
    (tmp_path / "train.csv").rename(tmp_path / "train_post_competition.csv")
    assert chosen_metric(read(tmp_path)) == "map3"


@pytest.mark.parametrize("pair", ["0 1", "no yes", "False True", "no_bird bird", "normal cough"])
def test_the_positive_of_two_classes(pair):
    assert positive_class("probability", sorted(pair.split())) == pair.split()[1]


def test_one_probability_is_scored_as_scikit_learn_does(tmp_path):
    random = np.random.default_rng(0)
    true, found = random.integers(2, size=40), random.random(40).round(2)
    write_rows(tmp_path / "truth.csv", ("fname", "label"), *enumerate(true))
    write_rows(tmp_path / "sub.csv", ("fname", "probability"), *enumerate(found))
    files = tmp_path / "sub.csv", tmp_path / "truth.csv"
    assert score_file(*files).at["All", "roc_auc"] == pytest.approx(sk.roc_auc_score(true, found))
    assert f"{sk.log_loss(true, found):.4f}" in earmark("score", *files, "--metric", "log loss")


@pytest.mark.parametrize(
    "rows",
    [
        [("fname", "label"), (1, "dog rain"), (2, "dog rain")],
        [("fname", "dog", "rain"), (1, 0.9, 0.1), (2, 0.9, 0.1)],
    ],
)
def test_a_truth_label_that_no_class_matches_is_named(tmp_path, rows):
    write_rows(tmp_path / "truth.csv", ("fname", "label"), (1, "Dog"), (2, "Rian"))
    write_rows(tmp_path / "sub.csv", *rows)
    graded = grade(tmp_path / "sub.csv", tmp_path / "truth.csv")
    assert graded.scores.at["All", "map3"] == 0.5
    assert graded.notes[0].endswith("on 1 of 2 clips: Rian.")


def test_labels_are_scored_by_labels_and_never_by_a_metric_of_probabilities(tmp_path):
    true, guessed = "aaaabc", "aaabaa"
    write_rows(tmp_path / "truth.csv", ("fname", "label"), *enumerate(true))
    write_rows(tmp_path / "sub.csv", ("fname", "label"), *enumerate(guessed))
    files = tmp_path / "sub.csv", tmp_path / "truth.csv"
    assert score_file(*files).loc["All"].to_dict() == {
        "clips": 6,
        "balanced_accuracy": 0.25,
        "accuracy": 0.5,
    }
    with pytest.raises(EarmarkError, match="needs probabilities"):
        grade(*files, "auc")


def test_several_labels_are_written_as_the_sample_joins_them_and_blanks_count(tmp_path):
    dataset = sampled(tmp_path / "data", ("a", "b", "a,b"), ("fname", "labels"), "a;b")
    table = predictions.table(
        dataset.test.index, dataset.classes, np.array([[0.9, 0.6], [0.2, 0.1]])
    )
    write_submission(tmp_path / "sub.csv", submission(dataset, table))
    assert (tmp_path / "sub.csv").read_text() == "fname,labels\nt0.wav,a;b\nt1.wav,\n"
    write_rows(tmp_path / "truth.csv", ("fname", "labels"), ("t0.wav", "a"), ("t1.wav", ""))
    assert score_file(tmp_path / "sub.csv", tmp_path / "truth.csv").at["All", "accuracy"] == 0.5
