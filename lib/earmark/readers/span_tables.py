"""Tables of spans under a header: Raven's, DCASE's, and any with a start and an end or length."""

import re
from collections.abc import Callable
from pathlib import Path

from earmark.data import labels
from earmark.data.options import Columns
from earmark.errors import EarmarkError, format_list, suggest
from earmark.inference.listing import is_audio
from earmark.inference.text import column_key, unescape_formula
from earmark.readers import times
from earmark.readers.class_columns import class_columns, with_label_column
from earmark.readers.listings import USUAL_NAMES, label_column, truth, whole_number
from earmark.readers.spans import Annotations, Span
from earmark.readers.tables import Table, read_table

RAVEN = "Raven table"
VAGUE_NAMES = ("name", "id")  # of a recording, or of the event itself
FILE_NAMES: tuple[str, ...] = ("Begin Path", "Begin File", "sound_file", "in_file", "audiofilename")
FILE_NAMES += tuple(name for name in USUAL_NAMES["fname"] if name not in VAGUE_NAMES)
LABEL_NAMES = (*USUAL_NAMES["label"], "annotation", "event", "common_name", "species_code")
ROLES = {
    "score": ("score", "confidence", "probability"),
    "verdict": ("verdict",),
    "present": ("present",),
    "offset": ("File Offset (s)",),
    "selection": ("Selection",),
} | {role: USUAL_NAMES[role] for role in ("fold", "group", "split")}
NEVER_LABELS = re.compile(
    r"view|channel|notes?|comments?|remarks?|annotator|(begin|end)(file|path|date|clock|hour).*"
    r"|.*(hz|db|dbfs|freq|frequency|times?)|duration|length|id|index"
)
DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d")
OTHER_TABLES = ("audio_id", "slice_file_name")  # Earmark's clips; UrbanSound8K's, already cut


def read_span_table(
    path: Path, columns: Columns, is_recording: Callable[[str], bool] = is_audio
) -> Annotations | None:
    """The spans in this file, unless it is no table of them."""

    def find_header(rows: list[list[str]]) -> int | None:
        return next((at for at, row in enumerate(rows) if times.time_columns(row, columns)), None)

    table = read_table(path, find_header)
    if table is None or table.column(*OTHER_TABLES) is not None:
        return None
    return _SpanTable(table, columns, is_recording).read()


class _SpanTable:
    """`at` gives the position of each column that the table has, by its role."""

    def __init__(self, table: Table, named: Columns, is_recording: Callable[[str], bool]) -> None:
        found = times.time_columns(table.header, named)
        assert found
        self.table, self.times = table, found
        self.is_raven = column_key(table.header[found.start.at]) == "begintimes"
        self.result = Annotations(table.path, RAVEN if self.is_raven else "table")
        self.at = {"start": found.start.at, "end": found.end.at}
        for role, usual in ROLES.items():
            chosen = getattr(named, role, None)
            if chosen != "":
                self._take(role, table.column(*([chosen] if chosen else usual)))
        self._take("fname", self._file_column(named.fname, is_recording))
        if "score" in self.at and not self._holds_scores(self.at["score"]):
            del self.at["score"]
        is_timeline = sum(map(self._holds_probabilities, self._unused())) > 1 and not self.is_raven
        is_timeline &= all(map(self._holds_probabilities, self._unused()[1:]))
        self.result.is_output = is_timeline or bool(self.at.keys() & {"score", "verdict"})
        self.by_class = False
        self._take("label", self._label_column(named.label))
        if self.at.get("group") == self.at.get("label"):
            self.at.pop("group", None)

    def _take(self, role: str, at: int | None) -> None:
        if at is not None:
            self.at[role] = at

    def _cells(self, at: int) -> list[str]:
        return [cells[at] for _, cells in self.table.rows if cells[at]]

    def _unused(self) -> list[int]:
        header = enumerate(self.table.header)
        return [at for at, name in header if name and at not in self.at.values()]

    def _holds_scores(self, at: int) -> bool:
        """Unlike an annotator's rating of 1 to 5, or of high and low."""
        values = [times.seconds(cell) for cell in self._cells(at)]
        if not values or None in values:
            return not self.table.rows
        is_ours = column_key(self.table.header[at]) == "score" and set(values) <= {0, 1}
        return is_ours or any(value % 1 for value in values if value)

    def _holds_probabilities(self, at: int) -> bool:
        cells = self._cells(at)
        return bool(cells) and all(re.fullmatch(r"0\.\d+|1\.0+|[\d.]+e-\d+", c) for c in cells)

    def _file_column(self, chosen: str | None, is_recording: Callable[[str], bool]) -> int | None:
        usual = (self.table.column(name) for name in [*filter(None, [chosen]), *FILE_NAMES])
        filled = [at for at in usual if at is not None and (self._cells(at) or not self.table.rows)]
        is_own = any(map(is_recording, self.result.recording_names()))
        names_audio = is_audio if is_own else is_recording
        for at in [*filled, *self._unused()]:
            cells = self._cells(at)[:200]
            if 2 * sum(map(names_audio, cells)) > len(cells):
                return at
        return None if is_own or not filled else filled[0]

    def _label_column(self, chosen: str | None) -> int | None:
        table, problems = self.table, self.result.problems
        if chosen is not None:
            at = table.column(chosen) if chosen else None
            if chosen and at is None and table.rows:
                hint = suggest(chosen, table.header)
                problems.add(
                    "with no labels", f"{table.path.name} has no column {chosen!r}. {hint}"
                )
            return at
        rivals = label_column(table, LABEL_NAMES)
        if not rivals or not self._cells(rivals[0]):
            rest = [
                at
                for at in self._unused()
                if not NEVER_LABELS.fullmatch(column_key(table.header[at]))
            ]
            if classes := class_columns(table, rest):
                self.table, self.by_class = with_label_column(table, classes), True
                return len(table.header)
            rest = [at for at in rest if self._cells(at)]
            texts = [at for at in rest if any(times.seconds(c) is None for c in self._cells(at))]
            rivals = texts or [at for at in rest if all(map(str.isdigit, self._cells(at)))]
        if len(rivals) > 1:
            problems.add(
                "with several columns of labels",
                f"Which column of {table.path.name} holds the labels: "
                f"{format_list((table.header[at] for at in rivals), 6, ' or ')}?",
                "Name it with --set data.columns.label=NAME.",
            )
        return rivals[0] if rivals else None

    def read(self) -> Annotations:
        table, result = self.table, self.result
        result.names_files = "fname" in self.at
        result.headers = {role: table.header[at] for role, at in self.at.items()}
        rows = [(n, {role: cells[at] for role, at in self.at.items()}) for n, cells in table.rows]
        files = len({row.get("fname") for _, row in rows})
        dates = sum(bool(DATE.match(row["start"])) for _, row in rows)
        result.is_dated = 0 < dates == len(rows) == files
        if self.is_raven and files > 1 and "offset" not in self.at:
            raise EarmarkError(
                f"{table.path.name} covers several files, so its Begin Time runs on across them. "
                "In Raven, add the measurement File Offset (s) and save it again."
            )
        doubtful = times.ambiguous(row[role] for _, row in rows for role in ("start", "end"))
        unused = self._unused()
        for (line, row), (_, cells) in zip(rows, table.rows, strict=True):
            where = table.where(line)
            if odd := doubtful & {row["start"], row["end"]}:
                line_text = f"{where}: is the comma in {min(odd)!r} a decimal point? Leave it out."
                result.problems.add("with an unclear time", line_text)
            elif any(re.search(r"\n.*[\t,;]\d", cell) for cell in cells):
                result.problems.add("with an open quote", f"{where}: a quote is not closed")
            else:
                self._add(where, row, {table.header[at]: cells[at] for at in unused})
        if "selection" in self.at and self.is_raven:
            result.spans = _once_for_all_views(result.spans)
        return result

    def _add(self, where: str, row: dict[str, str], extras: dict[str, str]) -> None:
        result, name = self.result, unescape_formula(row.get("fname", ""))
        facts = {role: whole_number(row[role]) for role in row.keys() & ROLES}
        label = unescape_formula(row.get("label", ""))
        untimed = {row["start"].casefold(), row["end"].casefold(), label.casefold()}
        if result.names_files and not name:
            result.problems.add("with no file", f"{where}: the file's name is blank")
        elif (
            untimed <= {"", "nan", "na"}
            or (self.by_class and not label)
            or truth(row.get("present") or "1") is False
        ):
            result.empty.append(Span(where, name, 0, 0, "", facts=facts, extras=extras))
        elif interval := self._interval(where, row):
            score = times.seconds(row.get("score", ""))
            for part in self._labels(label):
                result.add(Span(where, name, *interval, part, score, facts, extras))

    def _interval(self, where: str, row: dict[str, str]) -> tuple[float, float] | None:
        units = self.times.start.unit, self.times.end.unit
        if not (interval := self.result.interval(where, row["start"], row["end"], units)):
            return None
        start, end = interval
        end += start * self.times.end_is_length
        if "offset" not in row or "fname" not in row:
            return start, end
        offset = self.result.interval(where, row["offset"], row["offset"])
        return offset and (offset[0], offset[0] + end - start)

    def _labels(self, cell: str) -> list[str]:
        """Several in one cell, as a list or under a header that allows it."""
        if labels.is_list(cell):
            return labels.split(labels.from_list(cell)) or [""]
        if column_key(self.result.headers.get("label", "")) in ("labels", "tags", "primarylabel"):
            return labels.split(cell, max(labels.SEPARATORS, key=cell.count)) or [""]
        return [cell]


def _once_for_all_views(spans: list[Span]) -> list[Span]:
    """Raven lists a selection for each view, and may label only one of them."""

    def selection(span: Span) -> tuple[str, str, float]:
        return span.facts["selection"], span.name, span.start

    labelled = {selection(span) for span in spans if span.label}
    kept = [span for span in spans if span.label or selection(span) not in labelled]
    return list({(selection(span), span.label): span for span in reversed(kept)}.values())[::-1]
