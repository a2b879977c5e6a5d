"""Arrays on disk, memory-mapped, named by their content and checked before use.

An entry is written whole or not at all, and never changed, so runs share the cache without locks.
"""

import mmap
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earmark.system.files import atomic_write, cache_folder, record_in_cache

HEADER = struct.Struct("<I4sQQd")  # CRC-32 of all that follows; dtype; rows; columns; scale

_checked: set[tuple[Path, int]] = set()


class Entry(NamedTuple):
    """A vector or matrix, and a factor that gives its values their true size."""

    values: np.ndarray
    scale: float = 1.0


def entry_path(kind: str, audio_id: str) -> Path:
    return cache_folder() / "arrays" / kind / audio_id[:2] / audio_id


def save(path: Path, entry: Entry) -> None:
    save_parts(path, [entry.values], len(entry.values), entry.scale)


def save_parts(path: Path, parts: Iterable[np.ndarray], rows: int, scale: float = 1.0) -> None:
    """Write an entry of `rows` rows in parts, so that it need not all be in memory."""
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        for values in map(np.ascontiguousarray, parts):
            if not file.tell():
                columns = values.shape[1] if values.ndim == 2 else 0
                header = HEADER.pack(0, values.dtype.str.encode(), rows, columns, scale)
                file.write(header)
                crc = zlib.crc32(header[4:])
            crc = zlib.crc32(values.data, crc)
            file.write(values.data)
        file.seek(0)
        file.write(struct.pack("<I", crc))
    record_in_cache(path)


def load(path: Path) -> Entry | None:
    """The entry, or None if it is missing or damaged. Each process checks an entry once."""
    try:
        with path.open("rb") as file:
            raw = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        crc, dtype, rows, columns, scale = HEADER.unpack_from(raw)
    except FileNotFoundError, ValueError, struct.error:
        return None
    if (path, len(raw)) not in _checked:
        if zlib.crc32(memoryview(raw)[4:]) != crc:
            return None
        _checked.add((path, len(raw)))
    values = np.frombuffer(raw, dtype.rstrip(b"\0").decode(), offset=HEADER.size)
    return Entry(values.reshape((rows, columns) if columns else rows), scale)
