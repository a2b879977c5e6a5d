r"""Which recordings belong together, such as one speaker's clips or one recording's pieces.

`groups_of` names the group of any recording: training, test, unlabelled or reviewed.
`relatives` gives the training clips that a recording must be held out with.

Groups that no table gives are read by rules. A rule is a list, so that it can be stored:

    ["column", "uploader"]           an unused column of the tables
    ["pattern", "(?P<group>\w+)_\d"] data.pattern, as a regular expression
    ["folder", 2]                    the folder two levels up, or with 0, the whole folder path
    ["part", 1, 2]                   a slice of the name's parts: `anna` in `dog_anna_1.wav`
    ["piece", 1, 2]                  a slice of its runs of digits or letters: `3` in `spk3take1`
    ["clock", 60]                    files that follow each other with gaps of at most 60 seconds
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.folds import linked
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
PLACEHOLDER_GROUPS = 3  # audio that is identical in this many groups came from none of them
COUNTER = re.compile(r"\d{1,4}|.")  # so short that it means something only in its own place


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


def groups_of(dataset: Dataset, recordings: pd.DataFrame) -> list[list[str]]:
    """Each recording's groups: usually one, and none if nothing is known of it.

    `recordings` has the columns `path`, `seconds` and `group`, which is "" unless a table gives it.
    The others get, in order of preference:

    1. the group of clips with the same path, or the same value under one of `dataset.group_rules`;
    2. a group whose name is in the path, as `anna` is in `unlabelled/anna_17.wav`;
    3. a new group, such as a speaker who is only in the test set.
    """
    listed = dict(zip(dataset.clips["path"], dataset.clips["group"], strict=True))
    given = [own or listed.get(path) for path, own in recordings[["path", "group"]].to_numpy()]
    train = dataset.train[dataset.train["group"] != ""]
    if all(given) or train.empty:
        return [[name] if name else [] for name in given]
    both = pd.concat([recordings.assign(group=None), train], ignore_index=True)
    reader = RuleReader(dataset, both)
    in_time = both["group"][reader.times.sort_values(kind="stable").index]
    matches, new = pd.DataFrame(index=both.index), pd.Series("", both.index)
    for number, rule in enumerate(dataset.group_rules):
        values = reader.read(rule)
        peers = in_time.groupby(values.where(values != ""))
        # By the clock, a recording can lie between two groups. It then belongs to both.
        matches[f"before {number}"], matches[f"after {number}"] = peers.ffill(), peers.bfill()
        if rule[0] != "folder":  # a folder such as test/ is no new group
            new = new.where(new != "", values)
    is_alike = reader.has_form_of(slice(len(given), None), dataset.group_rules)
    by_key = {_key(name): name for name in set(train["group"]) - set(dataset.classes)}
    found, result = matches.fillna("").to_numpy(), []
    for row, path in enumerate(recordings["path"]):
        names = [given[row]] if given[row] else [*filter(None, found[row])]
        if not given[row] and not (names and is_alike[row]):
            keys = [*_runs(path), *map(_key, path.split("/")[:-1])]
            named = [by_key[key] for key in keys if key in by_key]
            names = [*named[:1], *names] or [new[row] if is_alike[row] else ""]
        result.append([*dict.fromkeys(filter(None, names))])
    return result


def with_group_names(dataset: Dataset, recordings: pd.DataFrame) -> pd.DataFrame:
    """The recordings with their `group` column filled in."""
    return recordings.assign(group=[next(iter(own), "") for own in groups_of(dataset, recordings)])


def number_groups(recordings: pd.DataFrame) -> np.ndarray:
    """A number for each, equal for recordings that share a group, a file or identical audio."""
    return linked(recordings["group"], distinctive_audio(recordings), recordings["path"])


def distinctive_audio(recordings: pd.DataFrame) -> pd.Series:
    """Each `audio_id`, or "" where sharing it says nothing, as with digital silence."""
    groups = recordings["group"].where(recordings["group"] != "").groupby(recordings["audio_id"])
    is_placeholder = groups.transform("nunique") >= PLACEHOLDER_GROUPS
    return recordings["audio_id"].mask(is_placeholder | (recordings["problem"] == "silent"), "")


def relatives(dataset: Dataset, recordings: pd.DataFrame) -> list[set[int]]:
    """For each recording, the group numbers (`source`) of the training clips that it belongs with.

    These are the clips of its group, those with identical audio, and those that it is a piece of
    or that are pieces of it, as `s1_004.wav` is of `s1.wav`. `recordings` has the columns of
    `groups_of`, and `audio_id` and `problem`.
    """
    train = dataset.train
    names, own_names = _names(train), _names(recordings)
    wholes = {*own_names} - {*map(_key, dataset.classes)}
    namesakes = train["path"].groupby(names).transform("nunique")  # 1.wav in every class's folder
    index: dict[tuple[str, str], set[int]] = defaultdict(set)
    for clip, name, count in zip(train.to_dict("records"), names, namesakes, strict=True):
        keys = [("group", clip["group"]), ("path", clip["path"])]
        keys += [("piece of", run) for run in _runs(name) if run != name and run in wholes]
        if count == 1:
            keys.append(("whole", name))
        if clip["problem"] != "silent":
            keys.append(("audio", clip["audio_id"]))
        for key in (key for key in keys if key[1]):
            index[key].add(clip["source"])

    numbers = number_groups(with_group_names(dataset, recordings))
    paths, audio = recordings["path"].tolist(), recordings["audio_id"].tolist()
    result: dict[int, set[int]] = defaultdict(set)
    for row, groups in enumerate(groups_of(dataset, recordings)):
        name = own_names[row]
        keys = [("path", paths[row]), ("audio", audio[row]), ("piece of", name)]
        keys += [("group", group) for group in groups]
        keys += [("whole", run) for run in _runs(name) if run != name]
        result[numbers[row]].update(*(index.get(key, ()) for key in keys))
    return [result[number] for number in numbers]


def _names(recordings: pd.DataFrame) -> np.ndarray:
    return np.array([_key(posixpath.basename(path)) for path in recordings["path"]], object)


def _key(name: str) -> str:
    """A name without its extension, case or kind of punctuation."""
    return " ".join(FIELDS["part"].findall(stem(name).casefold()))


def _runs(name: str) -> Iterator[str]:
    """The keys of all runs of the name's fields, longest first. A counter counts only in front."""
    fields = _key(name).split()
    for length in range(len(fields), 0, -1):
        for start in range(len(fields) - length + 1):
            run = " ".join(fields[start : start + length])
            if not start or not COUNTER.fullmatch(run):
                yield run
