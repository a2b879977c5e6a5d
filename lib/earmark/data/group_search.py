"""Finding groups that nobody named: clips that share a value and sound alike beyond their class.

With each class's mean taken from the timbres, a clip's nearest neighbour shares a speaker or a
recording with it far more often than another clip of that neighbour's class would.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from earmark.data.folds import group_numbers, linked
from earmark.data.group_candidates import divides_classes

SAMPLE = 480  # clips whose timbre is measured, shared among the candidates
LEAST_SAMPLE = 60  # for each candidate, however many there are
SAMPLED_CLASSES = 12
SAMPLED_PER_GROUP = 8
FALSE_ALARMS = 0.005  # a bound on the chance of finding a group where there is none
LEAST_EFFECT = 0.2  # of the way from chance to always
LEAST_EFFECT_WITH_FEW = 0.5  # where there are fewer groups than folds
LEAST_GROUPS = 3


@dataclass(frozen=True)
class Likeness:
    """How often nearest neighbours share a candidate's value, among pairs that could."""

    name: str
    same: float
    chance: float
    pairs: int

    @property
    def effect(self) -> float:
        return (self.same - self.chance) / max(1 - self.chance, 1e-9)

    @property
    def evidence(self) -> float:
        """Minus the log of Chernoff's bound on so many matches arising by chance."""
        if self.same <= self.chance:
            return 0.0
        sides = [(self.same, self.chance), (1 - self.same, 1 - self.chance)]
        return self.pairs * sum(p * float(np.log(p / q)) for p, q in sides if p > 0)


@dataclass
class Leaks:
    """`grouping` are the candidates to group by. `others` sound alike too, but leave too few
    groups to make folds of."""

    grouping: list[Likeness] = field(default_factory=list)
    others: list[Likeness] = field(default_factory=list)


def find_leaks(
    candidates: dict[str, pd.Series],
    classes: np.ndarray,
    copies: np.ndarray,
    timbres: Callable[[np.ndarray], np.ndarray],
    folds: int,
) -> Leaks:
    """`classes` and `copies` number each clip's label and audio; `timbres` describes given rows.

    The clearest candidate is taken first. The rest are then tested on neighbours outside its
    groups, so that recordings are joined into their speakers, where that leaves enough groups.
    """
    numbers = {name: group_numbers(values) for name, values in candidates.items()}
    rows = _sample(list(numbers.values()), classes)
    leaks, groups = Leaks(), copies
    if len(rows) < 2 * LEAST_GROUPS:
        return leaks
    similarity = _similarity(timbres(rows), classes[rows])
    needed = np.log(len(numbers) / FALSE_ALARMS)
    while numbers:
        tested = [
            likeness(name, values[rows], classes[rows], groups[rows], similarity)
            for name, values in numbers.items()
        ]
        clear = [t for t in tested if t.evidence >= needed and t.effect >= LEAST_EFFECT]
        if not clear:
            break
        best = max(clear, key=lambda t: t.evidence)
        values = numbers.pop(best.name)
        joined = linked(groups + 1, values + 1)
        covers_the_rest = np.array_equal(joined, linked(copies + 1, values + 1))
        few_will_do = covers_the_rest and best.effect >= LEAST_EFFECT_WITH_FEW
        least = LEAST_GROUPS if few_will_do else max(folds, LEAST_GROUPS)
        if joined.max() + 1 >= least and divides_classes(joined, classes):
            leaks.grouping = [best] if covers_the_rest else [*leaks.grouping, best]
            groups = joined
        else:
            leaks.others.append(best)
    return leaks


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
        return Likeness(name, 0, 0, 0)
    same = (values == values[neighbour])[counted].mean()
    return Likeness(name, float(same), float(chance[counted].mean()), int(counted.sum()))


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
    share, rows = max(SAMPLE // len(candidates), LEAST_SAMPLE), set()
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
