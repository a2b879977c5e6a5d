"""The annotation files in a folder, and the recordings that their spans lie in."""

import posixpath
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from itertools import accumulate
from pathlib import Path

from earmark.errors import format_list
from earmark.inference.decode import UnreadableAudioError, blocks, stated_seconds
from earmark.inference.names import words
from earmark.readers.folder import Folder
from earmark.readers.formats import RAVEN, SAMPLES, unit_of
from earmark.readers.spans import Annotations, Span, read_annotations, recording_names

SAMPLED_FILES = 20
LENGTH_TOLERANCE = 0.02  # both seconds and a share of the length
ROUNDING = 0.001  # seconds
ASK_FOR_OFFSETS = (
    "In Raven, add the measurement File Offset (s) and save again. Or say where times count from: "
    "--set data.columns.times_from=file (the start of each file) or "
    "--set data.columns.times_from=folder (the start of the folder's first file)."
)


def read_all(folder: Folder) -> list[Annotations]:
    """Every file that reads as annotations. A blank track among a detector's is a detector's."""
    paths = [*folder.tables, *folder.documents]
    read = (read_annotations(path, folder.options.columns, folder.has) for path in paths)
    found = [file for file in read if file]
    outputs = {file.path.parent for file in found if file.is_track and file.is_output}
    for file in found:
        file.is_output |= file.is_track and not file.spans and file.path.parent in outputs
    return found


def find_annotations(folder: Folder) -> list[Annotations]:
    """The annotations of a data folder, without files that only look like them.

    A track that is named after no recording counts, and so is an error, beside others of its kind
    that are. A table of clips that are already cut doesn't count.
    """
    files = [f for f in read_all(folder) if f.is_output or not _lists_cut_clips(f, folder)]
    strays = {f.path: f for f in files if f.is_track and not own_recordings(f.path, folder)}
    kinds = {(file.format, file.path.suffix) for file in files if file.path not in strays}
    for path, file in list(strays.items()):
        if (
            file.spans
            and not file.problems
            and (file.is_output or (file.format, path.suffix) in kinds)
        ):
            del strays[path]
    unused = [p.name for p, f in strays.items() if not f.problems and f.format.end and f.spans]
    folder.note("Tracks that are named after no recording are unused", unused)
    return [file for file in files if file.path not in strays]


def _lists_cut_clips(file: Annotations, folder: Folder) -> bool:
    """Whether each file has one span, and is just that long: the times are in some original."""
    places = Counter(name for name, *_ in {(s.name, s.start, s.end) for s in file.spans})
    if not file.names_files or file.empty or max(places.values(), default=0) != 1:
        return False
    whole = []
    for span in file.spans[:: max(len(file.spans) // SAMPLED_FILES, 1)]:
        length = span.end - span.start
        for path in folder.matches(span.name)[:1]:
            error = abs(stated_seconds(folder.root / path) - length)
            whole.append(error <= LENGTH_TOLERANCE * (1 + length))
    return 2 * sum(whole) > len(whole)


def own_name(path: Path, folder: Folder) -> str:
    """The name, with its folders, of the recording that an annotation file is named after."""
    above = path.parent.absolute().relative_to(folder.root.absolute())
    names = [(above / name).as_posix() for name in recording_names(path)]
    return names[0] if folder.has(names[0]) else names[1]


def own_recordings(path: Path, folder: Folder) -> list[str]:
    return folder.matches(own_name(path, folder))


def located(file: Annotations, folder: Folder) -> Annotations:
    """The file with its names as paths in `folder`, and its times as seconds within them."""
    folder.problems.include(file.problems)
    paths, hints, empty = {}, words(file.path.stem), file.empty
    if file.names_files:
        rows = {span.name: span.where for span in reversed([*file.spans, *empty])}
        found = [name for name in rows if folder.locate(name, rows[name], hints)]
        paths = folder.find_all(found, hints)
        for name in set(found) - paths.keys():  # its file has a row that fits better
            folder.problems.add("with no audio file", f"{rows[name]}: no audio file for {name!r}")
    own = own_name(file.path, folder)
    if not (file.spans or empty) and folder.has(own):
        empty = [Span(file.path.name, "", 0, 0, "")]
    if any(not span.name for span in (*file.spans, *empty)):
        paths[""] = folder.locate(own, f"{file.path.name}, which has no column of file names")

    def placed(spans: list[Span]) -> list[Span]:
        return [replace(span, name=paths[span.name]) for span in spans if paths.get(span.name)]

    file = replace(file, spans=placed(file.spans), empty=placed(empty))
    set_clock(file, folder)
    return file


def set_clock(file: Annotations, folder: Folder) -> None:
    """Convert the times that depend on the audio: samples, and Raven's across several files."""
    in_samples = unit_of(file.format.start) == SAMPLES
    may_run_on = file.format == RAVEN and file.names_files and "file_offset" not in file.headers
    if not file.spans or not (
        in_samples or (may_run_on and folder.options.columns.times_from != "file")
    ):
        return
    names = dict.fromkeys(span.name for span in sorted(file.spans, key=lambda span: span.start))
    paths = folder.find_all(names)
    if len(paths) < len(names):
        if in_samples or len(names) > 1:
            line = f"{file.path.name}: its times can only be read with its recordings beside it"
            folder.problems.add("that need their audio", line)
    elif in_samples:
        rates = {name: _sample_rate(folder.root / path) for name, path in paths.items()}
        for span in file.spans:
            span.start, span.end = span.start / rates[span.name], span.end / rates[span.name]
    elif (
        list(paths.values()) != own_recordings(file.path, folder)
        or folder.options.columns.times_from
    ):
        readings = _raven_offsets(file.spans, paths, folder)
        if len(readings) == 1:
            for span in file.spans:
                span.start = round(max(span.start - readings[0][span.name], 0), 6)
                span.end = round(span.end - readings[0][span.name], 6)
        else:
            ways = "several ways" if readings else "no way"
            line = f"{file.path.name} has no File Offset (s), and fits its recordings in {ways}"
            folder.problems.add("with no File Offset", line, ASK_FOR_OFFSETS)


def _sample_rate(path: Path) -> float:
    try:
        return next(blocks(path)).rate
    except UnreadableAudioError, StopIteration:
        return 1.0  # the recording is dropped later, and its spans with it


def _raven_offsets(
    spans: list[Span], paths: dict[str, str], folder: Folder
) -> list[dict[str, float]]:
    """Each way to give the recordings a start, such that every span begins within its own.

    Raven's Begin Time runs on across the files that were opened together, and those with no row
    are missing from the table. They may be just the files in `paths`, or a run of their folder's.
    """
    length = cache(lambda path: stated_seconds(folder.root / path))

    def starts(order: Collection[str]) -> dict[str, float]:
        before = dict(zip(order, accumulate(map(length, order), initial=0.0), strict=False))
        return {name: round(before[path], 6) for name, path in paths.items()}

    def fits(reading: dict[str, float]) -> bool:
        return all(-ROUNDING <= s.start - reading[s.name] < length(paths[s.name]) for s in spans)

    homes, last = set(map(posixpath.dirname, paths.values())), max(paths.values())
    beside = [path for path in folder.audio if path <= last and posixpath.dirname(path) in homes]
    if folder.options.columns.times_from == "folder":
        return [starts(beside)]
    readings = [dict.fromkeys(paths, 0.0), starts(paths.values())]
    for first in range(beside.index(min(paths.values())), -1, -1):
        readings.append(reading := starts(beside[first:]))
        if min(reading.values()) > min(span.start for span in spans):
            break
    return list({tuple(own.values()): own for own in readings if fits(own)}.values())


def describe(files: list[Annotations]) -> list[str]:
    """Tables by name and columns; files that are named after a recording by their number."""
    roles = ("fname", "from", "to", "label", "fold", "group", "split")
    named = [
        f"{file.path.name} ({', '.join(file.headers[r] for r in roles if r in file.headers)})"
        for file in files
        if file.names_files
    ]
    kinds = Counter(file.format.name for file in files if not file.names_files)
    counted = [f"{count:,} {kind}{'' if count == 1 else 's'}" for kind, count in kinds.items()]
    return [format_list(named, 4), *counted] if named else counted
