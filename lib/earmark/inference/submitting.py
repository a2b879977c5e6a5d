"""A submission from audio: the sample decides its rows and cells, and every row gets scores."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference import submission_format, tagging, timeline, waves
from earmark.inference.decode import UnreadableAudioError
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.listing import is_audio
from earmark.inference.progress import counted
from earmark.inference.tagging import Warn

Scores = dict[str, np.ndarray | None]  # by row; None where there is no audio to score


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
            raise EarmarkError(f"{path} is no CSV file in UTF-8: {error}") from error
        if len(header) < 2:
            raise EarmarkError(f"{path} is no sample submission, which has two columns or more.")
        cells = ["".join(row[1:2]) for row in rows[: submission_format.SAMPLED_ROWS]]
        return cls(header, [row[0] for row in rows], cells, mark)


def submission(
    ensemble: Ensemble, sample: Sample, recordings: Mapping[str, Path], warn: Warn
) -> Iterator[list[str]]:
    """The header, and then each row. Scores are closed-set, since every row needs an answer."""
    classes, multilabel = ensemble.classes, ensemble.card.multilabel
    shape = submission_format.shape_of(sample.header, sample.cells, classes, multilabel)
    submission_format.asked_classes(
        shape, sample.header, classes
    )  # it refuses another competition's sample
    files, window = (
        _named_files(sample.rows, recordings),
        submission_format.window_seconds(sample.rows),
    )
    scores: Scores
    if not recordings:
        warn("There is no test audio, so the submission has the sample's rows, with no findings.")
        scores = dict.fromkeys(sample.rows)
    elif window and not files and _has_windows(sample, recordings):
        scores = _by_window(ensemble, sample.rows, window, recordings, warn)
    else:
        scores = _by_file(ensemble, sample.rows, files, recordings, warn)
    if recordings and all(row is None for row in scores.values()):
        raise EarmarkError("No recording could be scored.")
    nothing = submission_format.unheard(classes, multilabel)
    table = np.array([nothing if row is None else row for row in scores.values()])
    yield sample.header
    cells = submission_format.filled_cells(shape, sample.header, classes, table)
    yield from ([name, *row] for name, row in zip(scores, cells, strict=True))


def _named_files(rows: list[str], recordings: Mapping[str, Path]) -> dict[str, Path]:
    """The file of each row that names one, with or without its extension and outer folders."""
    known = defaultdict(list)
    for path in recordings.values():
        known[path.stem].append(path)
    found = {}
    for row in rows:
        name = PurePosixPath(row.replace("\\", "/"))
        fits = known.get(name.stem if is_audio(row) else name.name, [])
        for narrower in (name.name, *("/".join(name.parts[n:]) for n in range(len(name.parts)))):
            ends = (f"/{narrower}", f"/{narrower}.")
            fits = [
                path
                for path in fits
                if f"/{path.as_posix()}".endswith((ends[0], ends[1] + path.suffix[1:]))
            ] or fits
        if len(fits) > 1:
            raise EarmarkError(f"The sample's row {row!r} could be {format_list(fits, 4, ' or ')}.")
        if fits:
            found[row] = fits[0]
    return found


def _has_windows(sample: Sample, recordings: Mapping[str, Path]) -> bool:
    stems = {path.stem for path in recordings.values()}
    is_named_so = sample.header[0].casefold().replace("_", "") == "rowid"
    return is_named_so or not stems.isdisjoint(submission_format.last_ends(sample.rows))


def _by_file(
    ensemble: Ensemble,
    rows: list[str],
    files: dict[str, Path],
    recordings: Mapping[str, Path],
    warn: Warn,
) -> Scores:
    """The sample's rows. If it names none of the files, it only shows how to name them."""
    if not files:
        warn("The sample submission names none of these files, so each of them gets a row.")
        has_extension = not rows or is_audio(rows[0])
        files = {n if has_extension else n.removesuffix(p.suffix): p for n, p in recordings.items()}
        rows = list(files)
    if missing := [row for row in rows if row not in files]:
        warn(
            f"Rows that have no audio file get no findings ({len(missing):,}): {format_list(missing, 5)}"
        )
    used = set(files.values())
    if spare := [name for name, path in recordings.items() if path not in used]:
        warn(
            f"Files with no row in the sample are left out ({len(spare):,}): {format_list(spare, 5)}"
        )
    paths = list(dict.fromkeys(files.values()))
    scores = tagging.tag(ensemble, paths, closed_set=True, warn=warn, progress=True)
    heard = {p: row for p, row in zip(paths, scores.values(), strict=True) if not np.isnan(row[0])}
    return {row: heard.get(files[row]) if row in files else None for row in rows}


def _by_window(
    ensemble: Ensemble, rows: list[str], window: int, recordings: Mapping[str, Path], warn: Warn
) -> Scores:
    """Every recording's rows. The sample's come first, unless it names only stand-ins."""
    paths: dict[str, Path] = {}
    for path in recordings.values():
        if (first := paths.setdefault(path.stem, path)) != path:
            raise EarmarkError(f"{first} and {path} would have the same rows in the submission.")
    asked = submission_format.last_ends(rows)

    def work(share: Ensemble, stem: str) -> tuple[str, float, Scores, str]:
        return stem, *_windows(share, paths[stem], window, asked.get(stem, 0))

    seconds: dict[str, float] = {}
    found: Scores = {}
    results = tagging.side_by_side(ensemble, work, list(paths))
    for stem, length, own, note in counted(results, len(paths)):
        seconds[stem] = length
        found |= own
        if note:
            warn(note)
    names = [
        submission_format.row_id(*end)
        for end in submission_format.window_ends(seconds, window, rows)
    ]
    if len(asked) > 1 and not asked.keys().isdisjoint(paths):
        names = [*rows, *names]
        if missing := sorted(asked.keys() - paths.keys()):
            warn(f"Recordings that are missing get no findings: {format_list(missing, 5)}")
    return {name: found.get(name) for name in names}


def _windows(ensemble: Ensemble, path: Path, window: int, asked: int) -> tuple[float, Scores, str]:
    """A recording's length, its windows' scores, and any warning. `asked` seconds all get rows."""
    level, damage, seconds = ensemble.level, set[str](), 0.0

    def clips() -> Iterator[tuple[str, Clip]]:
        nonlocal seconds
        mono = tagging.mono_blocks(path, None, level, bounded=False, damage=damage)
        pieces = timeline.cut(waves.resampled(mono, ensemble.rates, level), window, window)
        for number, ((_, seconds), samples) in enumerate(pieces):
            start = number * window
            if seconds - start >= window / 2 or start < max(asked, 1):
                own = {r: x[-max(round((seconds - start) * r), 1) :] for r, x in samples.items()}
                yield submission_format.row_id(path.stem, start + window), Clip.of(own, level)

    scores: Scores = {}
    try:
        for names, batch in tagging.batched(clips()):
            scores |= zip(names, ensemble.scores(batch, closed_set=True), strict=True)
    except UnreadableAudioError as error:
        return 0.0, {}, f"{path.name} is unreadable ({error}), so its rows have no findings."
    if not scores:
        return 0.0, {}, f"{path.name} is empty, so its rows have no findings."
    return seconds, scores, tagging.damage_note(path.name, damage) * bool(damage)
