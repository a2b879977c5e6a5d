"""Annotation files of any kind: reading one, finding those in a data folder, and their audio."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from earmark.data.options import Columns
from earmark.errors import format_list
from earmark.inference.decode import stated_seconds
from earmark.inference.listing import is_audio
from earmark.inference.names import words
from earmark.readers.audacity import TRACK, read_track
from earmark.readers.folder import Folder
from earmark.readers.problems import Problems
from earmark.readers.span_tables import read_span_table
from earmark.readers.spans import Annotations, Span

SAMPLED_FILES = 20


def read_annotations(
    path: Path, columns: Columns, is_recording: Callable[[str], bool] = is_audio
) -> Annotations | None:
    return read_span_table(path, columns, is_recording) or read_track(path)


def read_all(folder: Folder, columns: Columns) -> list[Annotations]:
    """Every file that reads as annotations. A blank track among a detector's is a detector's."""
    read = (read_annotations(p, columns, lambda n: bool(folder.matches(n))) for p in folder.tables)
    found = [file for file in read if file]
    outputs = {f.path.parent for f in found if f.kind == TRACK and f.is_output}
    for file in found:
        file.is_output |= file.kind == TRACK and not file.spans and file.path.parent in outputs
    return found


def find_annotations(folder: Folder, columns: Columns) -> list[Annotations]:
    """Less notes that only look like a track, and tables of clips that are already cut."""

    def counts(file: Annotations) -> bool:
        if file.kind == TRACK and not own_recordings(file, folder):
            return bool(file.spans) and b"\t" in file.path.read_bytes() and not file.problems
        return file.is_output or not (file.names_files and _lists_whole_files(file, folder))

    return [file for file in read_all(folder, columns) if counts(file)]


def _lists_whole_files(file: Annotations, folder: Folder) -> bool:
    """Whether the times are no places in the files: each file has one, and is just that long."""
    if not file.spans:
        return file.is_dated
    if file.empty or max(Counter(n for n, *_ in {_place(s) for s in file.spans}).values()) > 1:
        return False
    sample = file.spans[:: max(len(file.spans) // SAMPLED_FILES, 1)]
    whole = [
        abs(stated_seconds(folder.root / path) - (span.end - span.start))
        <= 0.02 + 0.02 * (span.end - span.start)
        for span in sample
        for path in folder.matches(span.name)[:1]
    ]
    return 2 * sum(whole) > len(whole)


def _place(span: Span) -> tuple[str, float, float]:
    return span.name, span.start, span.end


def own_recordings(file: Annotations, folder: Folder) -> list[str]:
    """The audio that the file may be named after."""
    above = file.path.parent.as_posix()
    found = (folder.matches(f"{above}/{name}") for name in file.recording_names())
    return next(filter(None, found), [])


def located(file: Annotations, folder: Folder, problems: Problems) -> Annotations:
    """The file with each name as a path in `folder`. With no rows, its own recording is empty."""
    problems.include(file.problems)
    blank = not (file.spans or file.empty or file.problems)
    own = own_recordings(file, folder)
    empty = [Span(file.path.name, "", 0, 0, "")] if blank and own else file.empty
    paths: dict[str, str] = {}
    for name, span in {span.name: span for span in [*file.spans, *empty][::-1]}.items():
        found = folder.matches(name, words(file.path.stem)) if name else own
        where, shown = (span.where, name) if name else (file.path.name, file.recording_name)
        if len(found) == 1:
            paths[name] = found[0]
        elif found:
            either = format_list(found, 4, " or ")
            problems.add("that could be several files", f"{where}: {shown!r} could be {either}")
        else:
            remedy = "Annotations with no column of file names must be named after their recording."
            line = f"{where}: no audio file for {shown!r}"
            problems.add("with no audio file", line, remedy * (not name))

    def placed(spans: list[Span]) -> list[Span]:
        return [replace(span, name=paths[span.name]) for span in spans if span.name in paths]

    return replace(file, spans=placed(file.spans), empty=placed(empty))


def describe(files: list[Annotations]) -> list[str]:
    """Tables by name and columns; files that are named after a recording by their number."""
    tables = [file for file in files if file.names_files]
    roles = ("fname", "start", "end", "label", "fold", "group", "split")
    named = [
        f"{file.path.name} ({', '.join(file.headers[r] for r in roles if r in file.headers)})"
        for file in tables
    ]
    kinds = Counter(file.kind for file in files if not file.names_files)
    counted = [f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in kinds.items()]
    return [format_list(named, 4)] * bool(named) + counted
