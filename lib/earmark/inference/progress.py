"""How far a long job is: one line on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

from earmark.errors import printable

Item = TypeVar("Item")


def _clear_line() -> str:
    return "\r\x1b[K" if sys.stderr.isatty() else ""


def warn(text: str) -> None:
    print(_clear_line() + printable(text), file=sys.stderr)


def counted(files: Iterable[Item], total: int) -> Iterator[Item]:
    """`files`, with how many are done on standard error, once that has taken a while."""
    is_terminal = sys.stderr.isatty()
    began = shown = time.monotonic()
    for done, file in enumerate(files, 1):
        yield file
        if (now := time.monotonic()) - shown > (1 if is_terminal else 10) and done < total:
            shown, left = now, timedelta(seconds=round((now - began) * (total - done) / done))
            line = f"{done:,} of {total:,} files, about {left} to go"
            end = "" if is_terminal else "\n"
            print(_clear_line() + line, end=end, file=sys.stderr, flush=True)
    sys.stderr.write(_clear_line())
