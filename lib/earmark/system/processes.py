"""Child processes that never outlive their parent."""

import os
import signal
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from earmark.system import hardware

WORTH_PROCESSES = 4000  # tasks times cores
MOST_WORKERS = 16
WATCH_SECONDS = 0.1
HEARTBEAT = ".heartbeat"
MISSED_POLLS = 900  # a minute and a half: network file systems show a change late


def kill_own_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


def exit_with(parent: int, *, group: bool = False) -> None:
    """End this process, or its whole group, as soon as `parent` is gone, however it went."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(WATCH_SECONDS)
        if group:
            kill_own_group()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _begin(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    exit_with(parent)


def process_pool(workers: int) -> Executor:
    """Fresh interpreters. Unlike multiprocessing's, they don't rerun the caller's script."""
    from joblib.externals import loky

    return loky.ProcessPoolExecutor(workers, initializer=_begin, initargs=(os.getpid(),))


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


@contextmanager
def heartbeat(out: Path) -> Iterator[str]:
    """Keep changing a file in `out`, so that kernels on any machine end when this run does.

    Yields the run's name. The file is rewritten in place, which works on a full disk.
    """
    run, stopped = uuid.uuid4().hex, threading.Event()

    def beat() -> None:
        for number in count():
            with suppress(OSError), (out / HEARTBEAT).open("r+") as file:
                file.write(f"{run} {number}")
            if stopped.wait(1):
                return

    (out / HEARTBEAT).write_text(run)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield run
    finally:
        stopped.set()
        thread.join()
        (out / HEARTBEAT).unlink(missing_ok=True)


class Monitor:
    """Counts polls and not seconds, so that a laptop's sleep is not taken for the runner's end."""

    def __init__(self, out: Path, run: str) -> None:
        self.path, self.run, self.last, self.missed = out / HEARTBEAT, run, "", 0

    def runner_is_alive(self) -> bool:
        try:
            text = self.path.read_text()
        except FileNotFoundError:
            return False
        self.missed, self.last = self.missed + 1 if text == self.last else 0, text
        return text.startswith(self.run) and self.missed < MISSED_POLLS
