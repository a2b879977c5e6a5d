"""`predict --like`, and the scoring of its rows."""

import birdclef
import numpy as np
import pytest
from helpers import earmark, read, rows_of, write_rows
from sklearn.metrics import roc_auc_score
from tone_model import CLASSES, record, tone_model

from earmark.commands.predict import predict
from earmark.errors import EarmarkError
from earmark.evaluation import predictions
from earmark.evaluation.competition import chosen_metric, submission
from earmark.evaluation.grading import grade
from earmark.inference import decode
from earmark.inference.submission_format import window_ends


def submit(folder, *sample, **model):
    (folder / "test").mkdir(exist_ok=True)
    write_rows(folder / "sample.csv", *sample)
    words = [tone_model(folder / "model", **model), folder / "test"]
    predict([*map(str, words), f"--like={folder}/sample.csv", f"--csv={folder}/sub.csv"])
    assert list(rows_of(folder / "sub.csv")[0]) == list(sample[0])
    return {name: cells for name, *cells in map(dict.values, rows_of(folder / "sub.csv"))}


def windows(stem, count):
    return [f"{stem}_{5 * n + 5}" for n in range(count)]


def window_sample(rows):
    return [("row_id", *CLASSES), *((row, 0.3, 0.3, 0.3) for row in rows)]


@pytest.mark.parametrize(
    ("header", "cells", "multilabel", "expected"),
    [
        (["label"], ["low mid"], False, ["high"]),
        (["label"], ["low"], False, "high"),
        (["labels"], ["low;mid"], True, "high"),
        (["high"], [0.5], False, [1]),
        (["mid", "High", "low"], [0, 0, 0], False, [0, 1, 0]),
    ],
)
def test_the_sample_decides_the_cells(tmp_path, header, cells, multilabel, expected):
    record(tmp_path / "test/a.wav", (2, 1))
    record(tmp_path / "test/spare.wav", (0, 1))
    (tmp_path / "test/bad.wav").write_text("no audio")
    rows = [(name, *cells) for name in ("bad", "missing", "a")]
    made = submit(tmp_path, ("ID", *header), *rows, multilabel=multilabel)
    assert list(made) == ["bad", "missing", "a"] and made["bad"] == made["missing"]
    if expected == ["high"]:
        assert made["a"][0].split()[0] == "high" and len(made["a"][0].split()) == 2
    elif isinstance(expected, str):
        assert made["a"] == [expected]
    else:
        assert list(map(float, made["a"])) == pytest.approx(expected, abs=0.01)


def test_rows_find_files_by_their_folders_and_silence_gets_whole_probabilities(tmp_path):
    record(tmp_path / "test/one/a.wav", (0, 1))
    record(tmp_path / "test/two/a.wav", (1, 1))
    record(tmp_path / "test/quiet.wav", (None, 1))
    rows = [(name, 0, 0, 0) for name in ("two/a.wav", "test/one/a", "quiet.ogg")]
    scores = np.array(list(submit(tmp_path, ("fname", *CLASSES), *rows).values()), float)
    assert scores[:2].argmax(axis=1).tolist() == [1, 0]
    assert scores.sum(axis=1) == pytest.approx(1)
    with pytest.raises(EarmarkError, match="could be"):
        submit(tmp_path, ("fname", "label"), ("a.wav", "low"))


def test_a_sample_of_stand_ins_gives_each_file_a_row(tmp_path):
    record(tmp_path / "test/a.wav", (1, 1))
    assert submit(tmp_path, ("id", "label"), ("example", "low")) == {"a": ["mid"]}


def test_a_row_for_each_window(tmp_path):
    sample = window_sample(windows("example", 3))
    assert list(submit(tmp_path, *sample)) == windows("example", 3)
    record(tmp_path / "test/a.wav", (0, 5), (2, 55.4))
    record(tmp_path / "test/b.wav", (1, 60))
    (tmp_path / "test/bad.ogg").write_text("no audio")
    record(tmp_path / "test/short.wav", (0, 5), (1, 3))
    made = submit(tmp_path, *sample)
    assert list(made) == [
        row
        for stem in ("a", "b", "bad", "short")
        for row in windows(stem, 2 if "s" in stem else 12)
    ]
    best = {row: np.array(cells, float).argmax() for row, cells in made.items()}
    assert [best[row] for row in ("a_5", "a_10", "a_60", "short_10")] == [0, 2, 2, 1]
    assert float(made["short_10"][0]) < 0.01  # none of the window before it is heard


def test_a_complete_sample_gives_exactly_its_rows(tmp_path):
    record(tmp_path / "test/a.wav", (0, 19))
    record(tmp_path / "test/b.wav", (1, 4))
    rows = [*windows("gone", 2), *windows("b", 2), *windows("a", 2)]
    assert list(submit(tmp_path, *window_sample(rows))) == rows


def test_a_recording_that_the_sample_lacks_gets_no_rows(tmp_path, capsys):
    for stem in ("a", "b", "extra"):
        record(tmp_path / f"test/{stem}.wav", (1, 10))
    rows = [*windows("B", 2), *windows("a", 2)]
    made = submit(tmp_path, *window_sample(rows))
    assert list(made) == rows and float(made["B_10"][1]) > 0.99
    assert "no row (1): extra" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sample", "seconds", "count"),
    [(["a_5", "a_10", "b_5"], 60, 48), (["a_5", "b_5", "c_5"], 5, 3), (["x_5", "y_5"] * 3, 5, 4)],
)
def test_only_example_rows_are_expanded(sample, seconds, count):
    assert len(window_ends(dict.fromkeys("abcd", seconds), 5, sample)) == count


def test_a_submission_has_names_as_they_are(tmp_path):
    record(tmp_path / "test/-a.wav", (1, 1))
    assert submit(tmp_path, ("fname", "label"), ("-a.wav", "low")) == {"-a.wav": ["mid"]}


def test_three_sample_rows_and_600_hidden_files():
    hidden = {f"s{number}": 60.02 for number in range(600)}
    assert len(set(window_ends(hidden, 5, windows("s0", 3)))) == 7200


def test_only_our_own_submission_is_replaced_and_another_competition_is_refused(tmp_path):
    record(tmp_path / "test/a.wav", (1, 1))
    with pytest.raises(EarmarkError, match="not classes of the model: owl"):
        submit(tmp_path, ("fname", "low", "owl"), ("a.wav", 0, 0))
    submit(tmp_path, ("fname", "label"), ("a.wav", "low"))
    (tmp_path / "sub.csv").write_text("fname,label\na.wav,high\n")
    with pytest.raises(EarmarkError, match="edited since"):
        submit(tmp_path, ("fname", "label"), ("a.wav", "low"))


def test_a_clip_that_is_too_long_or_unreadable_does_not_end_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(decode, "MAX_CLIP_HOURS", 2 / 3600)
    record(tmp_path / "test/a.wav", (0, 3))
    (tmp_path / "test/b.wav").write_text("no audio")
    (tmp_path / "test/c.wav").symlink_to("nowhere")
    record(tmp_path / "test/d.wav", (0, 1))
    predict([str(tone_model(tmp_path / "m")), str(tmp_path / "test"), f"--csv={tmp_path}/p.csv"])
    assert [bool(row["low"]) for row in rows_of(tmp_path / "p.csv")] == [False, False, False, True]


@pytest.mark.parametrize("options", ["--like s.csv", "--format raven", "--events e --timeline"])
def test_an_option_that_would_be_ignored_is_refused(options):
    assert options.split()[0] in earmark("predict", "o", "a", *options.split(), ok=False)


def test_the_runner_gives_the_samples_rows_while_the_test_folder_is_empty(tmp_path):
    dataset = read(birdclef.generated(tmp_path))
    table = submission(dataset, predictions.table([], dataset.classes, np.zeros(0)))
    assert table["row_id"].tolist() == windows("soundscape_0", 3)
    assert chosen_metric(dataset) == "roc_auc"


def test_window_rows_are_scored_against_every_kind_of_truth(tmp_path):
    random, rows = np.random.default_rng(0), [*windows("a", 12), *windows("b_2", 12)]
    scores, true = random.random((24, 3)).round(3), random.random((24, 3)) < 0.4
    write_rows(tmp_path / "sub.csv", ("row_id", *CLASSES), *zip(rows, *scores.T, strict=True))
    heard = [np.array(CLASSES)[row].tolist() for row in true]
    files = ["a.ogg"] * 12 + ["b_2.ogg"] * 12
    listed = [(files[at], at % 12, heard[at] or ["nocall"]) for at in range(20)]
    birdclef.soundscape_labels(tmp_path, listed)
    truth = tmp_path / "train_soundscapes_labels.csv"
    expected = roc_auc_score(true[:20], scores[:20])
    assert f"{expected:.4f}" in earmark("score", tmp_path / "sub.csv", truth)

    spans = [
        (files[at], at % 12 * 5 + 1, at % 12 * 5 + 2.5, label)
        for at in range(24)
        for label in heard[at]
    ]
    write_rows(tmp_path / "spans.csv", ("fname", "start", "end", "label"), *spans)
    write_rows(tmp_path / "marks.csv", ("row_id", *CLASSES), *zip(rows, *true.T * 1, strict=True))
    for name in ("spans.csv", "marks.csv"):
        graded = grade(tmp_path / "sub.csv", tmp_path / name).scores
        assert graded.columns[1] == "roc_auc"
        assert graded.at["All", "roc_auc"] == pytest.approx(roc_auc_score(true, scores))
    birdclef.soundscape_labels(tmp_path, [*listed, ("c.ogg", 0, ["low"])])
    with pytest.raises(EarmarkError, match="no row for c_5"):
        grade(tmp_path / "sub.csv", truth)
