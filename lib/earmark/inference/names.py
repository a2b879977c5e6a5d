"""Which recording a name in a table means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from earmark.inference.listing import is_audio


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def folder_words(path: str) -> set[str]:
    return set(words(path.rpartition("/")[0]))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def stem(name: str) -> str:
    return name.rpartition(".")[0] if is_audio(name) else name


class NameIndex:
    """Recordings, as POSIX paths, that can be looked up by the names that tables give them."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.audio = list(paths)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.audio:
            found[stem(_folded(path.rpartition("/")[2]))].append(path)
        return found

    def matches(self, name: str, hints: Sequence[str] = ()) -> list[str]:
        """The files that `name` may mean. Among namesakes, folders named like `hints` win."""
        written = name.replace("\\", "/").split("/")
        found = self._by_stem.get(stem(_folded(written[-1])), [])
        if len(found) < 2 and len(written) == 1:
            return found
        above = [_folded(part) for part in written[-2::-1] if part not in ("", ".", "..")]

        def fit(path: str) -> tuple[object, ...]:
            *folders, base = path.split("/")
            upward = [_folded(folder) for folder in reversed(folders)]
            named = {word for folder in upward for word in (folder, *words(folder))}
            return (
                [a == b for a, b in zip(above, [*upward, *[""] * len(above)], strict=False)],
                [_folded(hint) in named for hint in hints],
                _folded(base) == _folded(written[-1]),
                stem(base) == stem(written[-1]),
            )

        def contradicts(path: str) -> bool:
            """cat/1.wav is not dog/1.wav, where a folder named cat exists."""
            parent = _folded(path.rpartition("/")[0].rpartition("/")[2])
            return bool(above) and above[0] != parent and above[0] in self._parents

        fits = {path: fit(path) for path in found if not contradicts(path)}
        return [path for path, score in fits.items() if score == max(fits.values())]

    @cached_property
    def _parents(self) -> set[str]:
        return {_folded(path.split("/")[-2]) for path in self.audio if "/" in path}
