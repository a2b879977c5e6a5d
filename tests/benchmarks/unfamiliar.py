"""`make study NAME=unfamiliar`: what a model of three of ESC-10's classes keeps, and declines."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import earmark as library
from benchmarks.common import earmark, real_set

KNOWN = ["dog", "rooster", "chainsaw"]


def labelled(scores):
    return f"{(scores.sum(axis=1) > 0.5).mean():.0%} of {len(scores)}"


with tempfile.TemporaryDirectory() as folder:
    work, esc10 = Path(folder), real_set("esc10")
    rows = pd.read_csv(esc10 / "train.csv")
    is_known, is_new = rows["label"].isin(KNOWN), rows["fold"] == 5
    (work / "data").mkdir()
    (work / "data/audio").symlink_to(esc10 / "audio")
    rows[is_known & ~is_new].to_csv(work / "data/train.csv", index=False)
    earmark("run", "quick", "--data", work / "data", "--out", work / "out")
    tagger = library.load(work / "out")
    clips = {
        "known classes": [esc10 / "audio" / name for name in rows["fname"][is_known & is_new]],
        "other classes": [esc10 / "audio" / name for name in rows["fname"][~is_known & is_new]],
        **{
            name: sorted((real_set(name) / "audio").iterdir())[:40]
            for name in ("instruments", "commands", "birds")
        },
        "silence and white noise": [
            np.zeros(48000),
            np.random.default_rng(0).normal(0, 0.1, 48000),
        ],
    }
    for name, own in clips.items():
        print(name, "labelled:", labelled(tagger.predict(own, 16000)))
    windows = pd.concat(tagger.timeline(path) for path in clips["known classes"])
    closed = pd.concat(tagger.timeline(path, closed_set=True) for path in clips["known classes"])
    print(
        "their windows labelled:",
        (windows["label"] != "").sum(),
        "of",
        (closed["label"] != "").sum(),
    )
