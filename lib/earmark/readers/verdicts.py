"""Detections that a user has confirmed, rejected or corrected, and the audio that they are in."""

import os
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

from earmark.data import labels
from earmark.data.dataset import ABSENT, PRESENT, UNKNOWN
from earmark.data.options import Columns, DataOptions
from earmark.errors import EarmarkError, suggest
from earmark.inference.names import RecordingError, checksum
from earmark.readers.folder import Folder
from earmark.readers.problems import Problems
from earmark.readers.published import locate
from earmark.readers.spans import Annotations, Span, read_annotations, recording_names
from earmark.readers.tables import yes_or_no

UNDECIDED = {"", "?", "unsure", "maybe"}


def read_verdicts(options: DataOptions, root: Path, classes: list[str] | None) -> list[Span]:
    """A span for each label that is known present or absent, named by its path from `root`.

    Its fact "round" numbers its table from 1. Without `classes`, any label of the tables is one.
    """
    problems, named = Problems(), [_folder(name) for name in options.reviewed_audio]
    if missing := [folder for folder in named if not folder.is_dir()]:
        raise EarmarkError(f"data.reviewed_audio names {missing[0]}, which is not a folder.")
    first: dict[tuple[str, float, float, str], Span] = {}
    files = [_read_table(Path(name)) for name in options.reviews]
    finder, count = _Finder(), len(files)
    if classes is None:
        spellings = labels.usual_spellings(span.label for file in files for span in file.spans)
        classes = sorted(set(spellings.values()))
    for number, file in enumerate(files):
        path = file.path
        if count > 1 and len(named) not in (0, count) and "checksum" not in file.headers:
            raise EarmarkError(
                f"Which season's recordings does {path.name} review? Name a folder for each table, "
                f"in order: --set 'data.reviewed_audio=[{','.join([str(named[0])] * count)}]'"
            )
        problems.include(file.problems)
        homes = [named[number]] if len(named) == count else named
        for row in file.spans:
            spans = [span for span in judged(row, classes, problems) if span.present != UNKNOWN]
            if spans and (audio := finder.find(row, path, [homes, [path.parent, root]], problems)):
                for span in spans:
                    span.name = Path(os.path.relpath(audio, root.resolve())).as_posix()
                    span.facts = span.facts | {"round": str(number + 1)}
                    other = first.setdefault((span.name, span.start, span.end, span.label), span)
                    if other.present != span.present:
                        problems.add("in dispute", f"{span.where}: {other.where} says the opposite")
    problems.raise_if_any("the reviews")
    return list(first.values())


def _folder(name: str) -> Path:
    return locate(name)[0] if name == "demo-events" else Path(name).expanduser()


def _read_table(path: Path) -> Annotations:
    if not path.is_file():
        raise EarmarkError(f"The verdicts should be in {path}, and there is no such file.")
    file = read_annotations(path, Columns())
    if file is None or not file.headers.keys() >= {"verdict", "label"}:
        raise EarmarkError(f"{path} needs the columns fname, start, end, label and verdict.")
    return file


def judged(span: Span, classes: Collection[str], problems: Problems) -> list[Span]:
    """What a row's verdict says is present, absent or unknown."""
    verdict = span.facts["verdict"]
    if verdict.casefold() in UNDECIDED:
        return [replace(span, present=UNKNOWN)]
    known = {labels.normalise_label(name): name for name in classes}
    label, corrected = (known.get(labels.normalise_label(text)) for text in (span.label, verdict))
    if verdict.casefold() in ("yes", "no"):  # these are never a class
        corrected = None
    agrees = None if verdict.casefold() == "x" else yes_or_no(verdict)  # a cross may mean either
    if label is None:
        line = f"{span.label!r} is not a class. {suggest(span.label, classes)}"
    elif span.start == span.end:
        line = "the end is the same as the start"
    elif corrected and verdict in ("0", "1"):
        line = f"is {verdict} a class, or yes or no? Write yes or no, and put a class under label"
    elif corrected and corrected != label:
        return [replace(span, label=label, present=ABSENT), replace(span, label=corrected)]
    elif corrected or agrees is not None:
        return [replace(span, label=label, present=PRESENT if corrected or agrees else ABSENT)]
    else:
        line = f"{verdict!r} is not yes, no or a class. {suggest(verdict, classes)}"
    problems.add("with an unclear verdict", f"{span.where}: {line}")
    return []


class _Finder:
    """Finds reviewed recordings. It lists each folder, and reads each file, only once."""

    def __init__(self) -> None:
        self.folder, self.checksum = cache(Folder), cache(checksum)

    def find(
        self, row: Span, table: Path, homes: list[list[Path]], problems: Problems
    ) -> Path | None:
        """The one file with the row's name and any checksum, in the first `homes` to have any."""
        wanted, stated = row.facts.get("checksum"), Path(row.facts.get("path", ""))
        if wanted and stated.is_file() and self.checksum(stated) == wanted:
            return stated.parent.resolve() / stated.name
        name = (stated.name if wanted else "") or row.name or recording_names(table)[1]
        found: dict[str, Path] = {}  # copies of one recording count once
        for folders in homes:
            for home in (folder.resolve() for folder in folders):
                is_there = not wanted and (home / name).is_file()
                for path in [name] if is_there else self.folder(home).matches(name):
                    if (own := self.checksum(home / path)) == wanted or not wanted:
                        found.setdefault(own, Path(os.path.normpath(home / path)))
            if found:
                break
        if len(found) == 1:
            return found.popitem()[1]
        error = RecordingError(name, [str(path) for path in found.values()])
        remedy = "Name the folder that was searched with --set data.reviewed_audio=DIR"
        problems.add("whose recording is unclear", f"{row.where}: {error}", remedy)
        return None
