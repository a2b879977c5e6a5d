"""The audio files and tables under a folder, and which file a table's name for it means."""

import copy
import os
import re
from collections.abc import Collection
from pathlib import Path

from earmark.errors import EarmarkError
from earmark.inference.listing import is_audio, is_litter, walk
from earmark.inference.names import NameIndex
from earmark.readers import tables

MAX_CLIPS = 1_000_000


class Folder(NameIndex):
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
        super().__init__(self.audio)
        if odd := [path for path in self.audio if re.search("[\udc80-\udcff]", path)]:
            raise EarmarkError(f"Rename {ascii(odd[0])}: its name is not valid Unicode.")

    def without(self, *, audio: Collection[str] = (), tables: Collection[Path] = ()) -> Folder:
        """The same folder with these files unlisted."""
        rest = copy.copy(self)
        rest.audio = [path for path in self.audio if path not in audio]
        rest.tables = [path for path in self.tables if path not in tables]
        if audio:
            NameIndex.__init__(rest, rest.audio)
        return rest
