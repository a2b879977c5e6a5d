"""A submission from audio: the sample decides its rows and cells, and every row gets scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference import submission_format, tagging
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.listing import is_audio
from earmark.inference.names import NameIndex, stem
from earmark.inference.submission_format import last_ends, row_id
from earmark.inference.tagging import Recording, Scores, warn
from earmark.inference.text import csv_rows
from earmark.inference.windows import cut_stream


@dataclass(frozen=True)
class Sample:
    """A sample submission: its header, its rows' names, and the first cells that follow them."""

    header: list[str]
    rows: list[str]
    cells: list[str]
    delimiter: str = ","

    @classmethod
    def read(cls, path: Path) -> "Sample":
        (header, *rows), mark = csv_rows(path)
        if len(header) < 2:
            raise EarmarkError(f"{path} is not a sample submission: it needs two columns or more.")
        cells = ["".join(row[1:2]) for row in rows[: submission_format.SAMPLED_ROWS]]
        return cls(header, [row[0] for row in rows], cells, mark)


def submission(ensemble: Ensemble, sample: Sample, files: list[Recording]) -> Iterator[list[str]]:
    """The header, and then each row. Scores are closed-set, since every row needs an answer."""
    classes, multilabel = ensemble.classes, ensemble.card.multilabel
    shape = submission_format.shape_of(sample.header, sample.cells, classes, multilabel)
    nothing = submission_format.unheard(classes, multilabel)
    if numbers := ensemble.card.numbers:
        shape, nothing = submission_format.Shape("numbers"), np.array(numbers.means)
    submission_format.asked_classes(shape, sample.header, classes)  # refuses another task's sample
    window = submission_format.window_seconds(sample.rows)
    named = recordings_named(sample.rows, files)
    is_row_id = sample.header[0].casefold().replace("_", "") == "rowid"
    if not files:
        warn("There is no test audio, so the submission has the sample's rows, with no findings.")
        rows, scores = sample.rows, Scores()
    elif window and not named and (is_row_id or recordings_named(last_ends(sample.rows), files)):
        rows, scores = _by_window(ensemble, sample.rows, window, files)
    else:
        rows, scores = _by_file(ensemble, sample.rows, named, files)
    if files and not scores:
        raise EarmarkError("No recording could be scored.")
    rows = list(dict.fromkeys(rows))
    table = np.array([scores.get(row, nothing) for row in rows])
    table = numbers.submitted(table) if numbers else table
    yield sample.header
    cells = submission_format.filled_cells(shape, sample.header, classes, table)
    yield from ([name, *row] for name, row in zip(rows, cells, strict=True))


def recordings_named(names: Iterable[str], files: list[Recording]) -> dict[str, Recording]:
    """The recording of each name that has one."""
    by_path = {file.path.as_posix(): file for file in files}
    return {name: by_path[path] for name, path in NameIndex(by_path).find_all(names).items()}


def _report_mismatch(missing: set[str], spare: set[str]) -> None:
    for names, fate in ((missing, "No audio, so no findings"), (spare, "Left out, with no row")):
        if names:
            warn(f"{fate} ({len(names):,}): {format_list(sorted(names), 5)}")


def _by_file(
    ensemble: Ensemble, rows: list[str], named: dict[str, Recording], files: list[Recording]
) -> tuple[list[str], Scores]:
    """The sample's rows and their scores. `named` has the file of each row that names one."""
    if not named:
        warn("The sample submission names none of these files, so each of them gets a row.")
        has_extension = not rows or is_audio(rows[0])
        named = {file.name if has_extension else stem(file.name): file for file in files}
        rows = list(named)
    used = {file.name: file for file in named.values()}
    _report_mismatch(set(rows) - set(named), {file.name for file in files} - set(used))
    scores = tagging.tag(ensemble, tagging.whole_clips(ensemble, [*used.values()]), closed_set=True)
    return rows, {row: scores[file.name] for row, file in named.items() if file.name in scores}


def _by_window(
    ensemble: Ensemble, sample: list[str], window: int, files: list[Recording]
) -> tuple[list[str], Scores]:
    """A row for each window of each recording, or the sample's rows, and their scores."""
    asked, by_stem = last_ends(sample), dict[str, Recording]()
    spellings = {file.name: name for name, file in recordings_named(asked, files).items()}
    for file in files:
        if (name := spellings.get(file.name, file.path.stem)) in by_stem:
            raise EarmarkError(f"{by_stem[name].path} and {file.path} would have the same rows.")
        by_stem[name] = replace(file, name=name)

    def work(share: Ensemble, recording: Recording) -> Scores:
        pieces = cut_stream(recording.parts(share.rates, share.level), window, window)
        clips = (
            (row_id(recording.name, start + window), Clip.of(samples, share.level, recording.row))
            for start, end, samples in pieces
            if end - start >= window / 2 or start < asked.get(recording.name, 1)
        )
        return tagging.tag(share, clips, closed_set=True)

    seconds, scores = dict.fromkeys(by_stem, 0.0), Scores()
    for recording, own in tagging.each(ensemble, work, list(by_stem.values())):
        seconds[recording.name] = recording.seconds
        scores |= own
    rows = [row_id(*end) for end in submission_format.window_ends(seconds, window, sample)]
    if len(asked) > 1 and spellings:
        rows = [*sample, *rows]
        _report_mismatch(set(asked) - set(by_stem), set(by_stem) - set(last_ends(rows)))
    return rows, scores
