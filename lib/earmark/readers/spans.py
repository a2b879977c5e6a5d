"""Spans of time in recordings, from the rows of an annotation file of any format."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from earmark.data import labels
from earmark.data.dataset import ABSENT, PRESENT, UNKNOWN
from earmark.data.options import Columns
from earmark.errors import format_list
from earmark.inference.listing import is_audio
from earmark.inference.text import column_key, unescape_formula
from earmark.readers.columns import KNOWN, NO_LABEL, USUAL_NAMES, Roles
from earmark.readers.formats import RAVEN, Format, Matcher, read_format, seconds, unit_of
from earmark.readers.problems import Problems
from earmark.readers.tables import Table, class_columns, whole_number, yes_or_no

UNNAMED = "unnamed"  # the class of spans that have no text
UNANNOTATED = "unannotated"  # the label of time that nobody has annotated
POINT_SECONDS = 0.2  # a point label's length, where no event of its class has one
RAVEN_SUFFIX = r"(\.BirdNET)?(\.Table\.\d+)?\.(selections?(\.table)?|results)"
SUFFIX = rf"(?i)(?<=.)({RAVEN_SUFFIX}|[ ._-](labels?|annotations?|events|selections|onsets))$"
NOT_LABELS = re.compile(
    r"view|channel|notes?|comments?|remarks?|annotator|(begin|end)(file|path|date|clock|hour).*"
    r"|.*(hz|db|dbfs|freq|frequency|times?|msec|ssms)|duration|length|id|index|value|confidence"
)
OTHER_TABLES = ("audio_id", "slice_file_name")  # Earmark's clips; UrbanSound8K's, already cut
FEW_SHOT_CELLS = {"POS": PRESENT, "UNK": UNKNOWN, "NEG": ABSENT, "": ABSENT}
BLANK = {"", "nan", "na"}
RATINGS = {0, 1, 2, 3, 4, 5}  # of an annotator's confidence
PROBABILITY = re.compile(r"0\.\d+|1\.0+|[\d.]+e-\d+")
SCORED_LABEL = re.compile(r"(.*?\S)[\s,:;]+[(\[]?(?:score[ =:]*)?(0\.\d+|1\.0+)[)\]]?")  # owl 0.93
DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d")


@dataclass
class Span:
    """`name` is the recording as written: "" in a file that is named after its recording."""

    where: str
    name: str
    start: float
    end: float
    label: str
    score: float | None = None
    facts: dict[str, str] = field(default_factory=dict)  # by role: fold, group, split, verdict
    extras: dict[str, str] = field(default_factory=dict)  # the row's unused cells, by header
    present: int = PRESENT
    point: float | None = None  # the time as written, if the span was widened from a point


@dataclass
class Annotations:
    """One file. `empty` are its rows that name a recording and no event.

    `is_output` marks a detector's results, reviewed or not, which are never ground truth.
    """

    path: Path
    format: Format
    headers: dict[str, str]  # by role
    is_output: bool = False
    spans: list[Span] = field(default_factory=list)
    empty: list[Span] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)

    @property
    def names_files(self) -> bool:
        return "fname" in self.headers

    @property
    def is_track(self) -> bool:
        """Whether it may well be something else, unless it is named after a recording."""
        return not self.names_files and not (self.format.has_header and self.format.end)


def recording_names(path: Path) -> list[str]:
    """The recording that an annotation file is named after: its stem, then without a suffix."""
    return [path.stem, re.sub(SUFFIX, "", path.stem)]


def read_annotations(
    path: Path, named: Columns, is_recording: Matcher = is_audio
) -> Annotations | None:
    """The spans in this file, as it times them. None if it holds something else."""
    found = read_format(path, named, is_recording)
    if found is None or found[0].column(*OTHER_TABLES) is not None:
        return None
    table = _SpanTable(*found, named if found[1].has_header else Columns(), is_recording)
    return None if table.is_metadata() else table.read()


class _SpanTable(Roles):
    """A table of times. `classes` are the headers of its columns for one class each, if any."""

    def __init__(self, table: Table, form: Format, named: Columns, is_recording: Matcher) -> None:
        usual = USUAL_NAMES | KNOWN["span_columns"] | {"from": (form.start,), "to": (form.end,)}
        if form.label:
            usual["label"] = (*usual["label"], form.label)
        super().__init__(table, usual, named)
        self.form = form
        self.classes: list[str] = []
        is_own = any(map(is_recording, recording_names(table.path)))
        taken = [self.at[role] for role in ("from", "to", "label") if role in self.at]
        has_files = self.find_files(is_audio if is_own or form == RAVEN else is_recording, taken)
        if is_own and table.rows and not has_files:
            self.at.pop("fname", None)
        scores = {seconds(cell) for cell in self.cells("score") if cell}
        if table.rows and (not scores or None in scores or {0, 1} < {0, 1} | scores <= RATINGS):
            self.at.pop("score", None)  # an annotator's rating, and not a detector's score
        if named.label is None and not any(self.cells("label")) and "label" not in self.questions:
            self._find_classes()

    def _find_classes(self) -> None:
        """With no column of labels, each class may have one. Any other column is asked about."""
        table = self.table
        rest = [
            at for at in self.unused() if not NOT_LABELS.fullmatch(column_key(table.header[at]))
        ]
        values = {at: cells for at in rest if (cells := set(table.cells(at)) - {""})}
        few_shot = [at for at in values if values[at] <= FEW_SHOT_CELLS.keys()]
        self.classes = [table.header[at] for at in few_shot or class_columns(table, values)]
        texts = [at for at in values if any(seconds(cell) is None for cell in values[at])]
        codes = [at for at in values if all(map(str.isdigit, values[at]))]
        if not self.classes and (texts or codes):
            self.ask_for_label(texts or codes)
            self.questions["label"] += ". For a single class, use --set data.columns.label=''"

    def is_metadata(self) -> bool:
        """Whether it is a log with a column of times, or says when each clip was recorded."""
        places = set(zip(self.cells("fname"), self.cells("from"), strict=False))
        is_vague = not self.form.end or column_key(self.form.start) in ("time", "timestamp")
        if places and len(places) == len(dict(places)):
            return is_vague or all(DATE.match(start) for _, start in places)
        return not self.form.end and self.form.has_header and "label" not in self.at

    def read(self) -> Annotations:
        file = Annotations(self.path, self.form, {role: self.header(role) for role in self.at})
        for question in (self.form.doubt, self.table.rows and self.questions.get("label")):
            if question:
                file.problems.add("whose columns are unclear", question)
        times = {*self.cells("from"), *self.cells("to")}
        # 1,234 may be a thousand beside decimal points, and in milliseconds or samples.
        is_mixed = unit_of(self.form.start) < 1 or any(re.fullmatch(r"\d+\.\d+", c) for c in times)
        unclear = {cell for cell in times if is_mixed and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell)}
        for where, row, extras in self.rows():
            if odd := unclear & {row["from"], row.get("to")}:
                line = f"{where}: is the comma in {min(odd)!r} a decimal point? Leave it out."
                file.problems.add("with an unclear time", line)
            elif any(
                re.search(r"\n.*[\t,;]\d", cell) for cell in (*row.values(), *extras.values())
            ):
                file.problems.add("with an open quote", f"{where}: a quote is not closed")
            else:
                self._add(file, where, {k: unescape_formula(v) for k, v in row.items()}, extras)
        if "selection" in self.at:
            file.spans = _once_for_all_views(file.spans)
        scored = [found for span in file.spans if (found := SCORED_LABEL.fullmatch(span.label))]
        if scored and len(scored) == len(file.spans) and not self.form.has_header:
            for span, found in zip(file.spans, scored, strict=True):
                span.label, span.score = found[1], float(found[2])
            file.is_output = True
        columns = [set(self.table.cells(at)) - {""} for at in self.unused()]
        are_scores = [bool(cells) and all(map(PROBABILITY.fullmatch, cells)) for cells in columns]
        is_timeline = sum(are_scores) > 1 and all(are_scores[1:])  # a probability for each class
        file.is_output |= is_timeline or bool(self.at.keys() & {"score", "verdict"})
        return file

    def _add(
        self, file: Annotations, where: str, row: dict[str, str], extras: dict[str, str]
    ) -> None:
        names = self._labels(row, extras)
        facts = {role: whole_number(cell) for role, cell in row.items()}
        span = Span(
            where, row.get("fname", ""), 0, 0, "", seconds(row.get("score", "")), facts, extras
        )
        is_untimed = {row["from"].casefold(), row.get("to", "").casefold()} <= BLANK
        is_blank = {name.casefold() for name in names} <= BLANK
        if file.names_files and not span.name:
            file.problems.add("with no file", f"{where}: the file's name is blank")
        elif not names or (is_untimed and (is_blank or not file.names_files)):
            file.empty.append(span)  # in DAS, a row with no times only declares a class
        elif times := self._times(file, where, row):
            span.start, span.end = times
            file.spans += [replace(span, label=name, present=how) for name, how in names.items()]

    def _labels(self, row: dict[str, str], extras: dict[str, str]) -> dict[str, int]:
        """A row's labels that are not absent, each as present or unknown."""
        cell, present = row.get("label", ""), row.get("present") or "1"
        if self.classes:
            marks = {name: extras.pop(name) for name in self.classes}
        elif (
            labels.is_list(cell)
            or self.has_plural_labels()
            or self.header("label") == "primary_label"
        ):
            marks = dict.fromkeys(labels.several(cell) or [""], present)
        else:
            marks = {cell: present}
        states = FEW_SHOT_CELLS | {str(UNKNOWN): UNKNOWN}
        said = {k: states.get(v, int(yes_or_no(v) is not False)) for k, v in marks.items()}
        return {name: state for name, state in said.items() if state != ABSENT}

    def _times(
        self, file: Annotations, where: str, row: dict[str, str]
    ) -> tuple[float, float] | None:
        """A row's start and end, or None with the reason among the problems."""
        times = {}
        for role in (role for role in ("from", "to", "file_offset") if role in row):
            if (time := seconds(row[role], unit_of(self.header(role)) or 1)) is None:
                remedy = "Write seconds (75.5), or a time from the file's start (00:01:15.5)."
                file.problems.add("with no time", f"{where}: {row[role]!r} is no time", remedy)
                return None
            times[role] = time
        start, end = times["from"], times.get("to", times["from"])
        length = end if self.form.end_is_length else end - start
        if file.names_files:
            start = times.get("file_offset", start)
        if min(start, length) >= 0:
            return round(start, 6), round(start + length, 6)
        what = "the start is before 0" if start < 0 else f"the end ({end:g} s) is before the start"
        file.problems.add("with impossible times", f"{where}: {what} ({start:g} s)")
        return None


def _once_for_all_views(spans: list[Span]) -> list[Span]:
    """Raven lists a selection for each view, and may label only one of them."""
    labelled = {(s.facts["selection"], s.start) for s in spans if s.label}
    kept = [s for s in spans if s.label or (s.facts["selection"], s.start) not in labelled]
    return list({(s.facts["selection"], s.name, s.start, s.label): s for s in kept}.values())


def tidied(spans: list[Span], notes: list[str], classes: Collection[str] = ()) -> list[Span]:
    """Each span once, with a label in its usual spelling and a length. Changes go in `notes`.

    Unannotated time becomes an unknown span for each label, and for each of `classes`.
    """
    unannotated = [span for span in spans if span.label.casefold() == UNANNOTATED]
    spans = [span for span in spans if span.label.casefold() != UNANNOTATED]
    blank = [span for span in spans if not span.label or span.label in NO_LABEL]
    for span in blank:
        span.label = UNNAMED
    usual = labels.usual_spellings(labels.tidy(span.label) for span in spans)
    first: dict[tuple[str, float, float, str, int], Span] = {}
    repeats, lengths = [], defaultdict(list)
    for span in spans:
        span.label = usual[labels.tidy(span.label)]
        key = span.name, span.start, span.end, span.label, span.present
        if first.setdefault(key, span) is not span:
            repeats.append(span)
        elif span.start < span.end:
            lengths[span.label].append(span.end - span.start)
    spans = list(first.values())
    points = [span for span in spans if span.start == span.end]
    halves = {label: median(lengths[label] or [POINT_SECONDS]) / 2 for label in usual.values()}
    for span in points:
        span.point, half = span.start, halves[span.label]
        span.start, span.end = round(max(span.start - half, 0), 6), round(span.end + half, 6)
    changes = {
        f"Events with no label are the class {UNNAMED!r}": blank,
        "Repeated events count once": repeats,
        "Point labels are given their class's usual length": points,
    }
    notes += labels.respellings(usual) + [f"{k} {places(own)}" for k, own in changes.items() if own]
    for span in unannotated:
        end = math.inf if span.start == span.end else span.end
        for label in sorted({*usual.values(), *classes}):
            spans.append(replace(span, end=end, label=label, present=UNKNOWN))
    return spans


def places(spans: list[Span]) -> str:
    """The end of a note about these spans."""
    return f"({len(spans):,}): {format_list(dict.fromkeys(span.where for span in spans), 3)}"
