"""Child processes that never outlive their parent."""

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

from earmark.system import hardware

TASKS_WORTH_PROCESSES = 100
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


def helpers(count: int, **environment: str) -> Executor:
    """Fresh interpreters. Unlike multiprocessing's, they don't rerun the caller's script."""
    import loky

    keep = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**40)}  # loaded models are no leak
    return loky.ProcessPoolExecutor(
        count, initializer=_begin, initargs=(os.getpid(),), env=keep | environment
    )


def dismiss(processes: Executor) -> None:
    """End `helpers` now, whatever they are doing."""
    processes.shutdown(kill_workers=True)  # type: ignore[call-arg]


def _each(work: Callable[..., Result], tasks: Sequence[tuple[Any, ...]]) -> list[Result]:
    hardware.reuse_buffers()
    return [work(*task) for task in tasks]


def spread(
    work: Callable[..., Result], tasks: Sequence[tuple[Any, ...]]
) -> Generator[Result, None, None]:
    """`work(*task)` for each task, in order, on every core. Close it to stop early.

    Threads start at once but queue for the interpreter, so for many tasks all cores but one get a
    process. This one works too, from the moment that the others are still starting.
    """
    count = min(hardware.threads(), MOST_WORKERS)
    many = count > 1 and len(tasks) >= TASKS_WORTH_PROCESSES
    processes = helpers(count - 1, OPENBLAS_NUM_THREADS="1") if many else None
    size = 8 if many else 1
    seats: queue.SimpleQueue[Executor | None] = queue.SimpleQueue()
    for seat in (*[processes] * (count - 1), None):
        seats.put(seat)

    def run(start: int) -> list[Result]:
        seat, some = seats.get(), tasks[start : start + size]
        try:
            return seat.submit(_each, work, some).result() if seat else _each(work, some)
        finally:
            seats.put(seat)

    threads = ThreadPoolExecutor(count)
    try:
        for results in threads.map(run, range(0, len(tasks), size)):
            yield from results
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        if processes:
            dismiss(processes)
