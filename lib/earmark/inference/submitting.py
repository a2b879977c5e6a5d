"""A submission from audio: the sample decides its rows and cells, and every row gets scores."""

import csv
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference import submission_format, tagging
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.listing import is_audio
from earmark.inference.names import NameIndex
from earmark.inference.submission_format import last_ends, row_id
from earmark.inference.tagging import Recording, Warn
from earmark.inference.windows import cut_stream

Scores = dict[str, np.ndarray]  # by the name of the row


@dataclass(frozen=True)
class Sample:
    """A sample submission: its header, its rows' names, and the first cells that follow them."""

    header: list[str]
    rows: list[str]
    cells: list[str]
    delimiter: str = ","

    @classmethod
    def read(cls, path: Path) -> "Sample":
        try:
            text = path.read_text(encoding="utf-8-sig")
            mark = max(",;\t", key=text.lstrip().partition("\n")[0].count)
            lines = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True)
            header, *rows = [[cell.strip() for cell in row] for row in lines if any(row)] or [[]]
        except (UnicodeDecodeError, csv.Error) as error:
            raise EarmarkError(f"{path} is not a CSV file in UTF-8: {error}") from error
        if len(header) < 2:
            raise EarmarkError(f"{path} is not a sample submission: it needs two columns or more.")
        cells = ["".join(row[1:2]) for row in rows[: submission_format.SAMPLED_ROWS]]
        return cls(header, [row[0] for row in rows], cells, mark)


def submission(
    ensemble: Ensemble, sample: Sample, recordings: Mapping[str, Path], warn: Warn
) -> Iterator[list[str]]:
    """The header, and then each row. Scores are closed-set, since every row needs an answer."""
    classes, multilabel = ensemble.classes, ensemble.card.multilabel
    shape = submission_format.shape_of(sample.header, sample.cells, classes, multilabel)
    submission_format.asked_classes(shape, sample.header, classes)  # refuses another task's sample
    files = NameIndex(path.as_posix() for path in recordings.values()).find_all(sample.rows)
    window = submission_format.window_seconds(sample.rows)
    if not recordings:
        warn("There is no test audio, so the submission has the sample's rows, with no findings.")
        rows, scores = sample.rows, Scores()
    elif window and not files and _has_windows(sample, recordings):
        rows, scores = _by_window(ensemble, sample.rows, window, recordings, warn)
    else:
        rows, scores = _by_file(ensemble, sample.rows, files, recordings, warn)
    if recordings and not scores:
        raise EarmarkError("No recording could be scored.")
    rows, nothing = list(dict.fromkeys(rows)), submission_format.unheard(classes, multilabel)
    table = np.array([scores.get(row, nothing) for row in rows])
    yield sample.header
    cells = submission_format.filled_cells(shape, sample.header, classes, table)
    yield from ([name, *row] for name, row in zip(rows, cells, strict=True))


def _has_windows(sample: Sample, recordings: Mapping[str, Path]) -> bool:
    stems = {path.stem for path in recordings.values()}
    is_named_so = sample.header[0].casefold().replace("_", "") == "rowid"
    return is_named_so or not stems.isdisjoint(last_ends(sample.rows))


def _report_mismatch(missing: list[str], spare: list[str], warn: Warn) -> None:
    if missing:
        warn(f"With no audio file, so no findings ({len(missing):,}): {format_list(missing, 5)}")
    if spare:
        warn(f"Left out, as the sample has no row ({len(spare):,}): {format_list(spare, 5)}")


def _by_file(
    ensemble: Ensemble,
    rows: list[str],
    files: dict[str, str],
    recordings: Mapping[str, Path],
    warn: Warn,
) -> tuple[list[str], Scores]:
    """The sample's rows and their scores. `files` has the path of each row that names one."""
    if not files:
        warn("The sample submission names none of these files, so each of them gets a row.")
        has_extension = not rows or is_audio(rows[0])
        for name, path in recordings.items():
            files[name if has_extension else name.removesuffix(path.suffix)] = path.as_posix()
        rows = list(files)
    used = {path: Path(path) for path in files.values()}
    spare = [name for name, path in recordings.items() if path.as_posix() not in used]
    _report_mismatch([row for row in rows if row not in files], spare, warn)
    batches = tagging.clip_batches(ensemble, used, warn, progress=True)
    scores = tagging.tag(ensemble, batches, closed_set=True)
    return rows, {row: scores[path] for row, path in files.items() if path in scores}


def _by_window(
    ensemble: Ensemble, sample: list[str], window: int, recordings: Mapping[str, Path], warn: Warn
) -> tuple[list[str], Scores]:
    """A row for each window of each recording, or the sample's rows, and their scores."""
    index, asked = NameIndex(path.as_posix() for path in recordings.values()), last_ends(sample)
    spellings = {path: stem for stem, path in index.find_all(asked).items()}
    paths: dict[str, Path] = {}
    for path in recordings.values():
        if (first := paths.setdefault(spellings.get(path.as_posix(), path.stem), path)) != path:
            raise EarmarkError(f"{first} and {path} would have the same rows in the submission.")

    def work(share: Ensemble, recording: Recording) -> Scores:
        pieces = cut_stream(recording.parts(share.rates, share.level), window, window)
        clips = (
            (row_id(recording.name, piece.start + window), Clip.of(piece.samples, share.level))
            for piece in pieces
            if piece.end - piece.start >= window / 2 or piece.start < asked.get(recording.name, 1)
        )
        return tagging.tag(share, tagging.batched(clips), closed_set=True)

    seconds, scores = dict.fromkeys(paths, 0.0), Scores()
    for recording, own in tagging.each(ensemble, work, paths, warn, progress=True):
        seconds[recording.name] = recording.seconds
        scores |= own
    rows = [row_id(*end) for end in submission_format.window_ends(seconds, window, sample)]
    if len(asked) > 1 and spellings:
        rows = [*sample, *rows]
        spare = paths.keys() - last_ends(rows).keys()
        _report_mismatch(sorted(asked.keys() - paths.keys()), sorted(spare), warn)
    return rows, scores
