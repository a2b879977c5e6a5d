"""What folders alone say about each clip: its class, its split and its fold."""

import posixpath
import re
from collections import Counter
from typing import NamedTuple

from earmark.data import labels
from earmark.errors import format_list
from earmark.inference.names import words
from earmark.readers.columns import WORDS
from earmark.readers.listings import Listing

DATE = re.compile(r"(19|20)\d\d[-_.]?[01]\d")


class Place(NamedTuple):
    """`names` are the folders that could be a clip's class, outermost first."""

    names: tuple[str, ...]
    split: str
    fold: str | None


class ClassFolders:
    """`doubt` is a question for the user, where two levels of folders could be the classes."""

    def __init__(self, paths: list[str]) -> None:
        places = _places({posixpath.dirname(path) for path in paths})
        nested = [place.names for place in places.values() if place.split == "train"]
        levels = _class_levels([names for names in nested if names])
        level = levels[0]
        self.description = "one folder per class" + (f", at depth {level + 1}" if level else "")
        self.doubt = _question(nested, levels) if len(levels) > 1 else ""
        self.listings = []
        for path in paths:
            names, split, fold = places[posixpath.dirname(path)]
            at = min(level, len(names) - 1) if split == "test" else level
            label = names[at] if 0 <= at < len(names) else ""
            self.listings.append(Listing(path, path, path, label, split, fold=fold))


def _role(folder: str) -> str | None:
    """The split of a name such as audio_test; "" for fold3 or audio; None for a class."""
    telling = {word for word in words(folder) if not word.isdigit()}
    if not telling or not folder.isascii():
        return None
    telling -= WORDS["filler"]
    if telling <= WORDS["train"]:
        return "train" if telling else ""
    return "test" if telling <= WORDS["test"] else None


def _places(folders: set[str]) -> dict[str, Place]:
    common = posixpath.commonpath(list(folders))
    below = {
        folder: [part for part in folder[len(common) :].split("/") if part] for folder in folders
    }
    hold_classes = {
        tuple(parts[:at])
        for parts in below.values()
        for at, part in enumerate(parts)
        if _role(part) is None
    }

    def place(parts: list[str]) -> Place:
        names: list[str] = []
        split, fold = "train", None
        for at, part in enumerate(parts):
            role = _role(part)
            among_classes = at == len(parts) - 1 and (
                tuple(parts[:at]) in hold_classes or (split, role) == ("test", "train")
            )
            if role is None or (among_classes and role != "test"):  # a class may be called train
                names.append(part)
            elif not names:
                split = "test" if role == "test" else split
                fold = part if re.fullmatch(r"(?i)fold[ _-]?\d+", part) else fold
        return Place(tuple(names), split, fold)

    return {folder: place(parts) for folder, parts in below.items()}


def _class_levels(nested: list[tuple[str, ...]]) -> list[int]:
    """The levels that could be the classes: the outermost, and any whose names recur.

    site0/dog and dog/site0 have the same shape, so only the names can tell them apart.
    """
    levels = [0]
    for level in range(1, max(map(len, nested), default=0)):
        deep = [names[: level + 1] for names in nested if len(names) > level]
        uses = Counter(labels.normalise_label(names[-1]) for names in set(deep))
        recurring = sum(count for count in uses.values() if count > 1)
        if 2 * len(deep) > len(nested) and len(uses) > 1 and 2 * recurring >= uses.total():
            levels.append(level)

    def is_origin(level: int) -> bool:
        found = _names_at(nested, level)
        if all(WORDS["origin"] & set(words(name)) or DATE.match(name) for name in found):
            return True
        stems = {re.sub(r"\d+", "", name).casefold() for name in found}
        return level > 0 and len(stems) == 1 and not {"class", "label"} & set(words(*stems))

    return [level for level in levels if not is_origin(level)] or levels


def _names_at(nested: list[tuple[str, ...]], level: int) -> list[str]:
    return sorted({names[level] for names in nested if len(names) > level})


def _question(nested: list[tuple[str, ...]], levels: list[int]) -> str:
    depth = max(map(len, nested))
    choices = [
        f"  {format_list(_names_at(nested, level), 4)}: "
        f"--set 'data.pattern=<label>{'/*' * (depth - level)}'"
        for level in levels
    ]
    return "\n".join(["Which folders are the classes? Say so with a pattern:", *choices])
