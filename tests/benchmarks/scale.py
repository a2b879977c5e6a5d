"""`quick` on two folds of very many short clips of generated sounds."""

import time

import numpy as np

from benchmarks.common import peak_gb
from earmark.readers import synth
from earmark.readers.demo import write_wav


def many_clips(work, count):
    random, t = np.random.default_rng(0), np.arange(60 * synth.RATE) / synth.RATE
    beds = {kind.__name__: kind(t, random)[::4] for kind in synth.TARGET + synth.SOURCE}
    data, length = work / f"clips-{count}", synth.RATE // 4 // 2
    for number in range(count):
        name = list(beds)[number % len(beds)]
        clip = beds[name][random.integers(len(beds[name]) - length) :][:length] + random.normal(
            0, 0.02, length
        )
        write_wav(data / name / f"{number}.wav", clip / np.abs(clip).max(), synth.RATE // 4)
    started = time.perf_counter()
    peak = peak_gb(
        "run", "quick", "--data", data, "--out", work / f"out-{count}", "--set", "only_folds=[1, 2]"
    )
    return {"seconds": {"earmark": time.perf_counter() - started}, "peak_gb": peak}
