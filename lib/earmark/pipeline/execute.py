"""Executing steps, each in a kernel of its own: on this machine or on a Dask cluster."""

import logging
import math
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from filelock import FileLock

from earmark.data.out_folder import (
    CHECKPOINT,
    PROGRESS,
    PROVENANCE,
    STEP_VARIABLE,
    keep_edits,
    set_aside,
)
from earmark.errors import EarmarkError
from earmark.pipeline.keys import training_key
from earmark.pipeline.notebook_file import read_notebook
from earmark.pipeline.paths import input_digests
from earmark.pipeline.preload import kernel_environment, start_server
from earmark.pipeline.step import WORK, Failure, Step
from earmark.system import hardware, written
from earmark.system.files import cache_folder
from earmark.system.processes import ForkServer, WorkerDiedError
from earmark.system.terminal import print_lines

SCRAPS = (CHECKPOINT.replace(".", "*."), PROGRESS, ".*.partial*")
BYTES_PER_JOB = 4 * 2**30
# A GPU that nvidia-smi lists may be of no use to a framework. A convolution is tried, since it
# needs both the build's own kernels and cuDNN.
TRIALS = {
    "torch": """import torch
ones = torch.ones(1, 1, 4, 4, device="cuda")
torch.nn.functional.conv2d(ones, ones).sum().item()""",
    "tensorflow": """import tensorflow as tf
tf.config.experimental.set_memory_growth(tf.config.list_physical_devices("GPU")[0], True)
tf.config.set_soft_device_placement(False)
with tf.device("/GPU:0"):
    tf.nn.conv2d(tf.ones((1, 4, 4, 1)), tf.ones((2, 2, 1, 1)), 1, "VALID").numpy()""",
}
TRIAL_SECONDS = 600

type Outcome = Future[Failure | None]
type Pool = LocalPool | DaskPool


def execute(
    step: Step, server: ForkServer, settings: dict[str, str], threads: int | None, run: str
) -> Failure | None:
    """Run the step unless it is done. `run` names the runner whose heartbeat keeps it going."""
    step.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(step.folder / ".lock"):  # waits out an earlier attempt that is still ending
        if step.is_done():
            return None
        if step.trains and training_key(read_notebook(step.notebook), step.out) != step.code:
            return Failure(None, "Its code is not what the run began with. Run the command again.")
        started = time.monotonic()
        environment = kernel_environment(threads or hardware.threads(), step.notebook.parent)
        try:
            step.mark("running")
            failure = _run(step, server, environment | settings | {STEP_VARIABLE: step.key}, run)
        except InterruptedError as error:  # the step stays marked as running
            return Failure(None, str(error))
        except WorkerDiedError as error:
            failure = Failure.of(None, "MemoryError", str(error))
        except (OSError, RuntimeError) as error:  # the latter: no kernel could start
            failure = Failure.caused_by(error)
        if failure is None:
            _finish(step, time.monotonic() - started)
            return None
        with suppress(OSError):  # on a full disk, the step stays marked as running
            step.mark("failed", cell=failure.cell, cause=failure.cause)
        return failure


def _run(step: Step, server: ForkServer, environment: dict[str, str], run: str) -> Failure | None:
    step.working_directory.mkdir(exist_ok=True)
    with closing(server.fork()) as worker:
        call = "earmark.pipeline.headless:run_notebook"
        text, failure = worker.call(call, step, environment, run)
    with suppress(OSError):
        step.working_directory.rmdir()  # if it is empty
    print_lines(keep_edits(step.out, [step.executed]))  # if it was saved since the run began
    written.write(step.executed, text.encode())
    if failure:
        return failure
    if changed := dict(step.inputs.items() - input_digests(list(step.inputs), step.out).items()):
        return Failure(
            None,
            f"{min(changed)}, which a parameter names, changed during the run. If you edited it, "
            "run the command again. If the notebook writes it, give a path that doesn't exist yet, "
            "with no folder: each step has a working directory of its own.",
        )
    if step.trains and not (step.folder / PROVENANCE).exists():
        return Failure(None, "The notebook saved no predictions. It must call run.finish().")
    return None


def _finish(step: Step, seconds: float) -> None:
    """Stamp the step as done, with the files that it made. Its checkpoints are then deleted."""
    if step.working_directory.exists():
        if os.path.lexists(step.folder / WORK):
            set_aside(step.out, step.folder / WORK)
        step.working_directory.rename(step.folder / WORK)
    scraps = [path for pattern in SCRAPS for path in step.folder.glob(pattern) if path.is_file()]
    files = {name: size for name, size in step.sizes().items() if step.out / name not in scraps}
    step.mark("done", seconds=round(seconds, 1), files=files)
    for scrap in scraps:
        scrap.unlink()


def _works(framework: str, gpu: str) -> bool:
    command, chosen = [sys.executable, "-P", "-c", TRIALS[framework]], {"CUDA_VISIBLE_DEVICES": gpu}
    try:
        subprocess.run(
            command, env=os.environ | chosen, capture_output=True, timeout=TRIAL_SECONDS, check=True
        )
    except subprocess.SubprocessError:
        return False
    return True


def usable_gpus(framework: str) -> list[str]:
    """The visible GPUs on which the framework completes an operation."""
    with ThreadPoolExecutor() as threads:
        works = threads.map(partial(_works, framework), hardware.gpus())
        return [gpu for gpu, good in zip(hardware.gpus(), works, strict=True) if good]


def share_out(
    trainings: int, asked: int | None, *, cores: int, memory: int, gpus: int
) -> tuple[int, int]:
    """The number of jobs, and of threads for each. Jobs use cores better than threads do.

    `trainings` counts the whole plan, so that a resumed run has as many threads as the first, and
    so the same arithmetic.
    """
    jobs = asked or max(min(gpus or cores, memory // BYTES_PER_JOB, trainings), 1)
    return jobs, max(cores // jobs, 1)


def _shared_folders() -> dict[str, str]:
    """Folders that kernels need, as absolute paths, since kernels start in another folder."""
    settings = {"EARMARK_CACHE": str(cache_folder())}
    if weights := os.environ.get("EARMARK_WEIGHTS"):
        settings["EARMARK_WEIGHTS"] = os.path.abspath(os.path.expanduser(weights))
    return settings


def _asked_threads() -> int | None:
    return hardware.threads() if os.environ.get("EARMARK_THREADS") else None


def _pace(jobs: int, threads: int, place: str) -> str:
    threads = _asked_threads() or threads
    return f"{jobs} at a time on {place}, {threads} {'thread' if threads == 1 else 'threads'} each"


class LocalPool:
    """One training on each GPU that its framework can use, and the other steps by cores."""

    def __init__(
        self, steps: Sequence[Step], asked: int | None, server: ForkServer, executor: Executor
    ) -> None:
        self.server, self.executor = server, executor
        frameworks = sorted({name for step in steps for name in step.frameworks})
        self.usable = {name: usable_gpus(name) for name in frameworks}
        self.gpu_of: dict[str, str] = {}
        gpus = len({gpu for step in steps for gpu in self._gpus(step)})
        on_gpu = sum(bool(self._gpus(step)) for step in steps)
        on_cpu = sum(step.trains for step in steps) - on_gpu
        share = partial(share_out, asked=asked, cores=hardware.cores(), memory=hardware.memory())
        self.cpu_jobs, self.cpu_threads = share(on_cpu or len(steps), gpus=0)
        self.gpu_jobs, self.gpu_threads = share(on_gpu, gpus=gpus)
        self.jobs_per_gpu = math.ceil(self.gpu_jobs / max(gpus, 1))
        self.most_jobs = max(share(len(steps), gpus=0)[0], self.gpu_jobs)
        parts = []
        if on_gpu:
            place = "1 GPU" if gpus == 1 else f"{gpus} GPUs"
            parts.append(_pace(self.gpu_jobs, self.gpu_threads, place))
        if on_cpu:
            parts.append(_pace(self.cpu_jobs, self.cpu_threads, "the CPU"))
        for framework, good in self.usable.items():
            if idle := [gpu for gpu in hardware.gpus() if gpu not in good]:
                parts.append(f"{framework} can't use GPU {', '.join(idle)}")
        self.description = "; ".join(parts) or "none of them trains"

    def _gpus(self, step: Step) -> list[str]:
        return list(dict.fromkeys(gpu for name in step.frameworks for gpu in self.usable[name]))

    def try_submit(self, step: Step, run: str, running: Sequence[Step]) -> Outcome | None:
        """Start the step, if there is room for it beside those that are running."""
        if len(running) >= self.most_jobs:
            return None
        busy = [self.gpu_of[other.name] for other in running if other.name in self.gpu_of]
        if gpus := self._gpus(step):
            gpu, threads = min(gpus, key=busy.count), self.gpu_threads
            if len(busy) >= self.gpu_jobs or busy.count(gpu) >= self.jobs_per_gpu:
                return None
            self.gpu_of[step.name] = gpu
        else:
            gpu, threads = "", self.cpu_threads
            trains = any(other.trains for other in (step, *running))
            if trains and len(running) - len(busy) >= self.cpu_jobs:
                return None
        settings, threads = _shared_folders(), _asked_threads() or threads
        if step.frameworks and hardware.gpus():
            settings["CUDA_VISIBLE_DEVICES"] = gpu
        return self.executor.submit(execute, step, self.server, settings, threads, run)

    def require_alive(self, finished: Collection[Outcome]) -> None:
        """There is nothing to check: a fork server that has died is started again."""


@contextmanager
def local(steps: Sequence[Step], asked: int | None, server: ForkServer) -> Iterator[Pool]:
    """`steps` are the whole plan's, finished or not."""
    with ThreadPoolExecutor(len(steps)) as executor:
        yield LocalPool(steps, asked, server, executor)


_free_slots: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
_first_step = threading.Lock()  # never released: the step that gets it fills the queue


def _on_dask(step: Step, settings: dict[str, str], threads: int | None, run: str) -> Failure | None:
    """A worker runs one step on each GPU that it sees, or one on its cores."""
    if _first_step.acquire(blocking=False):
        for slot in [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in hardware.gpus()] or [{}]:
            _free_slots.put(slot)
    slot = _free_slots.get()
    try:
        with start_server() as server:
            return execute(step, server, settings | slot, threads, run)
    finally:
        _free_slots.put(slot)


class DaskPool:
    """The step of a worker that is lost goes to another, and resumes there."""

    def __init__(self, client: Any, address: str, asked: int | None) -> None:
        self.client, self.address, self.asked = client, address, asked
        self.executor = client.get_executor(pure=False)
        workers = len(client.nthreads())
        self.description = f"on the cluster at {address}, which has {workers} workers now"

    def try_submit(self, step: Step, run: str, running: Sequence[Step]) -> Outcome | None:
        if self.asked and len(running) >= self.asked:
            return None
        self.require_alive([])
        return self.executor.submit(_on_dask, step, _shared_folders(), _asked_threads(), run)

    def require_alive(self, finished: Collection[Outcome]) -> None:
        if self.client.status != "running" or any(future.cancelled() for future in finished):
            raise EarmarkError(
                f"The Dask scheduler at {self.address} has stopped. Finished work is kept: "
                "start a scheduler, and the same command continues from here."
            )


@contextmanager
def dask(address: str, asked: int | None) -> Iterator[Pool]:
    try:
        from distributed import Client
    except ImportError:
        raise EarmarkError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    for name in ("distributed.client", "distributed.batched"):  # a lost scheduler's tracebacks
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EarmarkError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        yield DaskPool(client, address, asked)
