"""A search's findings as CSV, a Raven table, DCASE's TSV or Audacity tracks, piece by piece."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePath

from earmark.inference.events import Event
from earmark.inference.journal import Found
from earmark.inference.output_files import csv_bytes
from earmark.inference.text import escape_formula, tidy

COLUMNS = ["fname", "start", "end", "label", "score"]
DCASE_COLUMNS = ["filename", "onset", "offset", "event_label"]
RAVEN_COLUMNS = [
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)"),
    *("High Freq (Hz)", "Begin File", "Begin Path", "File Offset (s)", "Annotation", "Score"),
]


def csv_row(name: str, event: Event) -> list[str]:
    start, end, label, score = event
    return [
        escape_formula(name),
        f"{start:.3f}",
        f"{end:.3f}",
        escape_formula(label),
        f"{score:.4f}",
    ]


def track_names(output: Path, names: Collection[str]) -> dict[str, str]:
    """Each recording's track, as a path within `output`; or "" where `output` is the one track."""
    if len(names) == 1 and output.suffix and not output.is_dir():
        return dict.fromkeys(names, "")

    def within(name: str) -> PurePath:
        path = PurePath(name)
        return PurePath(
            *("up" if part == ".." else part for part in path.parts[bool(path.anchor) :])
        )

    short = {name: within(name).with_suffix(".txt").as_posix() for name in names}
    uses = Counter(map(str.casefold, short.values()))
    return {
        name: own if uses[own.casefold()] == 1 else f"{within(name).as_posix()}.txt"
        for name, own in short.items()
    }


def pieces(
    form: str, findings: Iterable[Found], tracks: Mapping[str, str]
) -> Iterator[tuple[str, bytes]]:
    """What to add to which file, named as by `track_names`, as each recording arrives."""
    if form == "audacity":
        for found in findings:
            lines = (f"{a:.3f}\t{b:.3f}\t{tidy(c)} {p:.4f}\n" for a, b, c, p in found.events)
            yield tracks[found.name], "".join(lines).encode()
    else:
        rows = {"csv": _csv, "dcase": _dcase, "raven": _raven}[form](findings)
        yield from (("", csv_bytes(part, "," if form == "csv" else "\t")) for part in rows)


def _csv(findings: Iterable[Found]) -> Iterator[list[list[str]]]:
    yield [COLUMNS]
    for found in findings:
        yield [csv_row(found.name, event) for event in found.events]


def _dcase(findings: Iterable[Found]) -> Iterator[list[list[str]]]:
    yield [DCASE_COLUMNS]
    for found in findings:
        rows = [csv_row(found.name, event)[:4] for event in found.events]
        yield rows or [[escape_formula(found.name), "", "", ""]]


def _raven(findings: Iterable[Found]) -> Iterator[list[list[str]]]:
    """Begin Time runs on across the files that the table names, as Raven joins them."""
    yield [RAVEN_COLUMNS]
    count, before = 0, 0.0
    for found in (found for found in findings if found.events):
        rows = []
        for number, event in enumerate(found.events, count + 1):
            name, start, _, label, score = csv_row(found.path.name, event)
            times = [f"{before + seconds:.3f}" for seconds in (event.start, event.end)]
            place = [*times, "0", str(found.rate // 2), name, str(found.path), start]
            rows.append([str(number), "Spectrogram 1", "1", *place, label, score])
        count, before = count + len(rows), before + found.seconds
        yield rows
