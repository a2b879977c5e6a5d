"""Whole runs, predictions and searches, beside the scripts in peers.py and an earlier release."""

import os
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.common import dataset, earmark, peak_gb, python, real_set, seconds, typical
from earmark.system.files import read_json

PEERS = Path(__file__).with_name("peers.py")


@cache
def _converted():
    """Trunks are downloaded and converted once on a machine, so neither side is timed on that."""
    from earmark.training.pretrained import frozen_trunk

    frozen_trunk("openai/whisper-tiny", 16000)
    os.environ["YAMNET_GRAPH"] = str(frozen_trunk("yamnet", 16000).graph)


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
    clips = dataset(real_set(data), rate)
    samples = (
        np.concatenate([wave.normalised() for wave in clips.split(clips.train, rate).waves()]) / 4
    )
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        while file.frames < length * rate:
            file.write(samples[: length * rate - file.frames])
    return path


def tagging(work, length, rivals):
    """From a cold start, with `quick` on esc10. An hour is a timeline."""
    _converted()
    data, path = real_set("esc10"), _recording(work / "long.wav", "esc10", length, 44100)
    commands, flags = {}, ["--timeline"] * (length > 60)
    for name in ("earmark", *rivals):
        if name in ("earmark", "release"):
            own = {"release": name == "release"}
            earmark("run", "quick", "--data", data, "--out", work / name, **own)
            commands[name] = lambda n=name, own=own: earmark(
                "predict", work / n, path, *flags, **own
            )
        else:
            if not (work / "head").exists():
                python(PEERS, "tuned", data, work / "head")
            commands[name] = lambda n=name: python(PEERS, n, path, work / "head")
    return {"seconds": {name: typical(command, 3, 0) for name, command in commands.items()}}


def search(work):
    """The detector of `quick`, beside fixed windows under a YAMNet probe, on an hour and on ten."""
    data, hour = real_set("jaws"), _recording(work / "hour.flac", "jaws", 3600, 22050)
    windows = [
        "--set",
        "members.detector=null",
        "--set",
        "yamnet.suits=short events",
        "--set",
        "speeds=[1]",
    ]
    result = {"seconds": {}, "run_seconds": {}, "scores": {}}
    for name, changes in {
        "earmark": [],
        "windows": [*windows, "--set", "speech_trunks=[]"],
    }.items():
        out = work / f"search-{name}"
        result["run_seconds"][name] = seconds(
            earmark, "run", "quick", "--data", data, "--out", out, *changes
        )
        result["scores"][name] = _scores(out)[read_json(out / "metrics.json")["metric"]]
        result["seconds"][name] = seconds(
            earmark, "predict", out, hour, "--events", work / f"{name}.csv"
        )
    long = _recording(work / "ten.wav", "jaws", 36000, 22050)
    result["peak_gb"] = [
        peak_gb("predict", work / "search-earmark", p, "--events", p.with_suffix(".csv"))
        for p in (hour, long)
    ]
    return result
