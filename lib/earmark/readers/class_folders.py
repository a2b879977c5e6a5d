"""What folders alone say about each clip: its class, its split and its fold."""

import posixpath
import re
from collections import Counter

from earmark.data import labels
from earmark.errors import format_list
from earmark.inference.names import words
from earmark.readers.columns import WORDS
from earmark.readers.listings import Listing

DATE = re.compile(r"(19|20)\d\d[-_.]?[01]\d")


type Place = tuple[tuple[str, ...], str, str | None]  # folders that may be classes, split, fold


class ClassFolders:
    """`doubt` is a question for the user, where two levels of folders could be the classes."""

    def __init__(self, paths: list[str]) -> None:
        places = _places({posixpath.dirname(path) for path in paths})
        nested = [names for names, split, _ in places.values() if split == "train" and names]
        depth = max(map(len, nested), default=1)
        by_level = [sorted({n[at] for n in nested if len(n) > at}) for at in range(depth)]
        levels = [at for at in range(depth) if at == 0 or _recurs(nested, at)]
        levels = [at for at in levels if not _are_origins(by_level[at], at)] or levels
        level = levels[0]
        self.description = "one folder per class" + (f", at depth {level + 1}" if level else "")
        choices = "".join(
            f"\n  {format_list(by_level[at], 4)}: --set 'data.pattern=<label>{'/*' * (depth - at)}'"
            for at in levels
        )
        self.doubt = f"Which folders are the classes? Say so:{choices}" if len(levels) > 1 else ""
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
        return tuple(names), split, fold

    return {folder: place(parts) for folder, parts in below.items()}


def _recurs(nested: list[tuple[str, ...]], level: int) -> bool:
    """Whether the names at this level come again under other folders, as classes may."""
    deep = [names[: level + 1] for names in nested if len(names) > level]
    uses = Counter(labels.normalise_label(names[-1]) for names in set(deep))
    recurring = sum(count for count in uses.values() if count > 1)
    return 2 * len(deep) > len(nested) and len(uses) > 1 and 2 * recurring >= uses.total()


def _are_origins(names: list[str], level: int) -> bool:
    """site0/dog and dog/site0 have the same shape, so only the names can tell them apart."""
    if all(WORDS["origin"] & set(words(name)) or DATE.match(name) for name in names):
        return True
    stems = {re.sub(r"\d+", "", name).casefold() for name in names}
    return level > 0 and len(stems) == 1 and not {"class", "label"} & set(words(*stems))
