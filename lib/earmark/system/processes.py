"""Child processes that never outlive their parent: pools of workers, and the fork server."""

import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, Self

from earmark.system import hardware

WORTH_PROCESSES = 4000  # tasks times cores
MOST_WORKERS = 16
WATCH_SECONDS = 0.1
HEARTBEAT = ".heartbeat"
MISSED_POLLS = 900  # a minute and a half: network file systems show a change late
FORK, PREPARE = b"f", b"p"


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
    warnings.filterwarnings("ignore", ".*adjusting the input task iterator")  # on closing early
    with parallel_config(**backend):
        return Parallel(jobs, return_as="generator")(delayed(work)(*task) for task in tasks)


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


def wait_for_runner(out: Path, run: str) -> None:
    """Return once the run's heartbeat has stopped.

    It counts polls and not seconds, so that a laptop's sleep is not taken for the runner's end.
    """
    last, missed = "", 0
    with suppress(FileNotFoundError):
        while (text := (out / HEARTBEAT).read_text()).startswith(run) and missed < MISSED_POLLS:
            last, missed = text, missed + 1 if text == last else 0
            time.sleep(WATCH_SECONDS)


class WorkerDiedError(RuntimeError):
    """The process ended before it answered."""


class Worker:
    """A process that runs one call after another. Closing it ends it, and all that it started."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._unanswered = connection, 0

    def submit(self, function: str, *arguments: Any) -> None:
        """Begin a call whose outcome is of no interest."""
        self._unanswered += 1
        with suppress(OSError):
            self._connection.send((function, arguments))

    def call(self, function: str, *arguments: Any) -> Any:
        self.submit(function, *arguments)
        try:
            while self._unanswered:
                self._unanswered -= 1
                result, error = self._connection.recv()
        except EOFError, OSError:
            raise WorkerDiedError("the process was killed") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._connection.close()


class ForkServer:
    """Starts processes in a moment, as forks of one server that has done their imports.

    Unlike multiprocessing's fork server, it never reruns the caller's script, and a daemon such as
    a Dask worker may start one. Functions are named as "module:function", so the caller needn't
    import them. It ends with the `with` block or with this process, and its workers end with it.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment, self._lock = environment, threading.Lock()
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env=self._environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )

    def _request(self, kind: bytes) -> Worker:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            if self._process.poll() is not None:
                self._control.close()
                self._start()
            with suppress(OSError):  # the worker's first call then says that it died
                socket.send_fds(self._control, [kind], [theirs.fileno()])
        ours.setblocking(True)
        return Worker(Connection(ours.detach()))

    def prepare(self, function: str, *arguments: Any) -> None:
        """Have the server itself make a call, without waiting. It must start no thread."""
        with closing(self._request(PREPARE)) as server:
            server.submit(function, *arguments)

    def fork(self) -> Worker:
        return self._request(FORK)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()


def _answer(connection: Connection) -> None:
    with connection, suppress(EOFError, OSError):
        while True:
            function, arguments = connection.recv()
            outcome: tuple[Any, Exception | None]
            try:
                outcome = pkgutil.resolve_name(function)(*arguments), None
            except Exception as error:
                outcome = None, error
            connection.send(outcome)


def _work(connection: Connection, server: int) -> NoReturn:
    def watch(*_: object) -> None:
        if os.getppid() != server:
            kill_own_group()

    os.setsid()
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # A timer watches the server, and not a thread, so that this process may safely fork.
        signal.signal(signal.SIGALRM, watch)
        signal.setitimer(signal.ITIMER_REAL, WATCH_SECONDS, WATCH_SECONDS)
        _answer(connection)
    finally:
        kill_own_group()


def _serve(control: socket.socket) -> None:
    server = os.getpid()
    while True:
        kind, descriptors, *_ = socket.recv_fds(control, 1, 1)
        if not kind:
            return
        os.set_inheritable(descriptors[0], False)
        os.set_blocking(descriptors[0], True)
        with Connection(descriptors[0]) as connection:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN if kind == FORK else signal.SIG_DFL)
            if kind == PREPARE:
                _answer(connection)
            elif not os.fork():
                control.close()
                _work(connection, server)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv.pop())))
    os._exit(0)
