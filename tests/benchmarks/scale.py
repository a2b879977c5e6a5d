"""Time and memory at the competition's size: `python -m benchmarks.scale TABLES WORK [SHARE]`.

TABLES holds FSDKaggle2018's train.csv and test_post_competition.csv. Audio is generated for the
first SHARE of their rows, 18 hours in all for training and short test clips, and jeong2018 runs on it with one
rate, one fold and few steps. Any further arguments go to `earmark run`.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from earmark.data import synth
from earmark.data.demo import write_wav


def generate(tables, folder, share):
    random, kinds = np.random.default_rng(0), synth.TARGET + synth.SOURCE
    t = np.arange(40 * synth.RATE) / synth.RATE
    beds = [
        (bed / np.abs(bed).max()).astype(np.float32) for bed in (kind(t, random) for kind in kinds)
    ]
    folder.mkdir(parents=True)
    for name, audio, mean in (
        ("train.csv", "audio_train", 6.9),
        ("test_post_competition.csv", "audio_test", 2.0),
    ):
        rows = pd.read_csv(tables / name, keep_default_na=False)
        rows = rows[: round(share * len(rows))]
        rows.to_csv(folder / name, index=False)
        for fname, kind in zip(rows["fname"], pd.factorize(rows["label"])[0], strict=True):
            length = int(np.clip(random.exponential(mean), 0.3, 30) * 50) * 882
            clip = beds[kind % len(beds)][random.integers(10 * synth.RATE) :][:length]
            write_wav(folder / audio / fname, clip * np.float32(random.uniform(0.2, 0.9)))
    rows[["fname"]].assign(label="a b c").to_csv(folder / "sample_submission.csv", index=False)


def measured(command, cache):
    """Seconds, and the most gigabytes that any one of the command's processes held."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen(command, env=os.environ | {"EARMARK_CACHE": str(cache)})
    while process.poll() is None:
        try:
            peak = max(peak, *(p.memory_info().rss for p in (process, *process.children(True))))
        except psutil.Error:
            continue
        time.sleep(0.3)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return f"{time.monotonic() - started:.1f} s, {peak / 1e9:.2f} GB"


if __name__ == "__main__":
    tables, work, share = Path(sys.argv[1]), Path(sys.argv[2]), float((sys.argv[3:] or [1])[0])
    if not (work / "data").exists():
        generate(tables, work / "data", share)
    command = [
        sys.executable,
        "-m",
        "earmark",
        "run",
        "jeong2018",
        "--data",
        work / "data",
        "--out",
        work / "out",
    ]
    command += [
        "--set",
        "sample_rate=16000",
        "--set",
        "only_folds=[1]",
        "--set",
        "steps=5",
        *sys.argv[4:],
    ]
    print("first run:", measured(command, work / "cache"))
    print("finished run again:", measured(command, work / "cache"))
