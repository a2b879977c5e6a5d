"""What a Kaggle entry needs from `export`: wheels to install offline, and a time estimate."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from earmark.inference import decode, submitting, tagging
from earmark.inference.ensemble import Ensemble
from earmark.inference.progress import warn
from earmark.system import hardware

PYTHONS = ("3.12", "3.13", "3.11")  # Kaggle's, Colab's, and that of Kaggle's older images
PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 29)))
FILES, FILE_SECONDS, WINDOW, LIMIT_MINUTES = 600, 60, 5, 90  # BirdCLEF's hidden test set
RATE, MOST_CORES, SAMPLE_SECONDS = 32000, 4, 20


def download_wheels(requirements: list[str], pythons: list[str], folder: Path) -> bool:
    """For these versions of Python, or else `PYTHONS`. Returns whether all got their wheels."""
    print("Fetching wheels for Kaggle. --no-wheels leaves them out.", flush=True)
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    pip += ["--no-input", "--retries=1", "--timeout=10", "--only-binary=:all:", f"--dest={folder}"]
    pip += [f"--platform={name}" for name in PLATFORMS]
    complete = True
    for python in pythons or PYTHONS:
        command = [*pip, f"--python-version={python}", "--", *requirements]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            reason = done.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")
            warn(f"No wheels were fetched for Python {python}: {reason}. --wheels tries again.")
            complete = False
    return complete


def time_estimate(ensemble: Ensemble) -> str:
    """A sentence on how long a hidden test set takes, scaled from one generated file per core."""
    cores = min(hardware.threads(), MOST_CORES)
    ensemble = tagging.on_threads(ensemble, cores)
    sample = submitting.Sample(["row_id", *ensemble.classes], [f"0_{WINDOW}"], ["0.5"])
    for seconds in (WINDOW, SAMPLE_SECONDS):  # the first pass only prepares the graphs
        noise = np.random.default_rng(0).normal(0, 0.05, seconds * RATE)  # no window is quiet
        with tempfile.TemporaryDirectory() as folder:
            for number in range(cores):
                Path(folder, f"{number}.mp3").write_bytes(decode.mp3(noise, RATE))
            began = time.perf_counter()
            list(submitting.submission(ensemble, sample, tagging.listed(folder)))
            elapsed = time.perf_counter() - began
    minutes = elapsed * FILES * FILE_SECONDS / (cores * SAMPLE_SECONDS) / 60
    return (
        f"{FILES} one-minute files take about {minutes:,.1f} minutes on {cores} of this machine's "
        f"cores (BirdCLEF allows {LIMIT_MINUTES}). That is scaled from "
        f"{cores * SAMPLE_SECONDS} s of generated audio, and Kaggle's cores may be slower."
    )
