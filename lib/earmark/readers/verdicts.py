"""Detections that a user has confirmed, rejected or corrected, and the audio that they are in."""

import os
from dataclasses import replace
from pathlib import Path

from earmark.data import labels
from earmark.data.options import Columns, DataOptions
from earmark.errors import EarmarkError, format_list, suggest
from earmark.readers.annotations import own_recordings, read_annotations
from earmark.readers.folder import Folder
from earmark.readers.listings import truth
from earmark.readers.problems import Problems
from earmark.readers.spans import Annotations, Span

UNDECIDED = {"", "?", "unsure", "maybe"}


def read_verdicts(options: DataOptions, root: Path, classes: list[str]) -> list[Span]:
    """A span for each label that is known present or absent, named by its path from `root`."""
    problems, spans = Problems(), []
    if options.reviewed_audio and not Path(options.reviewed_audio).is_dir():
        raise EarmarkError(f"data.reviewed_audio is {options.reviewed_audio}, which is no folder.")
    for path in map(Path, options.reviews):
        if not path.is_file():
            raise EarmarkError(f"data.reviews names {path}, and there is no such file.")
        file = read_annotations(path, Columns())
        if file is None or not file.headers.keys() >= {"verdict", "label"}:
            raise EarmarkError(f"{path} needs the columns fname, start, end, label and verdict.")
        problems.include(file.problems)
        decided = [known for span in file.spans for known in _decided(span, classes, problems)]
        homes = [*map(Path, filter(None, [options.reviewed_audio])), path.parent, root]
        paths = _find_audio(file, decided, homes, problems)
        spans += [
            replace(span, name=Path(os.path.relpath(paths[span.name], root.resolve())).as_posix())
            for span in decided
            if span.name in paths
        ]
    first: dict[tuple[str, float, float, str], Span] = {}
    for span in spans:
        other = first.setdefault((span.name, span.start, span.end, span.label), span)
        if other.present != span.present:
            problems.add("in dispute", f"{span.where}: {other.where} has the opposite verdict")
    problems.raise_if_any("the reviews")
    return list(first.values())


def _decided(span: Span, classes: list[str], problems: Problems) -> list[Span]:
    verdict = span.facts["verdict"]
    if verdict.casefold() in UNDECIDED:
        return []
    agreed = None if verdict.casefold() == "x" else truth(verdict)  # a cross may mean either
    known = {labels.normalise_label(name): name for name in classes}
    found = known.get(labels.normalise_label(span.label))
    corrected = known.get(labels.normalise_label(verdict))
    if found is None:
        hint = suggest(span.label, classes)
        problems.add("with an unknown class", f"{span.where}: {span.label!r} is no class. {hint}")
    elif span.start == span.end:
        problems.add("with no length", f"{span.where}: the end is the same as the start")
    elif agreed is not None or corrected == found:
        return [replace(span, label=found, present=agreed is not False)]
    elif corrected:
        return [replace(span, label=found, present=False), replace(span, label=corrected)]
    else:
        line = f"{span.where}: {verdict!r} is not yes, no or a class. {suggest(verdict, classes)}"
        problems.add("with an unclear verdict", line)
    return []


def _find_audio(
    file: Annotations, spans: list[Span], homes: list[Path], problems: Problems
) -> dict[str, Path]:
    """Each name's file, from the first of `homes` that has one."""
    wanted = {span.name: span.where for span in reversed(spans)}
    paths = {}
    for home in (home.resolve() for home in homes):
        for name in [name for name in wanted if name and (home / name).is_file()]:
            paths[name] = Path(os.path.normpath(home / name))
            del wanted[name]
        if not wanted:
            break
        folder = Folder(home)
        for name in list(wanted):
            if found := folder.matches(name) if name else own_recordings(file, folder):
                paths[name], where = home / found[0], wanted.pop(name)
                if len(found) > 1:
                    line = f"{where}: {name!r} could be {format_list(found, 4, ' or ')}"
                    problems.add("that could be several files", line)
    for name, where in wanted.items():
        remedy = "Name the recordings' folder with --set data.reviewed_audio=DIR"
        line = f"{where}: no audio file for {name or file.recording_name!r}"
        problems.add("with no audio file", line, remedy)
    return paths
