"""Telling the files that Earmark wrote in OUT from those that a user has changed since."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from earmark.store.out import replaced_path
from earmark.system.files import atomic_write, file_digest

LEDGER = "steps/written.txt"  # fingerprints of contents that may be overwritten


def record_written(out: Path, paths: Iterable[Path]) -> None:
    (out / LEDGER).parent.mkdir(exist_ok=True)
    with (out / LEDGER).open("a", encoding="ascii") as ledger:
        ledger.writelines(f"{file_digest(path)}\n" for path in paths)


def keep_edits(out: Path, paths: Iterable[Path]) -> list[str]:
    """Copy to OUT/replaced each file that is not as Earmark wrote it, and give a line on each."""
    known = (out / LEDGER).read_bytes() if (out / LEDGER).exists() else b""
    lines = []
    for path in paths:
        if path.is_file() and file_digest(path).encode() not in known:
            copy = replaced_path(out, path)
            with atomic_write(copy) as scratch:
                shutil.copyfile(path, scratch)
            record_written(out, [copy])
            lines.append(f"{path.relative_to(out)} may hold your changes. It is kept as {copy}.")
    return lines
