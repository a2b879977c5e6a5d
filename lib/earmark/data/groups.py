"""Which recordings belong together, such as one speaker's clips or one recording's pieces.

`groups_of` names the group of any recording: training, test, unlabelled or reviewed.
`relatives` gives the training clips that a recording must be held out with.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.folds import linked
from earmark.data.group_rules import FIELDS, RuleReader
from earmark.inference.names import stem

PLACEHOLDER_GROUPS = 3  # audio that is identical in this many groups came from none of them
COUNTER = re.compile(r"\d{1,4}|.")  # so short that it means something only in its own place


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
