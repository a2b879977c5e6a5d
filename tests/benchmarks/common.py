"""Data and timing that the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path


def real_sets():
    """The folders in EARMARK_TEST_DATA that hold audio, or else the demo."""
    root = os.environ.get("EARMARK_TEST_DATA")
    found = sorted(str(path.parent) for path in Path(root).glob("*/audio")) if root else []
    return found or ["demo"]


def dataset(data, *rates):
    from earmark.data.options import DataOptions
    from earmark.data.reading import read_dataset, read_layout

    return read_dataset(read_layout(data, DataOptions()), DataOptions(), rates=rates)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def typical(work, repeats, warm_up=2):
    for _ in range(warm_up):
        work()
    return statistics.median(seconds(work) for _ in range(repeats))


def earmark(*arguments):
    command = [sys.executable, "-m", "earmark", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
