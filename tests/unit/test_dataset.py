"""Saving and loading the clip table, and the clips and windows that training gets from it."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import beeps, read, tones, write_rows

from earmark.data.dataset import Dataset
from earmark.data.event_windows import as_windows, span_for
from earmark.errors import EarmarkError
from earmark.evaluation.competition import chosen_metric
from earmark.inference.listing import EXPERIMENT_MARKER
from earmark.system.files import read_json, write_json


@pytest.mark.parametrize("name", ["clips.csv", "annotations.csv"])
def test_saving_moves_an_edited_table_aside(tmp_path, name):
    dataset, out = read(beeps(tmp_path / "data", 3)), tmp_path / "out"
    assert dataset.save(out) == [] and read(tmp_path / "data", folds=3).save(out) == []
    (out / name).write_text("my edit")
    assert name in dataset.save(out)[0]
    assert [path.read_text() for path in (out / "replaced").iterdir()] == ["my edit"]
    assert Dataset.load(out).fingerprint == dataset.fingerprint


def test_a_clip_table_for_people_guards_formulas_and_replaces_only_its_own(tmp_path):
    dataset = read(tones(tmp_path / "data", labels=("=1+1", "b"), tests=0))
    for _ in range(2):
        dataset.write_clips(path := tmp_path / "table.csv")
    assert set(pd.read_csv(path)["label"]) == {"'=1+1", "b"}
    path.write_text(path.read_text() + "my note")
    with pytest.raises(EarmarkError, match=r"table\.csv"):
        dataset.write_clips(path)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("cell", "metric"), [("low", "balanced_accuracy"), ("low mid", "map2")])
def test_the_metric_stays_when_the_data_is_gone(tmp_path, version, cell, metric):
    data, out = tones(tmp_path / "data", each=2), tmp_path / "out"
    rows = [("fname", "label"), *[(f"t{n}.wav", cell) for n in range(3)]]
    write_rows(data / "sample_submission.csv", *rows)
    read(data).save(out)
    if version == 2:
        facts = read_json(out / EXPERIMENT_MARKER)
        del facts["submission_cells"], facts["group_rules"]
        write_json(out / EXPERIMENT_MARKER, facts | {"format": 2})
        write_rows(out / "submission.csv", *rows)
    shutil.rmtree(data)
    assert chosen_metric(Dataset.load(out)) == metric


def test_no_window_is_taken_from_an_unknown_span(tmp_path):
    dataset = read(beeps(tmp_path, 2))
    rows = [(0.9, 1.1, "low", 1), (2.9, 3.1, "high", 1), (2.2, 7.8, "high", -1)]
    events = pd.DataFrame(rows, columns=["start", "end", "label", "present"]).assign(fname="0.wav")
    recording = dataset.split(dataset.train[:1], 16000)
    windows = as_windows(replace(dataset, events=events), recording, 1.0)
    by_middle = dict(zip(windows.starts + 0.5, windows.targets.tolist(), strict=True))
    assert by_middle == {0.5: [0, 0], 1: [0, 1], 1.5: [0, 0], 2: [0, 0], 3: [1, 0]}
    assert span_for(events[1:]) == 1 and set(windows.seconds) == {1}


def test_a_balanced_sampler_draws_each_class_equally_often(tmp_path):
    dataset = read(tones(tmp_path, tests=0))
    rows = dataset.train
    clips = dataset.split(rows[(rows["label"] != "low") | (rows["fname"] == "0.wav")], 8000)
    drawn = clips.sampler(size=30, balanced=True)(np.random.default_rng(0))
    assert clips.targets[drawn].sum(axis=0).tolist() == [10, 10, 10]
    assert len(set(clips.sampler(size=17)(np.random.default_rng(0)))) == 17
    assert set(zip(clips.seconds, clips.recorded_rates, strict=True)) == {(0.3, 16000)}
