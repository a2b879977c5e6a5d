import numpy as np
import pytest
from helpers import read, tones, write_rows

from earmark.errors import EarmarkError
from earmark.scoring import predictions
from earmark.scoring.submission import score_file, submission, write_submission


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
    write_rows(data / "sample_submission.csv", ("ID", "Guess"), ("t1", "x"), ("t0", "x"))
    dataset = read(data)
    scores = np.array([[0.2, 0.5, 0.3], [0.6, 0.3, 0.1]])[:, : len(classes)]
    predictions.write(tmp_path / "test.csv", predictions.table(["t0", "t1"], classes, scores))
    table = submission(dataset, predictions.read(tmp_path / "test.csv"))
    assert table["ID"].tolist() == ["t1", "t0"] and table.columns[1] == "Guess"
    write_submission(tmp_path / "sub.csv", table)
    write_rows(tmp_path / "truth.csv", ("ID", "label"), ("t0", classes[1]), ("t1", classes[1]))
    assert score_file(tmp_path / "sub.csv", tmp_path / "truth.csv").at["All", "map3"] == 0.75
    with pytest.raises(EarmarkError, match="no row for t1"):
        submission(dataset, predictions.table(["t0"], classes, scores[:1]))


def test_nan_never_becomes_a_prediction():
    with pytest.raises(EarmarkError, match="NaN"):
        predictions.table(["a"], ["x", "y"], np.array([[np.nan, 1]]))
