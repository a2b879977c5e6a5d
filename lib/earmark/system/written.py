"""The one record of which files Earmark wrote, and so may replace.

A hidden folder beside each such file holds the fingerprints of the contents that Earmark gave it.
A file with any other content is the user's, even if it is empty or looks like an output.

Where users name the outputs, each gives its `kind`, so that a slip of the hand can't replace one
kind of output with another.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from earmark.errors import EarmarkError, format_list
from earmark.system.files import atomic_write, file_digest

RECORDS = ".earmark-written"


def _record_of(path: Path) -> Path:
    return path.parent / RECORDS / f"{path.name}.sha256"


def is_ours(path: Path, kind: str = "") -> bool:
    """Whether `path` is a file that is exactly as Earmark wrote it."""
    record = _record_of(path)
    if path.is_symlink() or not (path.is_file() and record.is_file()):
        return False
    return (file_digest(path) + kind).encode() in record.read_bytes().splitlines()


def is_replaceable(path: Path, kind: str = "") -> bool:
    return not os.path.lexists(path) or is_ours(path, kind)


def require_replaceable(*paths: Path, kind: str = "") -> None:
    """Raise an error if writing these files would destroy anything of the user's."""
    if theirs := [path for path in paths if not is_replaceable(path, kind)]:
        raise EarmarkError(
            f"Won't replace what Earmark didn't write as this output, or what was edited since: "
            f"{format_list(theirs, 5)}. Choose another name, or move it away."
        )


def record(path: Path, content: Path | None = None, kind: str = "") -> None:
    """Note that Earmark wrote `path`: as it is now, or as its replacement `content`."""
    _record_of(path).parent.mkdir(exist_ok=True)
    with _record_of(path).open("a", encoding="ascii") as file:
        file.write(f"{file_digest(content or path)}{kind}\n")


@contextmanager
def replacing(path: Path, kind: str = "") -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block finishes and `path` is replaceable."""
    with atomic_write(path) as scratch:
        yield scratch
        require_replaceable(path, kind=kind)
        record(path, scratch, kind)  # first, so that whichever version a kill leaves is known


def write(path: Path, content: bytes, kind: str = "") -> None:
    with replacing(path, kind) as scratch:
        scratch.write_bytes(content)


def remove(path: Path, kind: str = "") -> None:
    """Delete the file and its record, unless it is the user's."""
    if is_ours(path, kind):
        path.unlink()
    _record_of(path).unlink(missing_ok=True)
    with suppress(OSError):  # it holds other records
        _record_of(path).parent.rmdir()
