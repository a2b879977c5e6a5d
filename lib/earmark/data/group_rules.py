r"""Rules that read a group from a column, a folder, a part of a file name, or a time in it.

A rule is a list, so that an experiment can store it:

    ["column", "uploader"]           an unused column of the tables
    ["pattern", "(?P<group>\w+)_\d"] data.pattern, as a regular expression
    ["folder", 2]                    the folder two levels up, or with 0, the whole folder path
    ["part", 1, 2]                   a slice of the name's parts: `anna` in `dog_anna_1.wav`
    ["piece", 1, 2]                  a slice of its runs of digits or letters: `3` in `spk3take1`
    ["clock", 60]                    files that follow each other with gaps of at most 60 seconds
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.inference.names import stem

Rule = list[Any]
FIELDS = {"part": re.compile(r"[^\W_]+"), "piece": re.compile(r"\d+|[^\W\d_]+")}
MOST_FIELDS = 8
UNKNOWN = {"", "?", "-", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "anonymous"}
GAPS = {"back to back": 1, "within a minute": 60, "within ten minutes": 600}
CLOCK = re.compile(
    r"(?<!\d)(?P<unix>1\d{9})(?:\d{3})?(?!\d)"
    r"|(?<!\d)(?P<year>(?:19|20)?\d\d)\D?(?P<month>0\d|1[0-2])\D?(?P<day>[0-3]\d)\D{0,2}"
    r"(?P<hour>[0-2]\d)\D?(?P<minute>[0-5]\d)\D?(?P<second>[0-5]\d)?(?:\d{3})?(?!\d)"
)
TIME_OF_DAY = re.compile(r".*(?<!\d)([0-2]\d)\D?([0-5]\d)\D?([0-5]\d)(?!\d)")


def known(values: pd.Series) -> pd.Series:
    """`values` with "" for words such as unknown, which say nothing about where a clip is from."""
    return values.where(~values.str.casefold().isin(UNKNOWN), "")


def clock_time(name: str) -> float:
    """The time in a name such as `20240501_052003`, in seconds, or NaN if it has none."""
    if (found := CLOCK.search(name)) and found["unix"]:
        return float(found["unix"])
    if found:
        year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[1:])
        days = date(2000 + year % 100, max(month, 1), 1).toordinal() + day
        return ((days * 24 + hour) * 60 + minute) * 60 + second
    if found := TIME_OF_DAY.match(name):
        return (int(found[1]) * 60 + int(found[2])) * 60 + int(found[3])
    return float("nan")


class RuleReader:
    """Applies rules to `recordings`, a table with the columns `path` and `seconds`."""

    def __init__(self, dataset: Dataset, recordings: pd.DataFrame) -> None:
        self.extras, self.recordings, self.paths = dataset.extras, recordings, recordings["path"]
        self.folders = [posixpath.dirname(path).split("/") for path in self.paths]
        self.names = [stem(posixpath.basename(path)) for path in self.paths]
        # With sea_waves as one field, the fields after it line up with those after dog.
        words = sorted(map(FIELDS["part"].findall, dataset.classes), key=len, reverse=True)
        if phrases := "|".join(r"[\W_]+".join(own) for own in words if len(own) > 1):
            phrase = re.compile(rf"(?<![^\W_])(?:{phrases})", re.IGNORECASE)
            self.names = [phrase.sub(lambda m: re.sub(r"[\W_]", "", m[0]), n) for n in self.names]

    @cached_property
    def fields(self) -> dict[str, list[list[re.Match[str]]]]:
        return {unit: [[*form.finditer(n)] for n in self.names] for unit, form in FIELDS.items()}

    @cached_property
    def times(self) -> pd.Series:
        return pd.Series(map(clock_time, self.names), self.paths.index, float)

    def read(self, rule: Rule) -> pd.Series:
        """Each recording's value under the rule, or "" if it has none."""
        values: Any
        match rule:
            case ["column", header]:
                values = self.paths.map(self.extras.get(header, {})).fillna("")
            case ["pattern", form]:
                fits = (re.fullmatch(form, stem(p)) or re.fullmatch(form, p) for p in self.paths)
                values = [fit["group"] or "" if fit else "" for fit in fits]
            case ["folder", 0]:
                values = ["/".join(folders) for folders in self.folders]
            case ["folder", up]:
                values = [folders[-up] if len(folders) >= up else "" for folders in self.folders]
            case ["clock", gap]:
                values = self._sessions(gap)
            case [unit, start, stop]:
                chosen = (fields[start:stop] for fields in self.fields[unit])
                values = [f[0].string[f[0].start() : f[-1].end()] if f else "" for f in chosen]
        return known(pd.Series(values, self.paths.index, str))

    def has_form_of(self, rows: slice, rules: list[Rule]) -> list[bool]:
        """For each recording, whether its path has as many of what the rules count as those rows.

        Only then is the second part of a name, say, sure to mean the same in both.
        """
        counted = [
            self.folders if kind == "folder" else self.fields["part"]
            for kind, *_ in rules
            if kind in ("folder", *FIELDS)
        ]
        forms = [tuple(len(own[row]) for own in counted) for row in range(len(self.names))]
        return list(map(set(forms[rows]).__contains__, forms))

    def _sessions(self, gap: float) -> pd.Series:
        """For each file, the name of the first in its run of files."""
        starts = self.times.dropna().sort_values(kind="stable")
        ends = (starts + self.recordings["seconds"][starts.index]).cummax()
        is_first = ~(starts - ends.shift() <= gap)
        firsts = pd.Series(self.names, self.paths.index)[starts.index].where(is_first).ffill()
        return firsts.reindex(self.paths.index, fill_value="")

    def candidates(self) -> Iterator[tuple[str, Rule]]:
        """Every rule that could apply to these recordings, with a description for messages."""
        yield from ((header, ["column", header]) for header in self.extras)
        for up in range(1, min(max(map(len, self.folders)), MOST_FIELDS) + 1):
            yield "folder" if up == 1 else f"folder {up} levels up", ["folder", up]
        yield "folder path", ["folder", 0]
        if self.times.notna().mean() > 0.9:
            for words, gap in GAPS.items():
                yield f"a run of files recorded {words}", ["clock", gap]
        yield from self._slices("part")
        shapes = Counter(re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", n)) for n in self.names)
        if 2 * sum(count for _, count in shapes.most_common(2)) > len(self.names):  # unlike hashes
            yield from self._slices("piece")

    def _slices(self, unit: str) -> Iterator[tuple[str, Rule]]:
        """Single fields, counted from either end, and then the names' beginnings and endings."""
        lengths = set(map(len, self.fields[unit]))
        most = min(max(lengths), MOST_FIELDS)
        from_end = most if len(lengths) > 1 else 0  # with equal lengths, these would be repeats
        for at in range(most):
            yield f"{unit} {at + 1} of the file name", [unit, at, at + 1]
        for at in range(from_end):
            yield f"{unit} {at + 1} from the file name's end", [unit, -at - 1, -at or None]
        for count in range(1, from_end):
            yield f"the file name before {unit} {count} from its end", [unit, 0, -count]
        for count in range(2, most + 1):
            yield f"{unit}s 1 to {count} of the file name", [unit, 0, count]
        for at in range(1, most - 1):
            yield f"the file name from {unit} {at + 1} on", [unit, at, None]
