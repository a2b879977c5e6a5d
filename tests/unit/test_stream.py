"""Live audio gives the events of the same audio as a file, soon after each ends."""

import gc
import io
import signal
import struct
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from helpers import tone
from tone_model import RATE, loudness_detector, record, tone_model

import earmark
from earmark.inference.cards import CARD, Card, Detector, Network
from earmark.inference.events import delay
from earmark.inference.windows import Windows
from earmark.readers.demo import write_wav
from earmark.saving import _low_latency

KINDS = ("frames", "smoothed", "shifted", "spans", "clips")


def model_of(kind, folder):
    if kind in ("frames", "smoothed", "shifted"):
        card = Card.read(loudness_detector(folder))
    else:
        card = Card.read(tone_model(folder, multilabel=True))
    if kind == "smoothed":
        card = replace(card, detector=replace(card.detector, smoothing=3, gap=4, margin=2))
    if kind == "shifted":
        card = replace(card, networks=[replace(card.networks[0], shift=0.05)])
    if kind == "spans":
        networks = [replace(card.networks[0], span=0.5)]
        card = replace(card, networks=networks, detector=Detector(1 / 32, [0.5] * 3))
    (folder / CARD).write_text(card.text(folder))
    return earmark.load(folder)


def scene(random, rate, seconds=12, dropouts=True):
    """Tones in noise with an offset, and dropouts of many lengths."""
    x = random.normal(0.02, 0.003, seconds * rate)
    for at in random.uniform(0, seconds - 1, seconds):
        sound = tone(random.choice([400, 800, 1600]), random.choice([0.05, 0.08, 0.7]), rate)
        x[int(at * rate) :][: len(sound)] += sound / 2
    for at in random.uniform(0, seconds, random.choice([0, 3, 12]) if dropouts else 0):
        x[int(at * rate) :][: int(random.exponential(0.5) * rate)] = 0
    return x.astype(np.float32)


def assert_same(events, table):
    events = sorted(events, key=lambda event: (event.start, event.label))
    assert [event[:3] for event in events] == list(table.iloc[:, 1:4].itertuples(index=False))
    assert [event.score for event in events] == pytest.approx(list(table["score"]), abs=2e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_events_are_the_same_however_the_audio_is_cut(tmp_path, kind, seed):
    model, random = model_of(kind, tmp_path), np.random.default_rng(seed)
    rate = (RATE, 11025, 44100, RATE)[seed]
    audio = scene(random, rate, 100 if seed == 3 else 12)
    if seed % 2:
        audio = np.c_[audio, random.normal(0, 0.001, len(audio)) - audio]
    settings = {"window": 0.5, "hop": 0.25} if kind == "clips" else {}
    expected = model.events(audio, rate, **settings)
    assert len(expected)
    for count in (1, 9, 300):
        cuts = random.integers(0, len(audio), count)
        pieces = np.split(audio, np.sort(np.r_[0, 1, cuts, cuts[0] + 1]))
        stream = model.stream(rate, **settings)
        events = [event for piece in pieces for event in stream.push(piece)] + stream.close()
        assert_same(events, expected)
        assert [event.end for event in events] == sorted(event.end for event in events)


@pytest.mark.parametrize("kind", KINDS)
def test_each_event_comes_within_the_stated_delay(tmp_path, kind):
    model, audio = model_of(kind, tmp_path), scene(np.random.default_rng(0), RATE, 20, False)
    audio[8 * RATE : 13 * RATE] = np.random.default_rng(1).normal(0.02, 0.003, 5 * RATE)
    stream, size = model.stream(RATE), RATE // 100
    waits = [
        (at + size) / RATE - event.end
        for at in range(0, len(audio), size)
        for event in stream.push(audio[at : at + size])
        if event.end > 0.5
    ]
    assert waits and max(waits) <= delay(model.ensemble) + size / RATE


@pytest.mark.parametrize(
    ("seconds", "hop", "shift"), [(0.96, 0.72, 0), (3.84, 1.28, 0.96), (7.68, 5.76, 0)]
)
def test_a_new_detector_gets_prompt_windows_where_they_are_affordable(seconds, hop, shift):
    length = round(seconds * RATE)
    network = _low_latency(Network((), RATE, "robust", Windows(length, length * 3 // 4)), 48)
    assert (network.windows.hop / RATE, network.shift) == pytest.approx((hop, shift))


def test_memory_is_flat(tmp_path):
    stream = model_of("frames", tmp_path).stream(RATE)
    audio, held = scene(np.random.default_rng(1), RATE, 20), []
    tracemalloc.start()
    for _ in range(30):
        stream.push(audio)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < held[3] + audio.nbytes / 4


def test_mistakes_are_named_and_lose_nothing(tmp_path):
    model, before = model_of("clips", tmp_path), set(threading.enumerate())
    with pytest.raises(earmark.EarmarkError, match="sample_rate in Hz"):
        model.stream(16)
    with pytest.raises(earmark.EarmarkError, match="hop <= window"):
        model.stream(RATE, hop=9)
    assert model.stream(RATE).close() == []
    stream = model.stream(RATE)
    stream.push((tone(400, 1, RATE) * 9000).astype(np.int16))
    with pytest.raises(earmark.EarmarkError, match="frombuffer"):
        stream.push(b"raw samples")
    assert [event[:3] for event in stream.close()] == [(0, 1, "low")] and stream.close() == []
    with pytest.raises(earmark.EarmarkError, match="closed"):
        stream.push(np.zeros(1))
    model.stream(RATE).push(np.zeros(9))
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


def started(model, stated_size=0xFFFFFFFF):
    """The command, after a WAV header as ffmpeg writes one to a pipe."""
    words = [sys.executable, "-m", "earmark", "predict", model, "-", "--events", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([*words, "--window", "0.5"], bufsize=0, **pipes)
    form = struct.pack("<IHHIIHH", 16, 1, 1, RATE, 2 * RATE, 2, 16)
    about = b"LIST\x1a\0\0\0INFOISFT\x0e\0\0\0Lavf61.7.100\0\0"
    size = struct.pack("<I", stated_size)
    watchdog = threading.Timer(90, process.kill)  # so that a missing line fails, and doesn't hang
    watchdog.daemon = True
    watchdog.start()
    process.stdin.write(b"RIFF" + size + b"WAVEfmt " + form + about + b"data" + size)
    return process


def send(process, *pitches):
    for pitch in pitches:
        process.stdin.write((tone(pitch, 3, RATE) * 9000).astype("<i2").tobytes())


@pytest.mark.parametrize(("ending", "size"), [("end", 0), ("ctrl-c", 0xFFFFFFFF)])
def test_the_command_prints_events_as_they_end_and_the_last_when_stopped(tmp_path, ending, size):
    with started(tone_model(tmp_path), size) as process:
        send(process, 400, 800)
        assert process.stdout.readline() == b"fname,start,end,label,score\n"
        assert process.stdout.readline().startswith(b"stdin,0.000,3.000,low,")
        if ending == "end":
            process.stdin.close()
        else:
            process.send_signal(signal.SIGINT)
        assert process.stdout.read().startswith(b"stdin,3.000,")
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_the_command_ends_quietly_when_its_reader_does(tmp_path):
    with started(tone_model(tmp_path)) as process:
        process.stdout.readline()
        process.stdout.close()
        with suppress(BrokenPipeError):
            send(process, 400, 800)
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_bytes_and_open_files_score_as_paths_do_from_many_threads(tmp_path):
    model = earmark.load(tone_model(tmp_path / "model"))
    paths = [record(tmp_path / f"{n}.wav", (n, 1)) for n in range(3)]
    expected = model.predict(paths).to_numpy()
    forms = [form(path.read_bytes()) for form in (bytes, bytearray, io.BytesIO) for path in paths]
    with ThreadPoolExecutor(4) as pool:
        scores = np.vstack(list(pool.map(model.predict, forms)))
    np.testing.assert_allclose(scores, np.tile(expected, (3, 1)), atol=1e-6)
    with paths[1].open("rb") as file:
        assert model.events(file)["label"].tolist() == ["mid"]
    with paths[1].open() as file, pytest.raises(earmark.EarmarkError, match="'rb'"):
        model.predict(file)


def test_too_many_bytes_are_refused_unread(tmp_path):
    model, file = earmark.load(tone_model(tmp_path), max_bytes=1000), io.BytesIO(bytes(10**6))
    for audio in (bytes(1001), file):
        with pytest.raises(earmark.EarmarkError, match="limit of 1,000 bytes"):
            model.predict(audio)
    assert file.tell() == 1001


def test_bytes_that_name_another_file_do_not_open_it(tmp_path, monkeypatch):
    model = earmark.load(tone_model(tmp_path / "model"))
    write_wav(tmp_path / "other.wav", tone(400, 1, RATE), RATE)
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="unreadable"):
        assert model.predict(b"ffconcat version 1.0\nfile other.wav\n").isna().all(axis=None)
