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
from earmark.errors import format_list, suggest
from earmark.inference.listing import is_audio
from earmark.inference.text import column_key, unescape_formula
from earmark.readers import formats, tables
from earmark.readers.formats import seconds
from earmark.readers.listings import NO_LABEL, USUAL_NAMES, label_columns
from earmark.readers.problems import Problems

UNNAMED = "unnamed"  # the class of spans that have no text
UNANNOTATED = "unannotated"  # the label of time that nobody has annotated
POINT_SECONDS = 0.2  # a point label's length, where no event of its class has one
BEST_RATING = 5  # of an annotator's confidence
FILE_NAMES: tuple[str, ...] = ("Begin Path", "Begin File", "sound_file", "in_file")
FILE_NAMES += tuple(name for name in USUAL_NAMES["fname"] if name not in ("name", "id"))
LABEL_NAMES = (*USUAL_NAMES["label"], "annotation", "event", "common_name", "species_code")
ROLES = {role: (role,) for role in ("verdict", "present", "selection", "path", "checksum")}
ROLES |= {"offset": ("File Offset (s)",)}
NOT_LABELS = re.compile(
    r"view|channel|notes?|comments?|remarks?|annotator|(begin|end)(file|path|date|clock|hour).*"
    r"|.*(hz|db|dbfs|freq|frequency|times?|msec|ssms)|duration|length|id|index|value|confidence"
)
FEW_SHOT_CELLS = {"POS": PRESENT, "UNK": UNKNOWN, "NEG": ABSENT, "": ABSENT}
OTHER_TABLES = ("audio_id", "slice_file_name")  # Earmark's clips; UrbanSound8K's, already cut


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
    `is_track` marks a file that may be something else, unless it is named after a recording.
    """

    path: Path
    format: formats.Format
    headers: dict[str, str]  # by role
    is_output: bool = False
    is_track: bool = False
    spans: list[Span] = field(default_factory=list)
    empty: list[Span] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)

    @property
    def names_files(self) -> bool:
        return "fname" in self.headers


def recording_names(path: Path) -> list[str]:
    """The recording that an annotation file is named after: its stem, then without a suffix."""
    raven = r"(\.BirdNET)?(\.Table\.\d+)?\.(selections?(\.table)?|results)"
    return [
        path.stem,
        re.sub(
            rf"(?i)(?<=.)({raven}|[ ._-](labels?|annotations?|events|selections|onsets))$",
            "",
            path.stem,
        ),
    ]


def read_annotations(
    path: Path, named: Columns, is_recording: formats.IsRecording = is_audio
) -> Annotations | None:
    """The spans in this file, in its own units. None if it holds something else."""
    found = formats.read_format(path, named, is_recording)
    if found is None or found[0].column(*OTHER_TABLES) is not None:
        return None
    return _Reader(*found, named, is_recording).read()


class _Reader:
    """Finds a table's columns, and reads its rows. `at` has each column's position, by role."""

    def __init__(
        self,
        table: tables.Table,
        form: formats.Format,
        named: Columns,
        is_recording: formats.IsRecording,
    ) -> None:
        self.table, self.file = table, Annotations(table.path, form, {})
        usual = ROLES | {"start": (form.start,), "end": (form.end or form.length,)}
        for role in ("fold", "group", "split"):
            usual[role] = (
                USUAL_NAMES[role] if getattr(named, role) is None else (getattr(named, role),)
            )
        found = {role: table.column(*filter(None, names)) for role, names in usual.items()}
        self.at = {role: at for role, at in found.items() if at is not None}
        if "checksum" not in self.at:  # only in a review is `path` more than the file's name
            self.at.pop("path", None)
        self.classes: dict[str, int] = {}  # where each has a column of its own
        if form.doubt:
            self.file.problems.add("with no header", form.doubt)
        self._find_file_column(named.fname, is_recording)
        self._find_scores()
        self._find_label_column(named.label if table.has_header else None)
        self.file.headers = {role: table.header[at] for role, at in self.at.items()}
        self.file.is_track = not self.file.names_files and not (
            table.has_header and (form.end or form.length)
        )

    def _filled(self, at: int) -> list[str]:
        return [cell for cell in self.table.cells(at) if cell]

    def _unused(self) -> list[int]:
        return self.table.others([*self.at.values(), *self.classes.values()])

    def _find_file_column(self, chosen: str | None, is_recording: formats.IsRecording) -> None:
        usual = (self.table.column(name) for name in [*filter(None, [chosen]), *FILE_NAMES])
        filled = [
            at for at in usual if at is not None and (self._filled(at) or not self.table.rows)
        ]
        is_own = any(map(is_recording, recording_names(self.table.path)))
        for at in [*filled, *self._unused()]:
            cells = self._filled(at)[:200]
            if 2 * sum(map(is_audio if is_own else is_recording, cells)) > len(cells):
                self.at["fname"] = at
                return
        if filled and not is_own:
            self.at["fname"] = filled[0]

    def _find_scores(self) -> None:
        """A detector gives a score, or a probability for each class. People rate from 1 to 5."""
        if (at := self.table.column("score", "confidence", "probability")) is not None:
            values = {seconds(cell) for cell in self._filled(at)}
            is_rating = values <= {*range(BEST_RATING + 1)} and not values <= {0, 1}
            if not self.table.rows or (values and None not in values and not is_rating):
                self.at["score"] = at
        columns = [self._filled(at) for at in self._unused()]
        are_scores = [bool(cells) and all(map(_is_probability, cells)) for cells in columns]
        is_timeline = sum(are_scores) > 1 and all(are_scores[1:])
        self.file.is_output = is_timeline or bool(self.at.keys() & {"score", "verdict"})

    def _find_label_column(self, chosen: str | None) -> None:
        """By its name, or as a column for each class. Any other column is asked about."""
        table, name = self.table, self.table.path.name
        if chosen is not None:
            if chosen and (at := table.column(chosen)) is not None:
                self.at["label"] = at
            elif chosen and table.rows:
                line = f"{name} has no column {chosen!r}. {suggest(chosen, table.header)}"
                self.file.problems.add("with no labels", line)
            return
        named = label_columns(table, [*LABEL_NAMES, *filter(None, [self.file.format.label])])
        rest = [at for at in self._unused() if self._filled(at)]
        rest = [at for at in rest if not NOT_LABELS.fullmatch(column_key(table.header[at]))]
        few_shot = [at for at in rest if set(table.cells(at)) <= FEW_SHOT_CELLS.keys()]
        if len(named) == 1 and (self._filled(named[0]) or not rest):
            self.at["label"] = named[0]
        elif not named and (classes := few_shot or tables.class_columns(table, rest)):
            self.classes = {table.header[at]: at for at in classes}
        elif asked := named if len(named) > 1 else [at for at in rest if self._may_be_labels(at)]:
            self.file.problems.add(
                "whose column of labels is unclear",
                f"Which column of {name} holds the labels: "
                f"{format_list((table.header[at] for at in asked), 6, ' or ')}?",
                f"Call it label, or name it: --set 'data.columns.label={table.header[asked[0]]}'. "
                "If all events are of one class, use --set data.columns.label=''",
            )

    def _may_be_labels(self, at: int) -> bool:
        return all(cell.isdigit() or seconds(cell) is None for cell in self._filled(at))

    def read(self) -> Annotations | None:
        table, file = self.table, self.file
        starts = table.cells(self.at["start"])
        if "end" not in self.at and table.has_header and "label" not in self.at:
            return None  # a log, or any table with a column of times
        if file.names_files and starts:
            places = set(zip(table.cells(self.at["fname"]), starts, strict=True))
            are_dates = all(re.match(r"\d{1,4}[-/.]\d\d?[-/.]\d", cell) for cell in starts)
            is_vague = "end" not in self.at or column_key(file.format.start) in (
                "time",
                "timestamp",
            )
            if len(places) == len(dict(places)) and (are_dates or is_vague):
                return None  # a table of clips, which says when each was recorded
        unused, times = (
            self._unused(),
            [*starts, *table.cells(self.at.get("end", self.at["start"]))],
        )
        may_be_thousands = any(re.fullmatch(r"\d+\.\d+", cell) for cell in times)
        may_be_thousands |= formats.unit_of(file.format.start) < 1  # these are counted in thousands
        unclear = {
            cell for cell in times if may_be_thousands and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell)
        }
        for line, cells in table.rows:
            where, row = table.where(line), {role: cells[at] for role, at in self.at.items()}
            if odd := unclear & {row["start"], row.get("end")}:
                text = f"{where}: is the comma in {min(odd)!r} a decimal point? Leave it out."
                file.problems.add("with an unclear time", text)
            elif any(re.search(r"\n.*[\t,;]\d", cell) for cell in cells):
                file.problems.add("with an open quote", f"{where}: a quote is not closed")
            else:
                facts = {role: tables.whole_number(unescape_formula(row[role])) for role in row}
                extras = {table.header[at]: cells[at] for at in unused}
                name, score = unescape_formula(row.get("fname", "")), seconds(row.get("score", ""))
                self._add(Span(where, name, 0, 0, "", score, facts, extras), self._labels(cells))
        if "selection" in self.at:  # Raven lists one for each view, and may label only one of them
            labelled = {_selection(span) for span in file.spans if span.label}
            kept = [span for span in file.spans if span.label or _selection(span) not in labelled]
            file.spans = list({(_selection(span), span.label): span for span in kept}.values())
        if not table.has_header:
            _take_scores_from_labels(file)
        return file

    def _labels(self, cells: list[str]) -> dict[str, int]:
        """A row's labels, each with whether it is present. One cell may hold several."""
        if self.classes:
            marks = {name: cells[at] for name, at in self.classes.items()}
            said = {
                k: FEW_SHOT_CELLS.get(v, int(bool(tables.yes_or_no(v)))) for k, v in marks.items()
            }
            return {name: present for name, present in said.items() if present != ABSENT}
        cell = unescape_formula(cells[self.at["label"]]) if "label" in self.at else ""
        plural = column_key(self.file.headers.get("label", "")) in (
            "labels",
            "tags",
            "primarylabel",
        )
        names = labels.several(cell) if plural or labels.is_list(cell) else [cell]
        return dict.fromkeys(names or [""], PRESENT)

    def _add(self, span: Span, names: dict[str, int]) -> None:
        file, row = self.file, span.facts
        is_untimed = {row["start"].casefold(), row.get("end", "").casefold()} <= {"", "nan", "na"}
        declares_class = is_untimed and not file.names_files  # as DAS does
        is_blank = is_untimed and {name.casefold() for name in names} <= {"", "nan", "na"}
        present = row.get("present") or "1"
        if file.names_files and not span.name:
            file.problems.add("with no file", f"{span.where}: the file's name is blank")
        elif is_blank or declares_class or not names or tables.yes_or_no(present) is False:
            file.empty.append(span)
        elif times := self._times(span):
            for label, state in names.items():
                state = UNKNOWN if present == str(UNKNOWN) else state
                file.spans.append(
                    replace(span, start=times[0], end=times[1], label=label, present=state)
                )

    def _times(self, span: Span) -> tuple[float, float] | None:
        """A row's start and end, or None with the reason among the problems."""
        problems, times = self.file.problems, {}
        for role in ("start", "end", "offset"):
            if role in self.at:
                time = seconds(span.facts[role], formats.unit_of(self.file.headers[role]) or 1)
                if time is None:
                    line = f"{span.where}: {span.facts[role]!r} is no time"
                    remedy = "Write seconds (75.5), or a time from the file's start (00:01:15.5)."
                    problems.add("with a time that can't be read", line, remedy)
                    return None
                times[role] = time
        start, end = times["start"], times.get("end", times["start"])
        if self.file.format.length:
            end += start
        if "offset" in times and self.file.names_files:
            start, end = times["offset"], times["offset"] + end - start
        if 0 <= start <= end:
            return round(start, 6), round(end, 6)
        what = (
            f"the end ({end:g} s) is before the start" if end < start else "the start is before 0"
        )
        problems.add("with impossible times", f"{span.where}: {what} ({start:g} s)")
        return None


def _is_probability(cell: str) -> bool:
    return bool(re.fullmatch(r"0\.\d+|1\.0+|[\d.]+e-\d+", cell))


def _selection(span: Span) -> tuple[str, str, float]:
    return span.facts["selection"], span.name, span.start


def _take_scores_from_labels(file: Annotations) -> None:
    """A detector's Audacity track has labels such as "owl 0.93"."""
    form = r"(.*?\S)[\s,:;]+[(\[]?(?:score[ =:]*)?(0\.\d+|1\.0+)[)\]]?"
    scored = [found for span in file.spans if (found := re.fullmatch(form, span.label))]
    if scored and len(scored) == len(file.spans):
        file.is_output = True
        for span, found in zip(file.spans, scored, strict=True):
            span.label, span.score = found[1], float(found[2])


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
