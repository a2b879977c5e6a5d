"""Audacity's label tracks: a start, an end and any text on each line, with no header."""

import re
from pathlib import Path

from earmark.readers import times
from earmark.readers.spans import Annotations, Span
from earmark.readers.tables import read_text

TRACK = "Audacity track"
NO_EVENT = re.compile(r'"?\\|#|[\s,;]*$')  # frequencies, a remark, or nothing
SAMPLED_LINES = 20
SCORED = re.compile(r"(.*?\S)[\s,:;]+[(\[]?(?:score[ =:]*)?(0\.\d+|1\.0+)[)\]]?")


def read_track(path: Path) -> Annotations | None:
    """The track in this file, unless it is something else. A blank .txt is a track too."""
    if path.suffix.lower() == ".xlsx":
        return None
    text = read_text(path)
    numbered = enumerate(re.split(r"\r\n?|\n", text.strip("\ufeff\x1a")), 1)
    lines = [(n, line) for n, line in numbered if not NO_EVENT.match(line)]
    track = Annotations(path, TRACK)
    if not lines:
        is_blank = bool(text) or not path.stat().st_size
        return track if is_blank and path.suffix.lower() == ".txt" else None
    top = [line for _, line in lines[:SAMPLED_LINES]]
    marks = [
        mark
        for mark in ("\t", ";", None, ",")
        if 2 * sum(_starts_with_times(line, mark) for line in top) >= len(top)
    ]
    if not marks:
        return None
    for number, line in lines:
        where, (start, end, label) = f"{path.name} line {number}", _cells(line, marks[0])
        if interval := track.interval(where, start, end):
            track.add(Span(where, "", *interval, label))
    scored = [found for span in track.spans if (found := SCORED.fullmatch(span.label))]
    if scored and len(scored) == len(track.spans):
        track.is_output = True
        for span, found in zip(track.spans, scored, strict=True):
            span.label, span.score = found[1], float(found[2])
    return track


def _cells(line: str, mark: str | None) -> list[str]:
    cells = [cell.strip() for cell in [*line.rstrip(mark).split(mark, 2), "", ""][:3]]
    return [re.sub(r'^"([^"]*)"$', r"\1", cell) for cell in cells]


def _starts_with_times(line: str, mark: str | None) -> bool:
    """Whole numbers between spaces are no seconds: a transcript counts samples so."""
    cells = _cells(line, mark)[:2]
    is_transcript = mark is None and all(map(str.isdigit, cells))
    return not is_transcript and all(times.seconds(cell) is not None for cell in cells)
