"""Where steps run: this machine, shared out by what it has."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from earmark.pipeline.execute import execute
from earmark.pipeline.gpu_check import usable_gpus
from earmark.pipeline.step import Failure, Step
from earmark.system import hardware
from earmark.system.files import cache_folder
from earmark.system.forkserver import ForkServer

BYTES_PER_JOB = 4 * 2**30
Outcome = Future[Failure | None]


class Pool(Protocol):
    description: str

    def try_submit(self, step: Step, run: str, running: Sequence[Step]) -> Outcome | None:
        """Start the step, if there is room for it beside those that are running."""

    def require_alive(self, finished: Collection[Outcome]) -> None:
        """Raise an error if no step can finish any more."""


def share_out(
    trainings: int, asked: int | None, *, cores: int, memory: int, gpus: int
) -> tuple[int, int]:
    """Jobs, and threads for each. Separate jobs use cores better than threads do.

    `trainings` counts the whole plan, so that a resumed run has the threads, and hence the very
    arithmetic, of the first.
    """
    jobs = asked or max(min(gpus or cores, memory // BYTES_PER_JOB, trainings), 1)
    return jobs, max(cores // jobs, 1)


def shared_settings() -> dict[str, str]:
    """Folders that kernels need, as absolute paths: they start in another folder."""
    settings = {"EARMARK_CACHE": str(cache_folder())}
    if weights := os.environ.get("EARMARK_WEIGHTS"):
        settings["EARMARK_WEIGHTS"] = str(Path(weights).expanduser().absolute())
    return settings


def asked_threads() -> int | None:
    return hardware.threads() if os.environ.get("EARMARK_THREADS") else None


class LocalPool:
    """One training on each GPU that its framework can use, and the other steps by cores."""

    def __init__(
        self, steps: Sequence[Step], asked: int | None, server: ForkServer, executor: Executor
    ) -> None:
        self.server, self.executor = server, executor
        self.usable = usable_gpus(sorted({name for step in steps for name in step.frameworks}))
        self.gpu_of: dict[str, str] = {}
        gpus = len({gpu for step in steps for gpu in self._gpus(step)})
        on_gpu = sum(bool(self._gpus(step)) for step in steps)
        on_cpu = sum(step.trains for step in steps) - on_gpu
        machine = {"cores": hardware.cores(), "memory": hardware.memory()}
        self.cpu_jobs, self.cpu_threads = share_out(on_cpu or len(steps), asked, **machine, gpus=0)
        self.gpu_jobs, self.gpu_threads = share_out(on_gpu, asked, **machine, gpus=gpus)
        self.jobs_per_gpu = math.ceil(self.gpu_jobs / max(gpus, 1))
        self.most_jobs = max(share_out(len(steps), asked, **machine, gpus=0)[0], self.gpu_jobs)
        parts = []
        if on_gpu:
            parts.append(_pace(self.gpu_jobs, self.gpu_threads, f"{gpus} GPU{'s' * (gpus > 1)}"))
        if on_cpu:
            parts.append(_pace(self.cpu_jobs, self.cpu_threads, "the CPU"))
        parts += [
            f"{framework} can't use GPU {', '.join(idle)}"
            for framework, good in self.usable.items()
            if (idle := [gpu for gpu in hardware.gpus() if gpu not in good])
        ]
        self.description = "; ".join(parts)

    def _gpus(self, step: Step) -> list[str]:
        return list(dict.fromkeys(gpu for name in step.frameworks for gpu in self.usable[name]))

    def try_submit(self, step: Step, run: str, running: Sequence[Step]) -> Outcome | None:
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
        settings = shared_settings()
        if step.frameworks and hardware.gpus():
            settings["CUDA_VISIBLE_DEVICES"] = gpu
        threads = asked_threads() or threads
        return self.executor.submit(execute, step, self.server, settings, threads, run)

    def require_alive(self, finished: Collection[Outcome]) -> None:
        """A fork server that has died is started again."""


def _pace(jobs: int, threads: int, place: str) -> str:
    threads = asked_threads() or threads
    return f"{jobs} at a time on {place}, {threads} thread{'s' * (threads > 1)} each"


@contextmanager
def local(steps: Sequence[Step], asked: int | None, server: ForkServer) -> Iterator[Pool]:
    """`steps` are the whole plan's, finished or not."""
    with ThreadPoolExecutor(len(steps)) as executor:
        yield LocalPool(steps, asked, server, executor)
