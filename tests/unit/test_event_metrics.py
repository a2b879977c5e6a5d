import numpy as np
import pandas as pd
import pytest
from helpers import earmark, write_rows
from scipy.optimize import linear_sum_assignment

from earmark.evaluation.event_grading import grade_events
from earmark.evaluation.event_matching import count_matches
from earmark.evaluation.event_metrics import event_scores, matched

COLUMNS = ["fname", "start", "end", "label"]


@pytest.mark.parametrize(
    ("rule", "found", "truth", "counts"),
    [
        ("iou", [(0, 0, 0.3)], [(0, 0, 1)], (1, 0, 0)),
        ("iou", [(0, 0, 0.29)], [(0, 0, 1)], (0, 1, 1)),
        ("iou", [(1, 0, 1)], [(0, 0, 1)], (0, 1, 1)),
        ("iou", [(0, 0, 0.5), (0, 0.5, 1)], [(0, 0, 1)], (1, 1, 0)),
        ("iou", [(0, 0, 2), (0, 0, 1)], [(0, 0, 1), (0, 1, 2)], (2, 0, 0)),
        ("iou", [], [(0, 0, 1)], (0, 0, 1)),
        ("collar", [(0, 1.2, 13)], [(0, 1, 11)], (1, 0, 0)),
        ("collar", [(0, 1.21, 11), (0, 1, 13.1)], [(0, 1, 11)], (0, 2, 1)),
        ("segment", [(0, 0.5, 2), (0, 1, 1.5)], [(0, 1.9, 3.1)], (1, 1, 2)),
    ],
)
def test_counts(rule, found, truth, counts):
    found, truth = (np.array(events, float).reshape(-1, 3) for events in (found, truth))
    assert count_matches(found, truth, rule) == counts


@pytest.mark.parametrize("seed", range(10))
def test_the_matching_is_a_largest_one(seed):
    random = np.random.default_rng(seed)
    starts, lengths = random.uniform(0, 9, (2, 40)), random.exponential(2, (2, 40))
    found, truth = np.stack([random.integers(3, size=(2, 40)), starts, starts + lengths], axis=2)
    shared = np.minimum(found[:, 2:], truth[:, 2]) - np.maximum(found[:, 1:2], truth[:, 1])
    fits = (shared / (lengths[0, :, None] + lengths[1] - shared) >= 0.3) & (
        found[:, :1] == truth[:, 0]
    )
    assert count_matches(found, truth).hits == fits[linear_sum_assignment(fits, True)].sum()


def test_scores_misses_and_false_alarms():
    truth = pd.DataFrame([("a", 0, 1, "x"), ("a", 5, 6, "x"), ("b", 0, 1, "y")], columns=COLUMNS)
    found = pd.DataFrame([("a", 5, 6, "x"), ("b", 0, 1, "y"), ("c", 0, 1, "z")], columns=COLUMNS)
    seconds = pd.Series(600.0, ["a", "b", "c"])
    overall, per_class = event_scores(found, truth, seconds)
    assert overall.loc["event F1", "value"].tolist() == pytest.approx([2 / 3, 5 / 6])
    assert per_class.loc["false alarms an hour", "value"].tolist() == [0, 0, 2]
    assert overall["low"].iloc[0] < 2 / 3 < overall["high"].iloc[0]
    as_one = event_scores(found, truth, seconds, pd.Series(1, seconds.index))[0]
    assert (as_one["low"] == as_one["high"]).all()
    assert [t["matched"].tolist() for t in matched(found, truth)] == [[1, 1, 0], [0, 1, 1]]
    assert event_scores(found[:0], truth, seconds)[0]["value"].iloc[0] == 0


def test_scoring_a_table_against_tracks(tmp_path):
    write_rows(
        tmp_path / "found.csv",
        [*COLUMNS, "score"],
        *[(f"x/{n}.wav", 0, 1, "Owl", 0.9) for n in "abc"],
    )
    (tmp_path / "a.txt").write_text("0\t1\towl\n")
    (tmp_path / "b.txt").write_text("")
    text = earmark("score", tmp_path / "found.csv", tmp_path)
    assert "0.6667" in text and "not scored (1): x/c.wav" in text


def test_the_published_scores_of_dcase(real):
    folder = real("EARMARK_TEST_FORMATS", "dcase")
    scores = grade_events(folder / "predictions0.5.csv", folder / "validation.tsv")[0]["value"]
    assert scores["collar F1"].tolist() == pytest.approx([0.4092, 0.3983], abs=0.001)
    assert scores["event F1", "micro"] == pytest.approx(0.6223, abs=0.001)
