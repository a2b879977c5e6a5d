"""Choosing what to group the training clips by: a column that names groups, or else a search.

The search tries each rule of `groups.py`, and asks whether clips that share its value sound
alike. With each class's mean taken from the timbres, a clip's nearest neighbour shares a speaker or
a recording with it far more often than another clip of that neighbour's class would.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.folds import group_numbers, linked
from earmark.data.groups import Rule, RuleReader, number_groups, with_group_names
from earmark.data.options import GROUP_COLUMNS, DataOptions
from earmark.data.timbre import timbres
from earmark.errors import format_list
from earmark.inference.text import column_key

NO_GROUPS = "--set data.columns.group=''"
TIMBRE_RATE = 16000
MOST_CANDIDATES = 40
LEAST_SHARED = 0.1  # of clips, that must share their value with another
MOST_DOMINANT = 0.7  # of clips, that may have their class's commonest value
SAMPLE = 480  # clips whose timbre is measured, shared among the candidates
LEAST_SAMPLE = 60  # for each candidate, however many there are
SAMPLED_CLASSES = 12
SAMPLED_PER_GROUP = 8
FALSE_ALARMS = 0.005  # a bound on the chance of finding a group where there is none
LEAST_EFFECT = 0.2  # of the way from chance to always
STRONG_EFFECT = 0.5  # needed with fewer groups than folds, or where one group has most clips
LEAST_GROUPS = 3


def with_groups(dataset: Dataset, options: DataOptions, folds: int) -> tuple[Dataset, int]:
    """The data set with `group` and `source` filled in, and how many folds its groups allow."""
    if options.columns.group is None and dataset.grouped_by != "data.pattern":
        dataset = _with_usable_column(dataset)
        groups = dataset.train["group"]
        if not groups[groups != ""].duplicated().any():
            dataset = _with_found_groups(dataset, folds)
            if dataset.group_rules:
                folds = min(folds, len(set(number_groups(dataset.train))))
    clips = with_group_names(dataset, dataset.clips).assign(source=0)
    for _, part in clips.groupby("split"):
        clips.loc[part.index, "source"] = number_groups(part)
    return replace(dataset, clips=clips), folds


def _with_usable_column(dataset: Dataset) -> Dataset:
    """Grouped by the first column with a group's name that joins training clips.

    Failing that, one with a different value for each is kept, since test clips may share those.
    """
    if dataset.grouped_by:
        given = dataset.clips.groupby("path")["group"].first()
        dataset = replace(dataset, extras=dataset.extras.assign(**{dataset.grouped_by: given}))
    headers = {column_key(header): header for header in dataset.extras}
    usable, labels = {}, dataset.train["label"].to_numpy()
    keys = dict.fromkeys(map(column_key, filter(None, [dataset.grouped_by, *GROUP_COLUMNS])))
    for header in filter(None, map(headers.get, keys)):
        values = dataset.column(header)[dataset.clips["split"] == "train"]
        groups = pd.Series(group_numbers(values))
        count, spread = groups.nunique(), groups.groupby(labels).nunique()
        is_vague = column_key(header) in ("group", "groupid")
        if count == 1:
            dataset = dataset.noting(
                f"All clips have one {header}. Expect lower scores on another."
            )
        elif is_vague and count <= len(spread) and (spread == 1).mean() > 0.5:
            dataset = dataset.noting(
                f"The column {header} ({_examples(values)}) sorts whole classes into kinds, so the "
                f"folds ignore it. To group by it, use --set data.columns.group={header}"
            )
        elif (values != "").any():
            usable[header] = count < len(groups)
    header = max(usable, key=usable.__getitem__, default="")
    clips = dataset.clips.assign(group=dataset.column(header) if header else "")
    return replace(dataset, clips=clips, grouped_by=header)


def _with_found_groups(dataset: Dataset, folds: int) -> Dataset:
    clips = dataset.clips
    train = clips[(clips["split"] == "train") & clips["start"].isna()]  # a cut's group is its file
    rules, values = candidates(dataset, train)
    audible = train[train["problem"] != "silent"]
    audio = replace(dataset, level="robust").split(audible, TIMBRE_RATE)
    grouping, too_coarse = find_leaks(
        {name: own[audible.index] for name, own in values.items()},
        pd.factorize(audible["label"])[0],
        number_groups(audible),
        lambda rows: timbres(audio[rows]),
        folds,
    )

    def describe(found: Likeness) -> str:
        what = f"their {found.name}" if rules[found.name][0] in ("column", "folder") else found.name
        return (
            f"Clips that share {what} ({_examples(values[found.name])}) sound alike: "
            f"{found.same:.0%} of clips share it with their most similar clip, "
            f"against {found.chance:.0%} by chance."
        )

    if too_coarse:
        dataset = dataset.noting(
            f"{describe(too_coarse[0])} That gives too few groups to make folds of, so the scores "
            "may not hold for recordings from elsewhere."
        )
    if not grouping:
        return dataset
    names, said = [found.name for found in grouping], " ".join(map(describe, grouping))
    groups = values[names[0]]
    if len(names) > 1:  # linked groups take the first value among them
        numbers = linked(*(values[name] for name in names))
        numbered = pd.Series(np.char.mod("group %d", numbers), groups.index)
        groups = groups.where(groups != "", numbered).groupby(numbers).transform("first")
    if (train["fold"].groupby(groups[groups != ""]).nunique() > 1).any():
        return dataset.noting(
            f"{said} The given folds split these groups and are kept, so the scores may be too "
            "high. For folds that keep each group together, use --set data.columns.fold=''"
        )
    clips, used = clips.assign(group=groups).fillna({"group": ""}), [rules[name] for name in names]
    dataset = replace(dataset, clips=clips, grouped_by=" and ".join(names), group_rules=used)
    return dataset.noting(
        f"{said} So each group stays in one fold. To turn that off, use {NO_GROUPS}"
    )


def _examples(values: pd.Series) -> str:
    return format_list(sorted(set(values) - {""}), 3)


def candidates(
    dataset: Dataset, clips: pd.DataFrame
) -> tuple[dict[str, Rule], dict[str, pd.Series]]:
    """The rules that give different groupings of these clips, and their values, by description.

    A value that never repeats, such as a serial number, is no candidate. Neither is one that
    follows the label.
    """
    reader, classes = RuleReader(dataset, clips), pd.factorize(clips["label"])[0]
    rules, values, seen = dict[str, Rule](), dict[str, pd.Series](), set[bytes]()
    for name, rule in reader.candidates() if len(clips) else ():
        groups = group_numbers(own := reader.read(rule))
        if (np.bincount(groups)[groups] > 1).mean() < LEAST_SHARED or groups.tobytes() in seen:
            continue
        seen.add(groups.tobytes())
        if len(rules) < MOST_CANDIDATES and not _follows_label(groups, classes):
            rules[name], values[name] = rule, own
    return rules, values


def _is_lopsided(groups: np.ndarray, classes: np.ndarray) -> bool:
    """Whether most clips are in their class's largest group, not counting one of each class."""
    largest = pd.Series(groups).groupby(classes).value_counts().groupby(level=0).max()
    return bool((largest - 1).sum() >= MOST_DOMINANT * (len(classes) - len(largest)))


def _follows_label(groups: np.ndarray, classes: np.ndarray) -> bool:
    """Whether the groups are little more than the classes, or kinds of them.

    One long recording among short ones is lopsided too, but leaves many groups beside the largest.
    """
    sizes = pd.Series(groups, name="group").groupby(classes).value_counts()
    largest = {group for _, group in sizes.groupby(level=0).idxmax()}
    others = set(np.flatnonzero(np.bincount(groups) > 1)) - largest
    return _is_lopsided(groups, classes) and len(others) < max(len(largest), LEAST_GROUPS - 1)


class Likeness(NamedTuple):
    """How often nearest neighbours share a candidate's value, and how often they would by chance.

    `evidence` is minus the log of Chernoff's bound on so many matches arising by chance.
    """

    name: str
    same: float = 0
    chance: float = 0
    evidence: float = 0


def find_leaks(
    candidates: dict[str, pd.Series],
    classes: np.ndarray,
    copies: np.ndarray,
    timbres: Callable[[np.ndarray], np.ndarray],
    folds: int,
) -> tuple[list[Likeness], list[Likeness]]:
    """The candidates to group by, and those that sound alike too but give too few groups.

    `classes` and `copies` number each clip's label and audio, and `timbres` describes given rows.
    The clearest candidate is taken first. The rest are then tested on neighbours outside its
    groups, so that recordings are joined into their speakers, where that leaves enough groups.
    """
    numbers = {name: group_numbers(values) for name, values in candidates.items()}
    rows = _sample(list(numbers.values()), classes)
    grouping, too_coarse, groups = list[Likeness](), list[Likeness](), copies
    if not numbers or len(rows) < 2 * LEAST_GROUPS:
        return [], []
    similarity = _similarity(timbres(rows), classes[rows])
    needed = np.log(len(numbers) / FALSE_ALARMS)
    while True:
        clear = []
        for name, values in numbers.items():
            found = likeness(name, values[rows], classes[rows], groups[rows], similarity)
            effect = STRONG_EFFECT if _is_lopsided(values, classes) else LEAST_EFFECT
            if found.evidence >= needed and _effect(found) >= effect:
                clear.append(found)
        if not clear:
            return grouping, too_coarse
        best = max(clear, key=lambda found: found.evidence)
        values = numbers.pop(best.name)
        joined = linked(groups + 1, values + 1)
        covers_the_rest = np.array_equal(joined, linked(copies + 1, values + 1))
        few_will_do = covers_the_rest and _effect(best) >= STRONG_EFFECT
        least = LEAST_GROUPS if few_will_do else max(folds, LEAST_GROUPS)
        if joined.max() + 1 >= least and not _follows_label(joined, classes):
            grouping, groups = [best] if covers_the_rest else [*grouping, best], joined
        else:
            too_coarse.append(best)


def likeness(
    name: str, values: np.ndarray, classes: np.ndarray, groups: np.ndarray, similarity: np.ndarray
) -> Likeness:
    """Neighbours come from outside a clip's group. Two clips that pick each other count once."""
    apart = groups[:, None] != groups
    clip, neighbour = np.arange(len(values)), np.where(apart, similarity, -np.inf).argmax(axis=1)
    rivals = apart & (classes[neighbour][:, None] == classes)
    chance = (rivals & (values[:, None] == values)).sum(axis=1) / np.maximum(rivals.sum(axis=1), 1)
    counted = (chance > 0) & (chance < 1) & ((neighbour[neighbour] != clip) | (clip < neighbour))
    if not counted.any():
        return Likeness(name)
    same, chance = (values == values[neighbour])[counted].mean(), chance[counted].mean()
    divergence = sum(p * np.log(p / q) for p, q in [(same, chance), (1 - same, 1 - chance)] if p)
    return Likeness(name, same, chance, counted.sum() * divergence)


def _effect(found: Likeness) -> float:
    """How far the matches are on the way from chance (0) to always (1)."""
    return (found.same - found.chance) / (1 - found.chance)


def _similarity(timbres: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Cosines between clips, once what each class has in common is taken away."""
    rest = timbres - pd.DataFrame(timbres).groupby(classes).transform("mean").to_numpy()
    rest = rest / (rest.std(axis=0) + 1e-6)
    rest /= np.linalg.norm(rest, axis=1, keepdims=True) + 1e-9
    return rest @ rest.T


def _sample(candidates: list[np.ndarray], classes: np.ndarray) -> np.ndarray:
    """Rows to measure. Drawn one by one from a large set, hardly two would share a value, so
    each candidate draws several clips from each of some groups, in a few classes."""
    if len(classes) <= SAMPLE:
        return np.arange(len(classes))
    random = np.random.default_rng(0)
    shuffled, class_order = random.permutation(len(classes)), random.permutation(classes.max() + 1)
    share, rows = max(SAMPLE // max(len(candidates), 1), LEAST_SAMPLE), set()
    for groups in candidates:
        clips = pd.DataFrame({"class": class_order[classes], "group": groups}).iloc[shuffled]
        clips = clips[clips.duplicated("group", keep=False)]
        clips = clips[clips.groupby("class")["group"].transform("nunique") > 1]
        sizes = clips["class"].value_counts().sort_index()
        enough = (sizes.cumsum() < 2 * share).sum() + 1
        clips = clips[clips["class"].isin(sizes.index[: max(SAMPLED_CLASSES, enough)])]
        most = max(SAMPLED_PER_GROUP, share // max(clips["group"].nunique(), 1))
        clips = clips.groupby("group").head(most)
        turn = clips.assign(n=pd.factorize(clips["group"])[0])["n"]
        rows |= set(turn.sort_values(kind="stable").index[:share])
    return np.array(sorted(rows), int)
