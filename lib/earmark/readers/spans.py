"""Spans of time in recordings, as annotation files give them."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from earmark.data import labels
from earmark.data.dataset import PRESENT, UNKNOWN
from earmark.errors import format_list
from earmark.readers.columns import NO_LABEL
from earmark.readers.formats import Format
from earmark.readers.problems import Problems

UNNAMED = "unnamed"  # the class of spans that have no text
UNANNOTATED = "unannotated"  # the label of time that nobody has annotated
POINT_SECONDS = 0.2  # a point label's length, where no event of its class has one
RAVEN_SUFFIX = r"(\.BirdNET)?(\.Table\.\d+)?\.(selections?(\.table)?|results)"
SUFFIX = rf"(?i)(?<=.)({RAVEN_SUFFIX}|[ ._-](labels?|annotations?|events|selections|onsets))$"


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
