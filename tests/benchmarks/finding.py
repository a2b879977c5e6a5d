"""`earmark find` on hours of birds, beside a script that embeds with YAMNet and ranks by cosine."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

MINUTES = 10  # in a file
SCRIPT_HOURS = 2  # the most that the script is timed on


def by_cosine(examples, archive, found):
    from benchmarks.peers import load, yamnet

    embed, rows = yamnet(), []

    def unit(path):
        vectors = embed(load(path))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    folders = sorted(Path(examples).iterdir())
    queries = [np.vstack([unit(path) for path in own.iterdir()]).mean(axis=0) for own in folders]
    for path in sorted(Path(archive).iterdir()):
        for own, scores in zip(folders, np.array(queries) @ unit(path).T, strict=True):
            rows += [(path.name, 0.48 * at, own.name, score) for at, score in enumerate(scores)]
    table = pd.DataFrame(rows, columns=["fname", "start", "label", "score"])
    table.sort_values("score", ascending=False).groupby("label").head(1000).to_csv(found)


def compared(work, hours, classes=5):
    from benchmarks.common import earmark, peak_gb, python, real_set, seconds

    birds, home = real_set("birds"), work / f"find-{hours}"
    paths = {path.name: path for path in sorted(birds.rglob("*.ogg"))}
    marks = pd.read_csv(birds.with_name("bird-events.csv")).drop_duplicates(["label", "fname"])
    marks = marks[marks["label"].isin(marks["label"].value_counts().index[:classes])]
    for number, mark in marks.groupby("label").head(3).iterrows():
        samples, rate = soundfile.read(paths[mark.fname])
        (folder := home / "examples" / mark.label).mkdir(parents=True, exist_ok=True)
        soundfile.write(
            folder / f"{number}.wav", samples[int(mark.start * rate) : int(mark.end * rate)], rate
        )
    joined = np.concatenate([soundfile.read(path)[0] for path in list(paths.values())[:200]])
    soundfile.write(home / "one.wav", joined[: MINUTES * 60 * rate], rate)
    for name, length in {"archive": hours, "part": min(hours, SCRIPT_HOURS)}.items():
        (home / name).mkdir()
        for number in range(round(length * 60 / MINUTES)):
            os.link(home / "one.wav", home / name / f"{number}.wav")

    find = ["find", home / "examples", home / "archive", "--events", home / "found.csv"]
    earmark(*find[:2], home / "one.wav", "--events", home / "warm-up.csv")  # converts the trunk
    first = seconds(earmark, *find)
    hits = pd.read_csv(home / "found.csv").groupby("label").head(20)
    hits.assign(verdict=np.resize(["yes", "no"], len(hits))).to_csv(home / "v.csv", index=False)
    again = [*find, "--verdicts", home / "v.csv"]
    script = ["-m", "benchmarks.finding", home / "examples", home / "part", home / "cosine.csv"]
    rival = seconds(lambda: python(*script, cwd=Path(__file__).parents[1]))
    return {
        "seconds": {"earmark": first, "cosine": rival * max(hours / SCRIPT_HOURS, 1)},
        "times real time": round(3600 * hours / first),
        "later query seconds": seconds(earmark, *again),
        "later query peak_gb": peak_gb(*again),
    }


if __name__ == "__main__":
    by_cosine(*sys.argv[1:])
