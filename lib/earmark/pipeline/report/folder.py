"""OUT/report as a folder that people also put files in. Only what Earmark wrote is replaced."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from earmark.data.out_folder import set_aside
from earmark.system.files import file_digest, read_json, write_json, write_text


class ReportFolder:
    """The record has each page's `key`, of what it was made from, and the `digest` of its file."""

    def __init__(self, out: Path) -> None:
        self.out, self.path = out, out / "report"
        self.record = out / "steps" / "report.json"
        self.pages: dict[str, dict[str, str]] = read_json(self.record).get("pages", {})
        self.moved: list[Path] = []

    def write(self, name: str, key: str, render: Callable[[], str]) -> None:
        """Render the page unless it stands there, made from `key`. Any other file is set aside."""
        path, ours = self.path / name, self._is_ours(name)
        if ours and self.pages[name]["key"] == key:
            return
        text = render()
        if os.path.lexists(path) and not ours:
            self.moved.append(set_aside(self.out, path))
        write_text(path, text)
        self.pages[name] = {"key": key, "digest": file_digest(path)}
        write_json(self.record, {"pages": self.pages})

    def keep_only(self, names: Collection[str]) -> None:
        """Remove our other pages. One that somebody has edited is theirs, and stays."""
        for name in set(self.pages) - set(names):
            if self._is_ours(name):
                (self.path / name).unlink()
            del self.pages[name]
            write_json(self.record, {"pages": self.pages})

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        is_page = name in self.pages and path.name == name and path.is_file()
        return is_page and not path.is_symlink() and file_digest(path) == self.pages[name]["digest"]
