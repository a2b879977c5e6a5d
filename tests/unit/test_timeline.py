"""Cutting a stream into windows, timelines, and the files that `predict` writes."""

import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from helpers import rows_of
from tone_model import record, tone_model

import earmark
from earmark.commands.predict import predict
from earmark.errors import EarmarkError
from earmark.inference.cards import Card
from earmark.inference.ensemble import Ensemble
from earmark.inference.waves import Wave
from earmark.inference.windows import Windows, cut_stream


def arriving(seed):
    random = np.random.default_rng(seed)
    samples = random.uniform(-1, 1, random.integers(2, 9000)).astype("f")
    parts = np.split(samples, np.unique(random.integers(1, len(samples), 6)))
    return samples, ({1000: part, 2000: part.repeat(2)} for part in parts)


@pytest.mark.parametrize("seed", range(8))
def test_windows_do_not_depend_on_how_the_audio_arrives(seed):
    samples, parts = arriving(seed)
    pieces = list(cut_stream(parts, 2.0, 0.5, full_last=True))
    last = max(len(samples) - 2000, 0)
    assert [round(1000 * piece.start) for piece in pieces] == sorted({*range(0, last, 500), last})
    for piece in pieces:
        expected = samples[round(1000 * piece.start) :][:2000].tolist()
        assert piece.samples[1000].tolist() == piece.samples[2000][::2].tolist() == expected


@pytest.mark.parametrize("seed", range(8))
def test_pieces_make_up_the_recording(seed):
    samples, parts = arriving(seed)
    pieces = [piece.samples[1000] for piece in cut_stream(parts, 1.0, 1.0)]
    assert np.concatenate(pieces).tolist() == samples.tolist()


@pytest.mark.parametrize(("length", "starts"), [(5, [0]), (22, [0, 10]), (23, [0, 10, 13])])
def test_a_last_window_that_adds_little_can_be_left_out(length, starts):
    wave = Wave(np.ones(length, np.int16), 1.0)
    assert Windows(10, 10, skip_tail=3).starts(wave).tolist() == starts
    wave.codes[-1] = -3
    assert Windows(10, 10, skip_tail=3).starts(wave)[-1] == max(length - 10, 0)


@pytest.fixture
def run(tmp_path):
    model = tone_model(tmp_path / "model", classes=("low", "=mid", "high"))
    audio = record(tmp_path / "@night.wav", (0, 4), (None, 2), (1, 2), (2, 3))
    return lambda *options: predict(list(map(str, [model, audio, *options])))


def test_a_timeline_its_track_and_a_search_agree(tmp_path, run):
    run("--csv", tmp_path / "t.csv", "--audacity", tmp_path / "t.txt")
    rows = rows_of(tmp_path / "t.csv")
    assert [row["label"] for row in rows] == ["low", "low", "", "'=mid", "high", "high"]
    assert rows[0]["fname"] == "'@night.wav" and "'=mid" in rows[0]
    track = "0.000\t4.000\tlow\n6.000\t8.000\t=mid\n8.000\t11.000\thigh\n"
    assert (tmp_path / "t.txt").read_text() == track
    events = earmark.load(tmp_path / "model").events(tmp_path / "@night.wav")
    assert events[["start", "end"]].to_numpy().tolist() == [[0, 4], [6, 8], [8, 11]]


@pytest.mark.parametrize("pause", [1, 2, 3, 4])
def test_overlapping_windows_that_touch_are_one_event(tmp_path, pause):
    model = earmark.load(tone_model(tmp_path / "model"))
    audio = record(tmp_path / "a.wav", (0, 3), (None, pause + 1), (0, 3))
    events = model.events(audio, hop=1, threshold=0.4)
    windows = model.timeline(audio, hop=1, threshold=0.4)
    labelled = windows.index[windows["label"] == "low"].tolist()
    breaks = sum(a[1] < b[0] for a, b in pairwise(labelled))
    assert len(events) == breaks + 1 and events["end"].max() == 7 + pause
    assert events["score"].max() == pytest.approx(windows["low"].max(), abs=1e-4)


def test_a_moment_of_audio_has_no_events(tmp_path):
    model = earmark.load(tone_model(tmp_path / "model"))
    assert model.events(record(tmp_path / "a.wav", (0, 0.05)), threshold=0).empty


def test_scores_of_clips_are_guarded_against_formulas(tmp_path, run):
    run("--csv", tmp_path / "s.csv")
    assert (tmp_path / "s.csv").read_text().startswith("fname,low,'=mid,high\n'@night.wav,0.")


@pytest.mark.parametrize(
    ("option", "name"), [("--csv", "s.csv"), ("--audacity", "t.txt"), ("--plot", "p.svg")]
)
def test_only_an_untouched_output_is_replaced(tmp_path, run, option, name):
    run(option, path := tmp_path / name)
    run(option, path, "--timeline", "--window", 1)
    for theirs in (path.read_bytes().replace(b"low", b"owl"), b""):
        path.write_bytes(theirs)
        with pytest.raises(EarmarkError, match="edited since"):
            run(option, path)
        assert path.read_bytes() == theirs
    assert not list(tmp_path.glob("*.bak"))


def test_a_pickle_of_another_python_is_refused_unread(tmp_path):
    card = Card.read(tone_model(tmp_path))  # its file is no pickle, so reading it would say so

    def load(python):
        network = replace(card.networks[0], windows=None, python=python)
        Ensemble(replace(card, networks=[network]), threads=1, trust_code=True)

    with pytest.raises(EarmarkError, match=r"under Python 3\.9, .*export.*train"):
        load("3.9")
    with pytest.raises(EarmarkError, match="doesn't load"):
        load(f"3.{sys.version_info.minor}")
