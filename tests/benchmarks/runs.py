"""Whole runs, predictions and searches, beside the scripts in peers.py and an earlier release."""

import os
import shutil
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile

import earmark as em
from benchmarks import peers as scripts
from benchmarks.common import dataset, earmark, peak_gb, python, real_set, seconds, typical
from earmark.system.files import read_json

PEERS = Path(__file__).with_name("peers.py")


@cache
def _converted():
    """Trunks are downloaded and converted once on a machine, so neither side is timed on that.

    The rival's YAMNet is PyTorch's own export in float32, with the embedding as its only output.
    """
    yamnet = em.open_trunk("yamnet")
    os.environ["YAMNET_GRAPH"] = str(em.freeze(yamnet, yamnet.windows).graph)
    for name in ("yamnet", "openai/whisper-tiny"):
        em.frozen_trunk(name, 16000)


def _scores(out):
    (blend,) = read_json(out / "metrics.json")["blends"].values()
    return blend


def quick(work, names, peers):
    """The whole command, with no audio or embedding cached, beside each script."""
    _converted()
    result = {"seconds": dict.fromkeys(["earmark", *peers], 0.0), "scores": {}}
    for name in names:
        data, out, scores = real_set(name), work / f"quick-{name}", {}
        for place in (out, Path(os.environ["EARMARK_CACHE"]) / "arrays"):
            shutil.rmtree(place, ignore_errors=True)
        result["seconds"]["earmark"] += seconds(
            earmark, "run", "quick", "--data", data, "--out", out
        )
        scores["earmark"] = _scores(out)["roc_auc" if name == "birds" else "accuracy"]
        for peer in peers:
            result["seconds"][peer] += seconds(
                lambda p=peer, d=data, s=scores: s.update({p: float(python(PEERS, p, d))})
            )
        result["scores"][name] = scores
    return result


def _recording(path, data, length, rate):
    """Real recordings end to end."""
    clips = dataset(real_set(data))
    waves = clips.split(clips.train[:length], rate).waves()
    samples = np.concatenate([wave.normalised() for wave in waves]) / 4
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        while file.frames < length * rate:
            file.write(samples[: length * rate - file.frames])
    return path


def _trained(work, name):
    """`quick` on esc10, and the rivals' head. Later cases find them done."""
    _converted()
    data = real_set("esc10")
    earmark("run", "quick", "--data", data, "--out", work / name, release=name == "release")
    if not (work / "head").exists():
        python(PEERS, "tuned", data, work / "head")
    return work / name


def loaded(work):
    """One five-second file at 44.1 kHz, with each side's model already in memory."""
    model, tag = em.load(_trained(work, "earmark")), scripts.tagger("tuned", work / "head")
    path = _recording(work / "long.wav", "esc10", 5, 44100)
    calls = {"earmark": lambda: model.predict(path), "tuned": lambda: tag(path)}
    return {"seconds": {name: typical(call, 200, 10) for name, call in calls.items()}}


def tagging(work, length, rivals):
    """From a cold start, with `quick` on esc10. An hour is a timeline."""
    path, flags = _recording(work / "long.wav", "esc10", length, 44100), []
    if length > 60:
        flags = ["--timeline"]
    commands = {}
    for name in ("earmark", *rivals):
        if name in ("earmark", "release"):
            arguments = ("predict", _trained(work, name), path, *flags)
            commands[name] = partial(earmark, *arguments, release=name == "release")
        else:
            commands[name] = partial(python, PEERS, name, path, work / "head")
    repeats = 3 if length > 60 else 9
    return {"seconds": {name: typical(command, repeats, 0) for name, command in commands.items()}}


def _searcher(work, name, *changes):
    """`quick` on the first fold of jaws, and its score."""
    options = [word for change in ("only_folds=[1]", *changes) for word in ("--set", change)]
    earmark("run", "quick", "--data", real_set("jaws"), "--out", out := work / name, *options)
    return out, _scores(out)[read_json(out / "metrics.json")["metric"]]


def search(work):
    """An hour of FLAC under the detector of `quick`, and under a YAMNet probe on fixed windows."""
    hour, result = (
        _recording(work / "hour.flac", "jaws", 3600, 22050),
        {"seconds": {}, "scores": {}},
    )
    probe = ["members.detector=null", "yamnet.suits=short events", "speeds=[1]", "speech_trunks=[]"]
    for name, changes in {"earmark": [], "windows": probe}.items():
        out, result["scores"][name] = _searcher(work, f"search-{name}", *changes)
        result["seconds"][name] = seconds(
            earmark, "predict", out, hour, "--events", work / f"{name}.csv"
        )
    return result


def search_memory(work):
    """The detector's peak memory on one hour of WAV and on ten, and its time on the ten."""
    out, peaks = _searcher(work, "search-earmark")[0], []
    for hours in (1, 10):
        path, started = (
            _recording(work / f"{hours}.wav", "jaws", 3600 * hours, 22050),
            time.perf_counter(),
        )
        peaks.append(peak_gb("predict", out, path, "--events", path.with_suffix(".csv")))
    return {"seconds": {"earmark": time.perf_counter() - started}, "peak_gb": peaks}
