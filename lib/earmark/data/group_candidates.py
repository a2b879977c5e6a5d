"""Where a group could be hiding: unused columns, folders, and parts of file names."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pandas as pd

from earmark.data.folds import group_numbers
from earmark.inference.names import stem

MOST_FIELDS = 8
MOST_CANDIDATES = 40
LEAST_SHARED = 0.1  # of clips, that must share their value with another
MOST_DOMINANT = 0.7  # of clips, that may have their class's commonest value
UNKNOWN = {"", "?", "-", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "anonymous"}
SEPARATOR = r"[\W_]"
Fields = list[re.Match[str]]


def candidates(clips: pd.DataFrame, extras: pd.DataFrame) -> dict[str, pd.Series]:
    """Each different way to group these clips, by a name for it: a value per clip, or "".

    `extras` has the unused columns. A value that never repeats, such as a serial number, is
    no candidate, and neither is one that follows the label.
    """
    classes = pd.factorize(clips["label"])[0]
    found: dict[str, pd.Series] = {}
    seen: set[bytes] = set()
    for name, written in _everything(clips, extras):
        values = known(pd.Series(written, clips.index, str))
        groups = group_numbers(values)
        shared = np.bincount(groups)[groups] > 1
        if shared.mean() >= LEAST_SHARED and groups.tobytes() not in seen:
            seen.add(groups.tobytes())
            if divides_classes(groups, classes) and len(found) < MOST_CANDIDATES:
                found[name] = values
    return found


def known(values: pd.Series) -> pd.Series:
    """`values` with "" for words such as unknown, which say nothing about where a clip is from."""
    return values.where(~values.str.casefold().isin(UNKNOWN), "")


def divides_classes(groups: np.ndarray, classes: np.ndarray) -> bool:
    """Whether the classes are spread over the groups, so that holding one out leaves each some."""
    sizes = pd.DataFrame({"class": classes, "group": groups}).value_counts()
    if (sizes.groupby("class").sum() == 1).all():
        return False
    beyond_first = (sizes.groupby("class").max() - 1).sum()
    return bool(beyond_first <= MOST_DOMINANT * (len(classes) - len(set(classes))))


def _everything(clips: pd.DataFrame, extras: pd.DataFrame) -> Iterator[tuple[str, list[str]]]:
    for column in extras:
        yield column, extras[column].tolist()
    folders = [posixpath.dirname(path).split("/") for path in clips["path"]]
    for up in range(1, min(max(map(len, folders)), MOST_FIELDS) + 1):
        name = "folder" if up == 1 else f"folder {up} levels up"
        yield name, ["".join(parts[-up:][:1]) * (len(parts) >= up) for parts in folders]
    yield "folder path", ["/".join(parts) for parts in folders]
    names = [
        _label_joined(stem(posixpath.basename(path)), label)
        for path, label in zip(clips["path"], clips["label"], strict=True)
    ]
    yield from _name_parts([list(re.finditer(r"[^\W_]+", name)) for name in names])
    shapes = Counter(re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", name)) for name in names)
    if 2 * sum(count for _, count in shapes.most_common(2)) > len(names):  # unlike hashes
        yield from _name_parts([list(re.finditer(r"\d+|[^\W\d_]+", n)) for n in names], "piece")


def _label_joined(name: str, label: str) -> str:
    """With sea_waves as one field, the fields after it line up with those after dog."""
    joined = _joiner(label)
    return joined(name) if joined else name


@cache
def _joiner(label: str) -> Callable[[str], str] | None:
    words = re.findall(r"[^\W_]+", label)
    if len(words) < 2:
        return None
    written = re.compile(f"{SEPARATOR}+".join(words), re.IGNORECASE)
    return lambda name: written.sub(lambda _: "".join(words), name, count=1)


def _name_parts(names: list[Fields], unit: str = "part") -> Iterator[tuple[str, list[str]]]:
    """Single fields, counted from either end, and then the names' beginnings and endings."""
    lengths = set(map(len, names))
    most, ragged = min(max(lengths), MOST_FIELDS), len(lengths) > 1

    def cut(part: slice) -> list[str]:
        chosen = (fields[part] for fields in names)
        return [f[0].string[f[0].start() : f[-1].end()] if f else "" for f in chosen]

    for at in range(most):
        yield f"{unit} {at + 1} of the file name", cut(slice(at, at + 1))
    for at in range(most * ragged):
        yield f"{unit} {at + 1} from the file name's end", cut(slice(-at - 1, -at or None))
    for count in range(1, most * ragged):
        yield f"the file name less {count} {unit}{'s' * (count > 1)} at its end", cut(slice(-count))
    for count in range(2, most + 1):
        yield f"{unit}s 1 to {count} of the file name", cut(slice(count))
    for at in range(1, most - 1):
        yield f"the file name from {unit} {at + 1} on", cut(slice(at, None))
