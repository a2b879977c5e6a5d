"""Spans of time in recordings, as any kind of annotation file gives them."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from earmark.data import labels
from earmark.errors import format_list
from earmark.readers import times
from earmark.readers.listings import NO_LABEL
from earmark.readers.problems import Problems

UNNAMED = "unnamed"  # the class of spans that have no text
POINT_SECONDS = 0.2  # a point label's length, where no event has one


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
    present: bool = True
    point: float | None = None  # the time as written, if the span was widened from a point


@dataclass
class Annotations:
    """One file. `empty` are its rows that name a recording and no event.

    `is_output` marks a detector's findings, reviewed or not, which are no ground truth.
    `is_dated` marks a table with a row for each file, whose start is when it was recorded.
    """

    path: Path
    kind: str
    names_files: bool = False
    is_output: bool = False
    is_dated: bool = False
    headers: dict[str, str] = field(default_factory=dict)  # by role
    spans: list[Span] = field(default_factory=list)
    empty: list[Span] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)

    def interval(
        self, where: str, start: str, end: str, units: tuple[float, float] = (1, 1)
    ) -> tuple[float, float] | None:
        """Two cells as seconds, or None with the reason in `problems`."""
        first, second = times.seconds(start, units[0]), times.seconds(end, units[1])
        if first is None or second is None:
            self.problems.add(
                "with a time that can't be read",
                f"{where}: {start if first is None else end!r} is no time; "
                "write seconds (75.5) or a time from the recording's start (00:01:15.5)",
            )
            return None
        return first, second

    def add(self, span: Span) -> None:
        span.start, span.end = round(span.start, 6), round(span.end, 6)
        if span.end < span.start:
            self.problems.add(
                "that end before they start",
                f"{span.where}: the end ({span.end:g} s) is before the start ({span.start:g} s)",
            )
        elif span.start < 0:
            self.problems.add(
                "that start before 0", f"{span.where}: the start ({span.start:g} s) is before 0"
            )
        else:
            self.spans.append(span)

    def recording_names(self) -> list[str]:
        """What the recording may be called that the file is named after, longest first."""
        parts = self.path.name.split(".")
        names = [".".join(parts[:count]) for count in range(len(parts) - 1, 0, -1)]
        return list(dict.fromkeys([*names, *(_less_suffix(name) for name in names)]))

    @property
    def recording_name(self) -> str:
        """The likeliest of `recording_names`, for when there is no audio to tell by."""
        raven = r"(?i)(\.BirdNET)?(\.Table\.\d+)?\.selections?(\.table)?$"
        return _less_suffix(re.sub(raven, "", self.path.stem))


def _less_suffix(name: str) -> str:
    return re.sub(r"(?i)(?<=.)[ ._-](labels?|annotations?|events|selections)$", "", name)


def settled(spans: list[Span], notes: list[str]) -> list[Span]:
    """Each span once, with a label in its usual spelling and a length. Changes go in `notes`."""
    if blank := [span for span in spans if not span.label or span.label in NO_LABEL]:
        notes.append(f"Events with no label are the class {UNNAMED!r} {places(blank)}")
    for span in blank:
        span.label = UNNAMED
    usual = labels.usual_spellings(labels.tidy(span.label) for span in spans)
    notes += labels.respellings(usual)
    first: dict[tuple[str, float, float, str], Span] = {}
    repeats = []
    for span in spans:
        span.label = usual[labels.tidy(span.label)]
        if first.setdefault((span.name, span.start, span.end, span.label), span) is not span:
            repeats.append(span)
    if repeats:
        notes.append(f"Repeated events count once {places(repeats)}")
    spans = list(first.values())
    if points := [span for span in spans if span.start == span.end]:
        notes.append(f"Point labels are given their class's usual length {places(points)}")
        _widen(points, [span for span in spans if span.start < span.end])
    return spans


def _widen(points: list[Span], others: list[Span]) -> None:
    lengths = defaultdict(list)
    for span in others:
        lengths[span.label].append(span.end - span.start)
    usual = {label: median(values) for label, values in lengths.items()}
    for span in points:
        half = usual.get(span.label, POINT_SECONDS) / 2
        span.point = span.start
        span.start, span.end = round(max(span.start - half, 0), 6), round(span.end + half, 6)


def places(spans: list[Span]) -> str:
    """The end of a remark about these spans."""
    return f"({len(spans):,}): {format_list(dict.fromkeys(span.where for span in spans), 3)}"
