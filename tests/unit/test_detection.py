"""From annotations to targets, and from frames' scores to fitted events."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import beeps, read, tone
from tone_model import RATE, loudness_detector

import earmark
from earmark.data import decoded
from earmark.data.event_windows import as_windows
from earmark.evaluation import frame_scores
from earmark.evaluation.frame_scores import Track
from earmark.inference import decode, detection
from earmark.inference.cards import Detector

PLAIN = Detector(0.1, [0.5, 0.5], margin=0)


def found(runs, **settings):
    return np.vstack([*detection.detections(runs, replace(PLAIN, **settings))]).tolist()


def scores(*rows):
    """A class for each string, with a tenth for each digit."""
    return np.array([[int(digit) / 10 for digit in row] for row in rows]).T


def test_runs_become_events_in_order_of_their_starts():
    given = [scores("0009909900", "0888800000")]
    assert found(given) == [[1, 0.1, 0.5, 0.8], [0, 0.3, 0.5, 0.9], [0, 0.6, 0.8, 0.9]]
    assert found(given, gap=1)[1] == [0, 0.3, 0.8, 0.72]
    assert found(given, shortest=3) == found(given, thresholds=[0.95, 0.5]) == found(given)[:1]
    assert found(given, margin=2)[0] == [1, 0, 0.7, 0.8]


def test_exclusive_classes_give_a_wavering_run_to_the_likeliest():
    given = [scores("0662660", "0337330")]
    assert len(found(given)) == 3
    assert found(given, exclusive=True) == [[0, 0.1, 0.6, 0.52]]


@pytest.mark.parametrize("exclusive", [False, True])
def test_events_are_the_same_however_the_frames_arrive(exclusive):
    random = np.random.default_rng(0)
    given = np.repeat(random.random((400, 2)) < 0.1, 7, axis=0) * random.uniform(0.3, 1, (2800, 2))
    settings = {"smoothing": 5, "gap": 2, "margin": 1, "exclusive": exclusive}
    whole = found([given], **settings)
    assert len(whole) > 30
    for count in (61, 2800):
        assert sorted(found(np.array_split(given, count), **settings)) == sorted(whole)


def test_a_sound_that_never_pauses_is_not_held_whole(monkeypatch):
    monkeypatch.setattr(detection, "LONGEST_FRAMES", 25)
    events = np.array(found([scores("9" * 10, "0" * 10)] * 9))
    assert events[:, 1:3].tolist() == [[0, 5], [5, 9]]


def hiss(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.003, round(seconds * RATE))


def zeros(seconds):
    return np.zeros(round(seconds * RATE))


def beep():
    return tone(1000, 0.05, RATE)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return earmark.load(loudness_detector(tmp_path_factory.mktemp("detector")))


@pytest.mark.parametrize(
    "parts",
    [
        [zeros(5)],
        [zeros(5) + 0.2],
        [hiss(0.01)],
        [hiss(0.05)],
        [hiss(3.003), zeros(1), hiss(3)],
        [zeros(1), hiss(2), zeros(1)],
        [hiss(0.1), zeros(5)],
        [hiss(2), zeros(0.5), hiss(0.15), zeros(0.5), hiss(2)],
        [hiss(0.2), zeros(0.05)] * 20,
        [hiss(3) + 0.05, zeros(300), hiss(3) + 0.05],
        [zeros(90.1), hiss(3)],
    ],
)
def test_digital_silence_and_its_edges_give_no_events(model, parts):
    assert model.events(np.concatenate(parts), RATE).empty


@pytest.mark.parametrize(
    ("parts", "starts"),
    [
        ([hiss(1), beep(), hiss(0.95), zeros(2), hiss(1), beep(), hiss(1)], [1, 5]),
        ([zeros(1), beep(), zeros(1.95), beep(), zeros(1)], [1, 3]),
        ([hiss(0.1), beep(), hiss(0.07)], [0.1]),
        ([hiss(89.975), beep(), hiss(109.975), beep(), hiss(1)], [89.975, 200]),
    ],
)
def test_sounds_keep_their_times_beside_silence_and_across_pieces(model, parts, starts):
    events = model.events(np.concatenate(parts), RATE)
    assert events["start"].tolist() == pytest.approx(starts, abs=0.02)
    assert (events["end"] - events["start"]).between(0.04, 0.08).all()


def test_a_short_clip_is_tagged_as_the_same_sound_at_full_length(model):
    window = model.ensemble.networks[0].windows.length / RATE
    short, full = (model.predict(hiss(seconds), RATE) for seconds in (window / 4, window))
    assert short.to_numpy() == pytest.approx(full.to_numpy(), abs=0.05)


def test_events_away_from_a_dropout_are_those_of_the_whole_recording(model):
    whole = hiss(10) * np.random.default_rng(0).choice([1, 9], 800, p=[0.9, 0.1]).repeat(100)
    holed = np.r_[whole[: 3 * RATE], zeros(1.033), whole[round(4.033 * RATE) :]]
    later = [model.events(x, RATE).query("start > 4.5").iloc[:, 1:] for x in (whole, holed)]
    assert len(later[0]) > 10
    pd.testing.assert_frame_equal(*(x.reset_index(drop=True) for x in later), atol=1e-3)


def test_a_long_sound_in_silence_does_not_hide_brief_ones(model):
    parts = [zeros(1), beep(), zeros(0.95), beep(), zeros(0.95), tone(500, 2, RATE), zeros(1)]
    starts = model.events(np.concatenate(parts), RATE)["start"]
    assert starts[:2].tolist() == pytest.approx([1, 2], abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_runs_agree_with_a_regular_expression(seed):
    random, gap = np.random.default_rng(seed), seed % 3
    active = random.random((4, 30)) < 0.3
    texts = ["".join(map(str, row.astype(int))) for row in active]
    pattern = re.compile(f"1(0{{0,{gap}}}1)*")
    expected = [(row, *m.span()) for row, text in enumerate(texts) for m in pattern.finditer(text)]
    assert list(zip(*detection.runs(active, gap), strict=True)) == expected


def test_tracks_of_different_steps_blend_over_time(tmp_path):
    ramp = lambda step: ((np.arange(round(4 / step)) + 0.5) * step - 2)[:, None]  # noqa: E731
    frame_scores.write(tmp_path, "oof", 0.5, [("a", np.array_split(ramp(0.5), 3))])
    tracks = [(frame_scores.read(tmp_path, "oof")["a"], 0.25), (Track(ramp(0.1), 0.1), 0.75)]
    blend = np.vstack([*frame_scores.blended(tracks, 0.1)])
    np.testing.assert_allclose(blend[3:-3], 1 / (1 + np.exp(-ramp(0.1)[3:-3])), atol=1e-3)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return read(beeps(tmp_path_factory.mktemp("beeps"), recordings=2))


def test_windows_carry_the_events_at_their_middles(dataset):
    windows = as_windows(dataset, dataset.split(dataset.train, 16000), 1.0)
    assert 0 < windows.targets.any(axis=1).mean() < 1
    for name, start, own in zip(windows.names, windows.starts, windows.targets, strict=True):
        events = dataset.events[dataset.events["fname"] == name]
        near = events[(events["start"] < start + 0.625) & (events["end"] > start + 0.375)]
        assert set(near["label"]) == set(np.array(dataset.classes)[own > 0])


def test_an_annotated_recording_may_be_longer_than_a_clip_and_than_memory(tmp_path, monkeypatch):
    path = beeps(tmp_path, recordings=2) / "0.wav"
    audio_id = decoded.decode_clip(path, [8000], "robust")["audio_id"]
    held = decoded.cached_wave(path, audio_id, 8000, "robust").normalised()
    monkeypatch.setenv("EARMARK_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(decoded, "MOST_BYTES_HELD", 1000)
    monkeypatch.setattr(decode, "MAX_CLIP_HOURS", 1 / 3600)
    spooled = decoded.cached_wave(path, audio_id, 8000, "robust").normalised()
    np.testing.assert_allclose(spooled, held, atol=1e-4)
    with pytest.raises(decode.ClipTooLongError):
        decoded.decode_clip(path, [8000], "robust")
