"""The audio files and tables under a folder."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from earmark.data.options import DataOptions
from earmark.errors import EarmarkError
from earmark.inference.listing import is_audio, is_litter, walk
from earmark.inference.names import NameIndex, RecordingError
from earmark.readers.problems import Problems, listed
from earmark.readers.tables import SUFFIXES

MAX_CLIPS = 1_000_000
DOCUMENT_SUFFIXES = {".textgrid", ".json"}


class Folder(NameIndex):
    """A folder that is being read, with the `problems` and `notes` that this has met so far.

    It lists the files under `root`, or just the `names` given, without hidden files and
    experiments. `audio` holds sorted POSIX paths. `documents` may be annotations, and are not
    tables. `unknown` are the files that are none of these, nor pictures, notes and the like.
    """

    def __init__(
        self, root: Path, options: DataOptions | None = None, names: Iterable[str] | None = None
    ) -> None:
        self.root, self.options, self.problems = root, options or DataOptions(), Problems()
        self.notes: list[str] = []
        self.audio: list[str] = []
        self.tables: list[Path] = []
        self.documents: list[Path] = []
        self.unknown: list[str] = []
        for name in walk(root) if names is None else names:
            suffix = os.path.splitext(name)[1].lower()
            if is_audio(name):
                self.audio.append(name)
            elif suffix in SUFFIXES:
                self.tables.append(root / name)
            elif suffix in DOCUMENT_SUFFIXES:
                self.documents.append(root / name)
            elif not is_litter(name):
                self.unknown.append(name)
            if len(self.audio) > MAX_CLIPS:
                raise EarmarkError(f"{root} holds more than the limit of {MAX_CLIPS:,} clips.")
        for files in (self.audio, self.tables, self.documents, self.unknown):
            files.sort()
        if odd := [path for path in self.audio if re.search("[\udc80-\udcff]", path)]:
            raise EarmarkError(f"Rename {odd[0]!a}: its name is not valid Unicode.")
        super().__init__(self.audio)

    def drop_audio(self, paths: Collection[str]) -> None:
        self.audio = [path for path in self.audio if path not in paths]
        super().__init__(self.audio)

    def note(self, sentence: str, cases: Collection[str]) -> None:
        self.notes += listed({sentence: cases})

    def has(self, name: str) -> bool:
        return bool(self.matches(name))

    def locate(self, name: str, where: str, hints: Sequence[str] = ()) -> str:
        """`find`, for a table's row. If it fails, the path is "" and `problems` says why."""
        try:
            return self.find(name, hints)
        except RecordingError as error:
            cause = "that could be several files" if error.candidates else "with no audio file"
            self.problems.add(cause, f"{where}: {error}")
            return ""
