"""Which recording a name in a table means. Every reader of file names asks `NameIndex`."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from earmark.errors import EarmarkError, format_list
from earmark.inference.listing import is_audio

CHECKSUM_BYTES = 2**20


class RecordingError(EarmarkError):
    """A name that means no recording, or several."""

    def __init__(self, name: str, candidates: Sequence[str] = ()) -> None:
        self.candidates = candidates
        if candidates:
            super().__init__(f"{name!r} could be {format_list(candidates, 4, ' or ')}")
        else:
            super().__init__(f"no audio file for {name!r}")


class NameIndex:
    """Recordings, which can be looked up by the names that tables give them.

    A name may differ from its path in case, slashes, extension and outer folders. It may also
    have other folders, as when the audio was moved, unless `strict` is set.

    Example:
        >>> NameIndex(["cat/1.wav", "dog/1.wav"]).find("D:/audio/dog/1.WAV")
        'dog/1.wav'
    """

    def __init__(self, paths: Iterable[str], *, strict: bool = False) -> None:
        self._strict = strict
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._parents: set[str] = set()
        for path in dict.fromkeys(paths):
            base, *folders = _upward(path)
            self._by_stem[base].append(path)
            self._parents.update(folders[:1])

    def find(self, name: str, hints: Sequence[str] = ()) -> str:
        """The one path that `name` means. Raises `RecordingError` for none or several."""
        found = self.matches(name, hints)
        if len(found) != 1:
            raise RecordingError(name, found)
        return found[0]

    def find_all(self, names: Iterable[str], hints: Sequence[str] = ()) -> dict[str, str]:
        """The path of each name that has one, where different names are different recordings.

        Raises `EarmarkError` if a name could be several paths, or if a path could be several
        names, as x.wav could be a/x.wav or b/x.wav.
        """
        claims = defaultdict(list)
        for name in dict.fromkeys(names):
            if self.matches(name, hints):
                claims[self.find(name, hints)].append(name)
        found: dict[str, str] = {}
        for path, rivals in claims.items():
            best = NameIndex(rivals).matches(path) if len(rivals) > 1 else rivals
            if len({_upward(name) for name in best}) != 1:
                raise RecordingError(path, sorted(rivals))
            found |= {name: path for name in rivals if _upward(name) == _upward(best[0])}
        return found

    def matches(self, name: str, hints: Sequence[str] = ()) -> list[str]:
        """The paths that fit `name` best. Among equals, those in folders named like `hints` win."""
        base, *folders = _upward(name)
        found = self._by_stem.get(base, [])
        if len(found) < 2 and not folders:
            return found
        file_name = name.replace("\\", "/").rpartition("/")[2]
        fits = {}
        for path in found:
            own, own_name = _upward(path)[1:], path.rpartition("/")[2]
            agreed = [ours == theirs for ours, theirs in zip(own, folders, strict=False)]
            # cat/1.wav is not dog/1.wav, if there is a folder named cat.
            is_elsewhere = bool(folders) and folders[0] in self._parents and agreed[:1] != [True]
            if is_elsewhere or (self._strict and not all(agreed)):
                continue
            named = {word for folder in own for word in (folder, *words(folder))}
            fits[path] = (
                agreed + [False] * (len(folders) - len(agreed)),
                [_folded(hint) in named for hint in hints],
                list(own) == folders,
                _folded(own_name) == _folded(file_name),
                stem(own_name) == stem(file_name),
            )
        best = max(fits.values(), default=None)
        return [path for path, fit in fits.items() if fit == best]


def checksum(path: Path) -> str:
    """A short mark of a file's size and first megabyte, which tells files of one name apart."""
    with path.open("rb") as file:
        content = file.read(CHECKSUM_BYTES) + str(path.stat().st_size).encode()
    return "x" + hashlib.sha256(content).hexdigest()[:12]  # a spreadsheet keeps this as text


def stem(name: str) -> str:
    """`name` without its extension, if that is one of audio."""
    return name.rpartition(".")[0] if is_audio(name) else name


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def folder_words(path: str) -> set[str]:
    return set(words(path.rpartition("/")[0]))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _upward(name: str) -> tuple[str, ...]:
    """A path's stem and then its folders, innermost first, in a form that can be compared."""
    *folders, base = _folded(name).replace("\\", "/").split("/")
    return stem(base), *(part for part in reversed(folders) if part not in ("", ".", ".."))
