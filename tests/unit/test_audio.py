import os
import re
import shutil
import struct
import subprocess
from collections import namedtuple

import av
import numpy as np
import pytest
import soundfile
from helpers import EARMARK, clips, read, tone, tones, write_rows

from earmark.data import cache, summary
from earmark.data.decoded import wave_kind
from earmark.data.scan_audio import scan_audio
from earmark.errors import EarmarkError
from earmark.inference import waves
from earmark.inference.decode import blocks
from earmark.inference.tagging import Recording
from earmark.readers.demo import write_wav

WRITTEN = [
    ("WAV", s)
    for s in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "IMA_ADPCM", "MS_ADPCM")
]
WRITTEN += [
    ("WAVEX", "PCM_24"),
    ("FLAC", None),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", None),
    ("AIFF", None),
    ("CAF", None),
]


def wave_of(path, level="recorded", rate=16000):
    samples = waves.joined(Recording(path).parts([rate], level))[rate]
    return waves.Wave.of(samples, rate, level).normalised()


def assert_is_the_tone(path):
    samples = wave_of(path)
    assert len(samples) == pytest.approx(16000, abs=1200)
    middle = samples[2000:14000]
    assert np.abs(np.fft.rfft(middle, 16000)).argmax() == 440
    assert middle.std() == pytest.approx(0.354, rel=0.08)


@pytest.mark.parametrize(("kind", "subtype"), WRITTEN)
def test_every_encoding_under_a_wav_name(tmp_path, kind, subtype):
    stereo = np.stack([1.5 * tone(440, 1, 48000), 0.5 * tone(440, 1, 48000)], axis=1)
    soundfile.write(tmp_path / "x.wav", stereo, 48000, subtype, format=kind)
    assert_is_the_tone(tmp_path / "x.wav")


@pytest.mark.parametrize("suffix", ["m4a", "3gp"])
def test_phone_recordings(tmp_path, suffix):
    frame = av.AudioFrame.from_ndarray(tone(440, 1, 44100).astype("f")[None], "fltp", "mono")
    frame.sample_rate = 44100
    with av.open(tmp_path / f"x.{suffix}", "w") as container:
        stream = container.add_stream("aac", 44100, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert_is_the_tone(tmp_path / f"x.{suffix}")


@pytest.mark.parametrize("channels", [3, 6, 8, 12])
def test_many_channels_and_an_odd_rate(tmp_path, channels):
    soundfile.write(tmp_path / "x.wav", np.tile(tone(440, 1, 11111)[:, None], channels), 11111)
    assert_is_the_tone(tmp_path / "x.wav")


def test_tags_that_are_not_utf8(tmp_path):
    write_wav(tmp_path / "x.wav", tone(440, 1), 16000)
    raw, tag = (
        (tmp_path / "x.wav").read_bytes(),
        b"LIST" + struct.pack("<I", 16) + b"INFOINAM\4\0\0\0\xe9\xff\xe9\0",
    )
    (tmp_path / "x.wav").write_bytes(
        b"RIFF" + struct.pack("<I", len(raw) + 16) + raw[8:36] + tag + raw[36:]
    )
    assert_is_the_tone(tmp_path / "x.wav")


def test_overshoot_does_not_wrap_and_nan_is_silence(tmp_path):
    square = np.sign(tone(100, 0.2, 44100)).astype("f")
    square[5] = np.nan
    soundfile.write(tmp_path / "x.wav", square, 44100, "FLOAT")
    samples = wave_of(tmp_path / "x.wav")
    assert samples.max() > 1 and np.corrcoef(samples, np.sign(tone(100, 0.2)))[0, 1] > 0.97


def test_problem_files_are_listed(tmp_path):
    clips(tmp_path, "a/1.wav", "a/2.wav", "b/1.wav", "b/2.wav")
    write_wav(tmp_path / "a/silent.wav", np.zeros(320), 16000)
    write_wav(tmp_path / "a/header.wav", np.zeros(0))
    (tmp_path / "b/nothing.wav").touch()
    (tmp_path / "b/text.wav").write_text("<html>404</html>")
    dataset = read(tmp_path)
    assert {k: v.split(":")[0] for k, v in dataset.left_out.items()} == {
        "a/header.wav": "empty",
        "b/nothing.wav": "empty",
        "b/text.wav": "unreadable",
    }
    assert not dataset.split(dataset.train.loc[["a/silent.wav"]], 32000).wave(0).normalised().any()
    assert all(
        name in " ".join(summary.remarks(dataset)) for name in [*dataset.left_out, "silent.wav"]
    )


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b"xx" + b[101:]]
)
def test_a_damaged_cache_entry_is_rebuilt(tmp_path, damage):
    dataset = read(tones(tmp_path, each=1))
    split = dataset.split(dataset.train, 16000)
    good, path = (
        split.wave(0).normalised(),
        cache.entry_path(wave_kind(16000, "robust"), split.audio_ids[0]),
    )
    path.write_bytes(damage(path.read_bytes()))
    cache._checked.clear()  # as in a new process
    assert (split.wave(0).normalised() == good).all() and cache.load(path) is not None


def test_an_edit_that_keeps_size_and_date_is_noticed(tmp_path):
    data = tones(tmp_path)
    before, stat = read(data).fingerprint, (data / "audio/0.wav").stat()
    write_wav(data / "audio/0.wav", tone(999), 16000)
    os.utime(data / "audio/0.wav", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = read(data).fingerprint
    write_rows(data / "test.csv", ("fname", "label"), ("t0.wav", "low"))
    assert before != after == read(data).fingerprint  # test labels shape nothing


def test_a_cache_that_will_not_fit_is_refused(tmp_path, monkeypatch):
    clips(tmp_path, "1.wav")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Disk", "free")(1000))
    with pytest.raises(EarmarkError, match="EARMARK_CACHE"):
        scan_audio(tmp_path, ["1.wav"], [16000])


def test_a_clip_past_the_limit_is_refused_under_a_memory_cap(tmp_path):
    clips(tmp_path, "a/1.wav", "b/1.wav")
    size = 5 * 3600 * 16000 * 2
    header = (tmp_path / "a/1.wav").read_bytes()[8:40]
    with (tmp_path / "b/long.wav").open("wb") as file:
        file.write(b"RIFF" + struct.pack("<I", size + 36) + header + struct.pack("<I", size))
        file.truncate(44 + size)
    command = ["bash", "-c", 'ulimit -d 1000000 -t 20; exec "$@"', "-", *EARMARK, "check", tmp_path]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    assert done.returncode == 1 and "long.wav is longer than the limit of 4 hours" in done.stderr


def saved(path, samples, rate=16000):
    soundfile.write(path, samples, rate)
    return path.read_bytes()


def damaged_files(folder):
    """Five seconds of one tone in each, as recorders and bad copies leave them."""
    x = tone(440, 5)
    wav, flac, mp3 = (saved(folder / f"whole.{kind}", x) for kind in ("wav", "flac", "mp3"))
    size, half = struct.Struct("<I").pack, len(mp3) // 2
    return {
        "cut.flac": flac[: int(len(flac) * 0.97)],
        "stale-header.wav": wav[:4] + size(16036) + wav[8:40] + size(16000) + wav[44:],
        "stale-data.wav": wav[:40] + size(16000) + wav[44:],
        "no-length.wav": wav[:4] + size(0) + wav[8:40] + size(0) + wav[44:],
        "cut.wav": wav[: 44 + 4096 * 38 + 1],
        "dropout.mp3": mp3[:half] + bytes(512) + mp3[half + 512 :],
        "two-rates.mp3": mp3 + saved(folder / "faster.mp3", tone(440, 1, 24000), 24000),
    }


def test_all_that_decodes_is_kept_and_the_damage_is_listed(tmp_path):
    for name, content in damaged_files(tmp_path).items():
        (tmp_path / name).write_bytes(content)
        (facts,) = scan_audio(tmp_path, [name])
        assert facts["problem"].startswith("damaged") and 4.5 < facts["seconds"] < 6.3, name
        assert np.abs(np.fft.rfft(wave_of(tmp_path / name)[-16000:])).argmax() == 440, name


ENCODERS = {"m4a": "aac", "aac": "aac", "webm": "libopus"}
SAVERS = {
    "flac": {},
    "wav": {},
    "ogg": {},
    "opus": {"format": "OGG", "subtype": "OPUS"},
    "mp3": {},
    "constant.mp3": {"bitrate_mode": "CONSTANT", "compression_level": 0.5},
}


def marked_noise(path, kind, seconds=16, rate=16000):
    """Noise with one loud tone, which starts two seconds before the end."""
    x = np.random.default_rng(0).normal(0, 0.02, seconds * rate).astype("f")
    x[-2 * rate :][: rate // 5] += tone(440, 0.2)
    if kind in SAVERS:
        with soundfile.SoundFile(path, "w", rate, 1, **SAVERS[kind]) as file:
            for part in np.split(x, seconds):
                file.write(part)
    else:
        frame = av.AudioFrame.from_ndarray(x[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        with av.open(path, "w") as container:
            stream = container.add_stream(ENCODERS[kind], rate, layout="mono")
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


def onset_and_damage(path):
    damage = set()
    parts = list(blocks(path, damage=damage))
    samples = np.concatenate([part.samples[:, 0] for part in parts])
    late = len(samples) // 2
    return (late + np.argmax(abs(samples[late:]) > 0.3)) / parts[0].rate, "; ".join(damage)


@pytest.mark.parametrize(
    ("kind", "harm"),
    [(kind, "zeroed") for kind in [*SAVERS, *ENCODERS]]
    + [(kind, "removed") for kind in ("flac", "ogg", "opus", "mp3", "constant.mp3", "webm")],
)
def test_a_sound_after_damage_keeps_its_time(tmp_path, kind, harm):
    content = marked_noise(path := tmp_path / f"x.{kind}", kind)
    onset, damage = onset_and_damage(path)
    assert onset == pytest.approx(14, abs=0.1) and not damage
    at, size = len(content) // 4 + 11, len(content) // 8 + 7
    path.write_bytes(content[:at] + bytes(size if harm == "zeroed" else 0) + content[at + size :])
    later, damage = onset_and_damage(path)
    assert later == pytest.approx(onset, abs=0.07 if kind == "aac" else 0.002)
    if kind != "wav":  # there, zeros are valid samples
        start, end = map(float, re.search(r"missing from (\S+) to (\S+) s", damage).groups())
        assert start < 4.5 and 5.5 < end < 14


@pytest.mark.parametrize("kind", ["flac", "ogg", "constant.mp3"])
def test_two_holes_larger_than_a_demuxer_searches(tmp_path, kind):
    content = bytearray(marked_noise(path := tmp_path / f"x.{kind}", kind, seconds=120))
    for at, size in ((len(content) // 10, 70_000), (len(content) // 2, 140_000)):
        content[at : at + size] = bytes(size)
    path.write_bytes(content)
    assert onset_and_damage(path)[0] == pytest.approx(118, abs=0.01)


def test_an_mp3_that_is_also_cut_short_gets_no_false_gap(tmp_path):
    content = marked_noise(path := tmp_path / "x.mp3", "constant.mp3")
    at = len(content) // 4 + 11
    path.write_bytes(content[:at] + bytes(600) + content[at + 600 : -len(content) // 14 - 50])
    assert onset_and_damage(path)[0] == pytest.approx(14, abs=0.04)


def test_a_tag_between_joined_mp3s_is_no_lost_audio(tmp_path):
    content = marked_noise(path := tmp_path / "x.mp3", "constant.mp3", seconds=4)
    path.write_bytes(content + b"ID3\3\0\0\0\2\0\0" + bytes(2**15) + content)
    assert sum(len(part.samples) for part in blocks(path)) / 16000 == pytest.approx(8, abs=0.3)


@pytest.mark.parametrize(
    "tail", [b"LIST\4\0\0\0INFO", b"ID3\3\0\0" + bytes(400), b"id3 \2\0\0\0ab"]
)
def test_tags_after_the_samples_are_no_damage(tmp_path, tail):
    (tmp_path / "x.wav").write_bytes(saved(tmp_path / "x.wav", tone(440, 1)) + tail)
    assert [(f["seconds"], f["problem"]) for f in scan_audio(tmp_path, ["x.wav"])] == [(1, "")]


@pytest.mark.parametrize(
    ("name", "kind"), [("phone.MOV", "mov"), ("c.mkv", "matroska"), ("c.avi", "avi")]
)
def test_a_videos_sound_is_a_recording(tmp_path, name, kind):
    clips(tmp_path, "a/1.wav", "a/2.wav", "b/1.wav")
    frame = av.AudioFrame.from_ndarray((tone(440, 1)[None] * 32767).astype("int16"), layout="mono")
    frame.sample_rate = 16000
    with av.open(tmp_path / "b" / name, "w", format=kind) as video:
        stream = video.add_stream("pcm_s16le", rate=16000, layout="mono")
        video.mux([*stream.encode(frame), *stream.encode(None)])
    assert read(tmp_path).train.at[f"b/{name}", "seconds"] == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_click_an_offset_and_an_inverted_channel_leave_the_level(tmp_path, seed):
    random = np.random.default_rng(seed)
    x, at = 0.04 * tone(random.uniform(200, 2000), 1, 44100, seed), random.integers(100, 44000)
    clicked = np.where(abs(np.arange(len(x)) - at) < 11, 0.95, x)
    forms = {"clean": x, "offset": x + 0.05, "inverted": np.c_[x, -x], "click": clicked}
    heard = {}
    for name, samples in forms.items():
        soundfile.write(tmp_path / "x.wav", samples, 44100, "FLOAT")
        heard[name] = np.abs(wave_of(tmp_path / "x.wav", "robust"))
    for name, sizes in heard.items():
        assert np.median(sizes) == pytest.approx(np.median(heard["clean"]), rel=0.05), name
    assert heard["clean"].max() == pytest.approx(1) and 3 < heard["click"].max() < 5


def test_sounds_that_are_clicks_keep_their_shape():
    lone, train = np.zeros(16000, "f"), np.random.default_rng(0).normal(0, 1e-3, 16000).astype("f")
    lone[5000:5008], train[::1600] = 0.5, 0.5
    for x in (lone, train):
        assert waves.Wave.of(x, 16000).normalised() == pytest.approx(x / 0.5, abs=1e-4)


def test_the_recorded_level_can_be_kept(tmp_path):
    for name, gain in (("loud/1", 1), ("loud/2", 0.9), ("soft/1", 0.1), ("soft/2", 0.09)):
        write_wav(tmp_path / f"{name}.wav", gain * tone(440), 16000)
    for level, ratio in (("robust", 1), ("recorded", 10)):
        dataset = read(tmp_path, level=level)
        sizes = [wave.normalised().std() for wave in dataset.split(dataset.train, 16000).waves()]
        assert sizes[0] / sizes[2] == pytest.approx(ratio, rel=0.01)
