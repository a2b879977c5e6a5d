import numpy as np
import pandas as pd
import pytest
from helpers import earmark, write_rows
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest, chi2

from earmark.evaluation.event_fitting import Fitter
from earmark.evaluation.event_grading import grade_events
from earmark.evaluation.event_metrics import event_scores, matched, outcomes
from earmark.evaluation.frame_scores import Track

COLUMNS = ["fname", "start", "end", "label"]


def count_matches(found, truth, rule="iou"):
    """Hits, false alarms and misses."""
    hits, detected, true = map(len, outcomes(found, truth, rule))
    return hits, detected - hits, true - hits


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
    assert count_matches(found, truth)[0] == fits[linear_sum_assignment(fits, True)].sum()


def test_scores_misses_and_false_alarms():
    truth = pd.DataFrame([("a", 0, 1, "x"), ("a", 5, 6, "x"), ("b", 0, 1, "y")], columns=COLUMNS)
    found = pd.DataFrame([("a", 5, 6, "x"), ("b", 0, 1, "y"), ("c", 0, 1, "z")], columns=COLUMNS)
    seconds = pd.Series(600.0, ["a", "b", "c"])
    overall, per_class = event_scores(found, truth, seconds)
    assert overall.loc["event F1", "value"].tolist() == pytest.approx([2 / 3, 5 / 6])
    assert per_class.loc["false alarms an hour", "value"].tolist() == [0, 0, 2]
    assert overall["low"].iloc[0] < 2 / 3 < overall["high"].iloc[0]
    as_one = event_scores(found, truth, seconds, pd.Series(1, seconds.index))[0]
    assert (as_one["low"] < as_one["high"]).all()
    assert [t["matched"].tolist() for t in matched(found, truth)] == [[1, 1, 0], [0, 1, 1]]
    assert event_scores(found[:0], truth, seconds)[0]["value"].iloc[0] == 0


@pytest.mark.parametrize("events", [1, 8, 200])
def test_a_perfect_score_has_exact_bounds(events):
    truth = pd.DataFrame([("ab"[n % 2], n, n + 0.5, "x") for n in range(events)], columns=COLUMNS)
    overall, by_class = event_scores(truth, truth, pd.Series(900.0, ["a", "b"]))
    expected = pytest.approx([1, binomtest(events, events).proportion_ci().low, 1])
    assert overall.loc["event F1", "micro"].tolist() == expected
    assert by_class.loc["event F1", "x"].tolist() == expected
    poisson = chi2.ppf(0.975, 2) / 2 / 0.5
    assert overall.loc["false alarms an hour", "micro"].tolist() == pytest.approx([0, 0, poisson])


def test_unknown_spans_are_not_scored():
    events = [("a", 0, 1, "x", 1), ("a", 0, 20, "x", -1), ("a", 1800, 3600, "", -1)]
    truth = pd.DataFrame(events, columns=[*COLUMNS, "present"])
    times = {0: "x", 10: "x", 11: "y", 30: "x", 2000: "y"}
    found = pd.DataFrame([("a", t, t + 1, label) for t, label in times.items()], columns=COLUMNS)
    assert matched(found, truth)[0]["start"].tolist() == [0, 11, 30]
    scores = event_scores(found, truth, pd.Series({"a": 3600.0}))[0]["value"].xs("micro", level=1)
    assert scores[["recall", "false alarms an hour"]].tolist() == [1, 4]


def fitter(moved=0.0):
    """Twenty events in each of two recordings. One member has a dip in each, and one is noise."""
    logits = np.tile([-4.0] * 4 + [3, 3, 3, -4, 3, 3, 3] + [-4] * 5, 20)[:, None]
    noise = np.random.default_rng(0).normal(0, 9, logits.shape)
    members = {"good": logits, "noise": noise}
    tracks = {k: {name: [Track(own, 0.1)] for name in "ab"} for k, own in members.items()}
    rows = [(name, 1.6 * n + 0.4 + moved * (name == "b"), "x") for name in "ab" for n in range(20)]
    truth = pd.DataFrame(rows, columns=["fname", "start", "label"]).eval("end = start + 0.7")
    return Fitter(tracks, pd.Series(32.0, ["a", "b"]), truth, ["x"], 0.1), truth


def test_fitting_mends_broken_events_and_drops_a_useless_member():
    own, truth = fitter()
    shares, detector = own.fit(np.array([True, False]), (0.5, 0.5), fitted=True)
    found, _ = matched(own.detections(shares, detector), truth)
    assert shares == (1, 0) and len(found) == found["matched"].sum() == 40


def test_settings_owe_nothing_to_the_recordings_that_they_are_scored_on():
    def fit(used, moved):
        return fitter(moved)[0].fit(np.array(used), (0.5, 0.5), fitted=True)

    assert fit([True, False], 0) == fit([True, False], 0.6)
    assert fit([False, True], 0) != fit([False, True], 0.6)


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
