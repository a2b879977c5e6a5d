"""The contents of the tables and label tracks that `predict` writes.

Tables for people have their text guarded against spreadsheet formulas. Files for programs
(submissions, DCASE, Raven and Audacity) hold names exactly as they are.
"""

import csv
import io
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from earmark.errors import EarmarkError
from earmark.inference.events import Event
from earmark.inference.tagging import Recording
from earmark.inference.text import escape_formula, tidy
from earmark.system import written

COLUMNS = ["fname", "start", "end", "label", "score"]
DCASE_COLUMNS = ["filename", "onset", "offset", "event_label"]
RAVEN_COLUMNS = [
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)"),
    *("High Freq (Hz)", "Begin File", "Begin Path", "File Offset (s)", "Annotation", "Score"),
]
FORMAT_BY_ENDING = {"selections.txt": "raven", ".tsv": "dcase"}
SPACED = str.maketrans("\t\r\n", "   ")
Findings = Iterable[tuple[Recording, list[Event]]]


def csv_text(rows: Iterable[Iterable[str]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def spreadsheet(rows: Iterable[Sequence[str | float]]) -> str:
    """A CSV for people to open."""
    return csv_text(map(_cell, row) for row in rows)


def _cell(value: str | float) -> str:
    return escape_formula(value) if isinstance(value, str) else f"{value:.7g}"


def audacity_track(events: Iterable[Event], form: str = "{label}") -> str:
    """A label track, for File > Import > Labels. The labels' `form` may also show the score."""
    return "".join(
        f"{start:.3f}\t{end:.3f}\t{form.format(label=tidy(label), score=score)}\n"
        for start, end, label, score in events
    )


def track_paths(output: Path, names: Collection[str]) -> dict[str, Path]:
    """Each recording's Audacity track: in the folder `output`, or `output` itself if only one."""
    if len(names) == 1 and output.suffix and not output.is_dir():
        return dict.fromkeys(names, output)

    def within(path: PurePath) -> Path:
        parts = path.relative_to(path.anchor).parts
        return output.joinpath(*("up" if part == ".." else part for part in parts))

    short = {name: within(PurePath(name).with_suffix(".txt")) for name in names}
    uses = Counter(str(path).casefold() for path in short.values())
    return {
        name: path if uses[str(path).casefold()] == 1 else within(PurePath(f"{name}.txt"))
        for name, path in short.items()
    }


def csv_table(findings: Findings) -> Iterator[str]:
    yield spreadsheet([COLUMNS])
    for recording, events in findings:
        yield spreadsheet(
            [recording.name, f"{start:.3f}", f"{end:.3f}", label, f"{score:.4f}"]
            for start, end, label, score in events
        )


def dcase_table(findings: Findings) -> Iterator[str]:
    yield csv_text([DCASE_COLUMNS], "\t")
    for recording, events in findings:
        rows = [[recording.name, f"{a:.3f}", f"{b:.3f}", label] for a, b, label, _ in events]
        yield csv_text(rows or [[recording.name, "", "", ""]], "\t")


def raven_table(findings: Findings) -> Iterator[str]:
    """Begin Time runs on across the files with rows, as Raven joins them. Nothing is quoted."""
    yield "\t".join(RAVEN_COLUMNS) + "\n"
    number, before = 0, 0.0
    for recording, events in (finding for finding in findings if finding[1]):
        highest = (recording.sample_rate or 0) // 2
        for start, end, label, score in events:
            number += 1
            box = [f"{before + start:.3f}", f"{before + end:.3f}", 0, highest]
            place = [recording.path.name, recording.path.absolute(), f"{start:.3f}"]
            cells = [number, "Spectrogram 1", 1, *box, *place, label, f"{score:.4f}"]
            yield "\t".join(str(cell).translate(SPACED) for cell in cells) + "\n"
        before += recording.seconds


EVENT_TABLES = {"csv": csv_table, "dcase": dcase_table, "raven": raven_table}


def event_paths(
    output: Path, form: str | None, names: Collection[str], kind: str
) -> tuple[str, dict[str, Path]]:
    """The format, by default from the output's name, and the file for each recording's events."""
    output = Path(os.path.abspath(output))
    by_name = (own for end, own in FORMAT_BY_ENDING.items() if output.name.lower().endswith(end))
    form = form or next(by_name, "csv")
    paths = track_paths(output, names) if form == "audacity" else dict.fromkeys(names, output)
    if output.is_file() and output not in paths.values():
        raise EarmarkError(f"{output} is a file, and several recordings' tracks need a folder.")
    written.require_replaceable(*sorted(set(paths.values())), kind=kind)
    return form, paths


def save_events(form: str, paths: dict[str, Path], findings: Findings, kind: str) -> None:
    if form == "audacity":
        for recording, events in findings:
            save(paths[recording.name], [audacity_track(events, "{label} {score:.4f}")], kind)
    else:
        save(next(iter(paths.values())), EVENT_TABLES[form](findings), kind)


def save(path: Path, pieces: Iterable[str], kind: str) -> None:
    """Write the text in one step, if `path` is free or holds an earlier output of this `kind`."""
    with written.replacing(path, kind) as scratch, scratch.open("wb") as file:
        file.writelines(piece.encode("utf-8", "surrogateescape") for piece in pieces)
