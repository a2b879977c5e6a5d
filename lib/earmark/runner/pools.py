"""Where steps run: this machine, shared out by what it has, or a Dask cluster."""

import os
import queue
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from earmark.errors import EarmarkError
from earmark.runner.execute import execute
from earmark.runner.step import Failure, Step
from earmark.system import hardware
from earmark.system.files import cache_folder

BYTES_PER_JOB = 4 * 2**30
Submit = Callable[[Step, str], Future[Failure | None]]


@dataclass(frozen=True)
class Pool:
    submit: Submit
    jobs: int
    description: str


def share_out(
    trainings: int, asked: int | None, *, cores: int, memory: int, gpus: int
) -> tuple[int, int]:
    """Jobs, and threads for each. Separate jobs use cores better than threads do.

    `trainings` counts the whole plan, so that a resumed run has the threads, and hence the very
    arithmetic, of the first.
    """
    jobs = asked or max(min(gpus or cores, memory // BYTES_PER_JOB, trainings), 1)
    return jobs, max(cores // jobs, 1)


def _shared_settings() -> dict[str, str]:
    """Folders that kernels need, as absolute paths: they start in another folder."""
    settings = {"EARMARK_CACHE": str(cache_folder())}
    if weights := os.environ.get("EARMARK_WEIGHTS"):
        settings["EARMARK_WEIGHTS"] = str(Path(weights).expanduser().absolute())
    return settings


def _asked_threads() -> int | None:
    return hardware.threads() if os.environ.get("EARMARK_THREADS") else None


class GpuSlots:
    """Places to run in, each with a GPU of its own where there are any."""

    def __init__(self, count: int) -> None:
        gpus = hardware.gpus()
        self.free: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        for seat in range(count):
            self.free.put({"CUDA_VISIBLE_DEVICES": gpus[seat % len(gpus)]} if gpus else {})

    def execute(
        self, step: Step, settings: dict[str, str], threads: int | None, run: str
    ) -> Failure | None:
        seat = self.free.get()
        try:
            return execute(step, settings | seat, threads, run)
        finally:
            self.free.put(seat)


@contextmanager
def local(trainings: int, asked: int | None) -> Iterator[Pool]:
    gpus = len(hardware.gpus())
    jobs, threads = share_out(
        trainings, asked, cores=hardware.cores(), memory=hardware.memory(), gpus=gpus
    )
    threads, seats = _asked_threads() or threads, GpuSlots(jobs)
    with ThreadPoolExecutor(jobs) as executor:
        yield Pool(
            lambda step, run: executor.submit(
                seats.execute, step, _shared_settings(), threads, run
            ),
            jobs,
            f"{jobs} at a time, {threads} thread{'s' * (threads > 1)} each, GPUs: {gpus or 'none'}",
        )


_worker_seats = GpuSlots(len(hardware.gpus()) or 1)


def _on_worker(
    step: Step, settings: dict[str, str], threads: int | None, run: str
) -> Failure | None:
    """A worker runs one training on each GPU that it sees, or one on its cores."""
    return _worker_seats.execute(step, settings, threads, run)


@contextmanager
def cluster(address: str, asked: int | None) -> Iterator[Pool]:
    """Dask gives a lost worker's step to another, where it resumes from its checkpoint."""
    try:
        from distributed import Client
    except ImportError:
        raise EarmarkError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EarmarkError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        executor = client.get_executor(pure=False)
        yield Pool(
            lambda step, run: executor.submit(
                _on_worker, step, _shared_settings(), _asked_threads(), run
            ),
            asked or sys.maxsize,
            f"on the cluster at {address}, which has {len(client.nthreads())} workers now",
        )
