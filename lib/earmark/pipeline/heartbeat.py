"""A file that the runner keeps changing, so that kernels on any machine end when it does."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

FILE = ".heartbeat"
MISSED_POLLS = 900  # a minute and a half: network file systems show a change late


@contextmanager
def heartbeat(out: Path) -> Iterator[str]:
    """Yield this run's name. The file is rewritten in place, which works on a full disk."""
    run, stopped = uuid.uuid4().hex, threading.Event()

    def beat() -> None:
        for number in count():
            with suppress(OSError), (out / FILE).open("r+") as file:
                file.write(f"{run} {number}")
            if stopped.wait(1):
                return

    (out / FILE).write_text(run)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield run
    finally:
        stopped.set()
        thread.join()
        (out / FILE).unlink(missing_ok=True)


class Monitor:
    """Counts polls and not seconds, so that a laptop's sleep is not taken for the runner's end."""

    def __init__(self, out: Path, run: str) -> None:
        self.path, self.run, self.last, self.missed = out / FILE, run, "", 0

    def runner_is_alive(self) -> bool:
        try:
            text = self.path.read_text()
        except FileNotFoundError:
            return False
        self.missed, self.last = self.missed + 1 if text == self.last else 0, text
        return text.startswith(self.run) and self.missed < MISSED_POLLS
