"""The audio files and tables under a folder, and which file a table's name for it means."""

import copy
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from earmark.data.ingest import tables
from earmark.errors import EarmarkError
from earmark.runtime.listing import is_audio, is_litter, walk

MAX_CLIPS = 1_000_000


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def folder_words(path: str) -> set[str]:
    return set(words(path.rpartition("/")[0]))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def stem(name: str) -> str:
    return name.rpartition(".")[0] if is_audio(name) else name


class Folder:
    """`audio` holds sorted POSIX paths under `root`. It skips hidden files and experiments.

    `unknown` are the files that are neither audio, tables nor known litter.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.audio: list[str] = []
        self.tables: list[Path] = []
        self.unknown: list[str] = []
        for name in walk(root):
            if is_audio(name):
                self.audio.append(name)
            elif os.path.splitext(name)[1].lower() in tables.SUFFIXES:
                self.tables.append(root / name)
            elif not is_litter(name):
                self.unknown.append(name)
            if len(self.audio) > MAX_CLIPS:
                raise EarmarkError(f"{root} holds more than the limit of {MAX_CLIPS:,} clips.")
        self.audio.sort()
        self.tables.sort()
        self.unknown.sort()
        if odd := [path for path in self.audio if re.search("[\udc80-\udcff]", path)]:
            raise EarmarkError(f"Rename {ascii(odd[0])}: its name is not valid Unicode.")

    def without(self, *, audio: Collection[str] = (), tables: Collection[Path] = ()) -> "Folder":
        """The same folder with these files unlisted."""
        rest = copy.copy(self)
        rest.audio = [path for path in self.audio if path not in audio]
        rest.tables = [path for path in self.tables if path not in tables]
        return rest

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
