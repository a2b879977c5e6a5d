"""Child processes that never outlive their parent."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor
from typing import Any, NoReturn, TypeVar

from earmark.system import hardware

WORTH_PROCESSES = 4000  # tasks times cores
MOST_WORKERS = 16
Result = TypeVar("Result")


def kill_own_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


def exit_with(parent: int, *, group: bool = False) -> None:
    """End this process, or its whole group, as soon as `parent` is gone, however it went."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        if group:
            kill_own_group()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _begin(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    exit_with(parent)


def process_pool(count: int) -> Executor:
    """Fresh interpreters. Unlike multiprocessing's, they don't rerun the caller's script."""
    from joblib.externals import loky

    return loky.ProcessPoolExecutor(count, initializer=_begin, initargs=(os.getpid(),))


def _call[Result](work: Callable[..., Result], task: tuple[Any, ...]) -> Result:
    hardware.reuse_buffers()
    return work(*task)


def spread[Result](
    work: Callable[..., Result], tasks: Sequence[tuple[Any, ...]]
) -> Generator[Result]:
    """`work(*task)` for each task, in order, on every core. Close it to stop early.

    Threads start at once but queue for the interpreter, the more so the more there are. Processes
    take a second to start, which many tasks or many cores repay.
    """
    from joblib import Parallel, delayed, parallel_config

    jobs = min(hardware.threads(), MOST_WORKERS)
    backend: dict[str, Any] = {"backend": "threading"}
    if jobs * len(tasks) >= WORTH_PROCESSES:
        backend = {"backend": "loky", "initializer": _begin, "initargs": (os.getpid(),)}
        backend |= {"inner_max_num_threads": 1, "idle_worker_timeout": 2, "max_nbytes": None}
    with parallel_config(**backend):
        results = Parallel(jobs, return_as="generator")(delayed(_call)(work, t) for t in tasks)
    try:
        for result in results:  # noqa: UP028  `yield from` would close it outside the filter
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):  # that the other tasks are cancelled
            results.close()
