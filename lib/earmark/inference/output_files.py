"""The files that predicting writes. Each replaces only an earlier one of its own kind."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference.listing import is_audio
from earmark.inference.timeline import Timeline
from earmark.system.files import atomic_write, file_digest, read_json, write_json

TIMELINE_COLUMNS = ["fname", "start", "end", "label"]


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.7g}"


def csv_bytes(rows: Iterable[Sequence[object]], delimiter: str = ",") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode("utf-8", "surrogateescape")


def scores_csv(classes: list[str], rows: Mapping[str, np.ndarray]) -> bytes:
    return csv_bytes(
        [["fname", *classes], *([name, *map(_number, row)] for name, row in rows.items())]
    )


def timelines_csv(classes: list[str], timelines: Mapping[str, Timeline]) -> bytes:
    rows = [
        [name, *map(_number, span), label, *map(_number, scores)]
        for name, own in timelines.items()
        for span, label, scores in zip(own.spans, own.labels, own.scores, strict=True)
    ]
    return csv_bytes([[*TIMELINE_COLUMNS, *classes], *rows])


def audacity_track(timeline: Timeline) -> bytes:
    """A label track, for File > Import > Labels."""
    return "".join(f"{a:.3f}\t{b:.3f}\t{label}\n" for a, b, label in timeline.events()).encode()


def _is_scores(text: str, first_columns: list[str]) -> bool:
    """Whether the text is these columns, then probabilities exactly as `_number` writes them."""
    header, *rows = list(csv.reader(io.StringIO(text))) or [[]]
    skipped = len(first_columns)
    cells = {cell for row in rows for cell in row[skipped:]}
    return (
        header[:skipped] == first_columns
        and len(header) >= skipped + 2
        and all(
            not cell or (0 <= float(cell) <= 1 and _number(float(cell)) == cell) for cell in cells
        )
        and any(len(cell) > 6 for cell in cells)  # no table of marks, shares or votes
    )


def _kind(content: bytes) -> str:
    """Which of these files the content looks like, if any."""
    if content.startswith((b"\x89PNG", b"%PDF", b"<?xml")):
        return "plot" * (b"atplotlib" in content)
    text = content.decode("utf-8", "replace")
    if re.fullmatch(r"(?:\d+\.\d{3}\t\d+\.\d{3}\t[^\t\r\n]+\n)+", text):
        return "track"
    try:
        if text.startswith(",".join(TIMELINE_COLUMNS)):
            return "timeline" * _is_scores(text, TIMELINE_COLUMNS)
        return "scores" * _is_scores(text, ["fname"])
    except (ValueError, csv.Error):
        return ""


def require_replaceable(path: Path | None, *kinds: str) -> None:
    """Refuse, before any work, a path that holds something other than one of `kinds`."""
    if path:
        require_free(path, lambda: _kind(path.read_bytes()) in kinds)


def require_free(path: Path, is_ours: Callable[[], bool]) -> None:
    """Refuse a path that holds anything, unless it is a file that `is_ours`."""
    if is_audio(path.name):  # as in `--csv *.wav`
        raise EarmarkError(f"{path} is audio, and would be overwritten. Name another output file.")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_ours())):
        raise EarmarkError(
            f"{path} exists, and is not an earlier output of this kind as Earmark wrote it. "
            "It is left as it is. Name another file, or delete that one."
        )


def _receipt(path: Path) -> Path:
    return path.with_name(f".{path.name}.receipt")


def require_receipt(path: Path) -> None:
    """For outputs that can't be told by their looks, as a submission from a table of labels."""
    require_free(path, lambda: file_digest(path) in read_json(_receipt(path)).get("sha256", []))


def save_with_receipt(path: Path, content: bytes) -> None:
    require_receipt(path)
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)
        versions = [file_digest(file) for file in (path, scratch) if file.is_file()]
        write_json(_receipt(path), {"sha256": versions})  # whichever is there after a kill


def save(path: Path, content: bytes) -> Path | None:
    """Write the file. An earlier one that a person may have made or edited is kept: see where."""
    earlier, kept = path.read_bytes() if path.is_file() else b"", None
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)
        if earlier not in (b"", content) and _kind(earlier) != "scores":
            names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
    return kept
