"""Data and timing that the benchmarks share."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil


def real_set(name):
    if not (path := Path(os.environ.get("EARMARK_TEST_DATA", "nowhere")) / name).is_dir():
        sys.exit(f"This needs the folder {name} inside the one that EARMARK_TEST_DATA names.")
    return path.absolute()


def dataset(data, *rates):
    from earmark.data.options import DataOptions
    from earmark.readers.reading import read_dataset, read_layout

    return read_dataset(read_layout(str(data), DataOptions()), DataOptions(), rates=rates)


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def typical(work, repeats, warm_up=2):
    for _ in range(warm_up):
        work()
    return statistics.median(seconds(work) for _ in range(repeats))


def python(*arguments, release=False, cwd=None):
    """What a fresh interpreter prints. EARMARK_RELEASE names an earlier release's Python."""
    if release and not os.environ.get("EARMARK_RELEASE"):
        sys.exit(
            "This needs EARMARK_RELEASE: the Python of an environment with the earlier release."
        )
    command = [os.environ["EARMARK_RELEASE"] if release else sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, text=True, cwd=cwd)


def earmark(*arguments, release=False):
    """Away from the checkout, whose recipes an earlier release would take for its own."""
    return python("-m", "earmark", *arguments, release=release, cwd=Path(__file__).parent)


def peak_gb(*arguments):
    """Run the command, and give the most that any one of its processes held."""
    process, peak = (
        psutil.Popen(
            [sys.executable, "-m", "earmark", *map(str, arguments)], stdout=subprocess.DEVNULL
        ),
        0,
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, *(p.memory_info().rss for p in (process, *process.children(True))))
        time.sleep(0.2)
    assert process.returncode == 0
    return round(peak / 1e9, 2)
