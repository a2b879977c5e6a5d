"""What a Kaggle entry needs from `export`: wheels to install offline, and a time estimate."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from earmark.inference import submitting, tagging
from earmark.inference.cards import Card
from earmark.inference.ensemble import Ensemble
from earmark.inference.progress import warn
from earmark.system import hardware

PYTHONS = ("3.12", "3.13", "3.11")  # Kaggle's, Colab's, and that of Kaggle's older images
PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 29)))
FILES, FILE_SECONDS, WINDOW, LIMIT_MINUTES = 600, 60, 5, 90  # BirdCLEF's hidden test set
RATE, MOST_CORES = 32000, 4
QUICK_SECONDS = 0.5  # a model that takes longer over one window is timed on shorter files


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


def time_estimate(card: Card, *, trust_code: bool) -> str:
    """A sentence on how long a hidden test set takes, scaled from a generated sample."""
    cores = min(hardware.threads(), MOST_CORES)
    ensemble = Ensemble(card, threads=cores, trust_code=trust_code)
    _timed(ensemble, WINDOW)  # a first call also prepares the graphs
    seconds = FILE_SECONDS if _timed(ensemble, WINDOW) < QUICK_SECONDS else 2 * WINDOW
    minutes = _timed(ensemble, seconds) * FILES * FILE_SECONDS / (cores * seconds) / 60
    return (
        f"{FILES} one-minute files take about {minutes:,.1f} minutes on {cores} of this machine's "
        f"cores, against BirdCLEF's limit of {LIMIT_MINUTES}. That is scaled from "
        f"{cores * seconds} s of generated audio, and Kaggle's cores may be slower."
    )


def _timed(ensemble: Ensemble, seconds: int) -> float:
    """The time for a submission, decoding included, with a file of this length on each core."""
    sample = submitting.Sample(["row_id", *ensemble.classes], [f"0_{WINDOW}"], ["0.5"])
    with tempfile.TemporaryDirectory() as folder:
        files = {str(number): Path(folder, f"{number}.flac") for number in range(ensemble.threads)}
        for path in files.values():
            _write_noise(path, seconds)
        began = time.perf_counter()
        list(submitting.submission(ensemble, sample, tagging.listed(list(files.values()))))
        return time.perf_counter() - began


def _write_noise(path: Path, seconds: int) -> None:
    """The noise is steady, so that no model skips a window as quiet."""
    noise = np.random.default_rng(0).integers(-3000, 3000, (1, seconds * RATE), np.int16)
    frame = av.AudioFrame.from_ndarray(noise, "s16", "mono")
    frame.sample_rate = RATE
    with av.open(path, "w") as container:
        stream = container.add_stream("flac", RATE, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
