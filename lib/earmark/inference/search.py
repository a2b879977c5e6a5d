"""Searching any number of recordings for events, in a way that resumes after an interruption.

What has been found so far is kept in a hidden SQLite file beside the output. There, a stamp stands
for one version of one file, searched by one model with its settings.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference import outputs
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import Event, find_events
from earmark.inference.tagging import Recording, each, warn
from earmark.system import written
from earmark.system.files import digest, file_digest

KIND = "events"
SEARCHING_PER_SAVING = 50  # saving the results so far takes at most one part in so many
SET_UP = """PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS searched (stamp TEXT PRIMARY KEY, facts TEXT);
CREATE TABLE IF NOT EXISTS hits (stamp TEXT, start REAL, stop REAL, label TEXT, score REAL);
CREATE INDEX IF NOT EXISTS hits_by_stamp ON hits (stamp);
CREATE TABLE IF NOT EXISTS saved (one INTEGER PRIMARY KEY, facts TEXT); COMMIT;"""


class Hit(NamedTuple):
    name: str
    path: Path
    event: Event


class Saved(NamedTuple):
    """What an output is: its files, the recordings that it covers, and the model's fingerprint."""

    files: list[str]
    recordings: list[str]
    method: str
    is_finished: bool


class Search:
    """A search of `recordings`. `paths` gives, by name, the file that each one's events go to."""

    def __init__(
        self, db: sqlite3.Connection, recordings: list[Recording], form: str, paths: dict[str, Path]
    ) -> None:
        self._db, self._recordings, self._form, self._paths = db, recordings, form, paths
        self._done: dict[str, Recording] = {}  # by stamp

    def run(self, ensemble: Ensemble, settings: dict[str, Any]) -> list[str]:
        """Search what is still to do, and write the events. Returns the unreadable files' names.

        A finished output is replaced only at the end, and only by one that covers all its
        recordings. Until there is one, the results so far are saved now and then.
        """

        def work(share: Ensemble, recording: Recording) -> list[Event]:
            return find_events(share, recording, **settings)

        work(ensemble, Recording(np.zeros(8000), 8000))  # bad settings must erase no progress
        earlier, method = self._earlier(), _method(ensemble, settings)
        _require_covered(earlier, self._recordings, "that are not in this search")
        stamps = {recording.name: _stamp(recording, method) for recording in self._recordings}
        left, next_save = self._resume(stamps), 0.0
        if earlier.method not in ("", method) and not self._done:
            warn("The earlier output is of another model, settings or version: starting afresh.")
        for recording, events in each(ensemble, work, left):
            self._add(stamps[recording.name], recording, events)
            if not earlier.is_finished and (began := time.monotonic()) > next_save:
                self._save(stamps, method, is_finished=False)
                next_save = began + SEARCHING_PER_SAVING * (time.monotonic() - began)
        if not self._done:
            raise EarmarkError("No recording could be searched.")
        _require_covered(earlier, self._done.values(), "that can't be read now")
        self._save(stamps, method, is_finished=True)
        for path in set(map(Path, earlier.files)) - set(self._paths.values()):
            written.remove(path, KIND)
        return [name for name, stamp in stamps.items() if stamp not in self._done]

    def counts(self) -> dict[str, int]:
        """The number of events of each label, commonest first."""
        return dict(self._db.execute("SELECT label, count(*) FROM hits GROUP BY 1 ORDER BY 2 DESC"))

    def ranked(self) -> Iterator[Hit]:
        """Every event, by label and then from the highest score down."""
        query = "SELECT * FROM hits ORDER BY label, score DESC, start, stamp"
        for stamp, *event in self._db.execute(query):
            yield Hit(self._done[stamp].name, self._done[stamp].path.absolute(), Event(*event))

    def _earlier(self) -> Saved:
        row = self._db.execute("SELECT facts FROM saved").fetchone()
        saved = Saved(*json.loads(row[0])) if row else Saved([], [], "", False)
        if unknown := set(filter(os.path.exists, map(str, self._paths.values()))) - {*saved.files}:
            raise EarmarkError(
                f"{min(unknown)} was moved or has lost its .search file, so it may hold events of "
                "other recordings. Choose another name for --events, or delete it."
            )
        return saved if any(map(os.path.exists, saved.files)) else Saved([], [], "", False)

    def _resume(self, stamps: dict[str, str]) -> list[Recording]:
        """Keep what was found under these stamps, and forget the rest. Returns what is left."""
        searched, left = dict(self._db.execute("SELECT * FROM searched")), []
        for recording in self._recordings:
            if facts := searched.pop(stamps[recording.name], None):
                recording.restore(json.loads(facts))
                self._done[stamps[recording.name]] = recording
            else:
                left.append(recording)
        with self._db:
            self._db.executemany("DELETE FROM searched WHERE stamp = ?", zip(searched))
            self._db.executemany("DELETE FROM hits WHERE stamp = ?", zip(searched))
        if self._done:
            warn(f"{len(self._done):,} of the {len(stamps):,} recordings are already searched.")
        return left

    def _add(self, stamp: str, recording: Recording, events: list[Event]) -> None:
        facts = json.dumps(recording.facts())
        with self._db:
            self._db.execute("INSERT INTO searched VALUES (?, ?)", (stamp, facts))
            rows = ((stamp, *event) for event in events)
            self._db.executemany("INSERT INTO hits VALUES (?, ?, ?, ?, ?)", rows)
        self._done[stamp] = recording

    def _save(self, stamps: dict[str, str], method: str, is_finished: bool) -> None:
        """What the output will cover is noted first, so that a kill can't hide it."""
        files = sorted(set(map(str, self._paths.values())))
        covered = [str(recording.path.resolve()) for recording in self._done.values()]
        with self._db:
            facts = json.dumps(Saved(files, covered, method, is_finished))
            self._db.execute("REPLACE INTO saved VALUES (1, ?)", [facts])
        query = "SELECT start, stop, label, score FROM hits WHERE stamp = ? ORDER BY rowid"
        findings = (
            (self._done[stamp], [Event(*row) for row in self._db.execute(query, [stamp])])
            for stamp in stamps.values()
            if stamp in self._done
        )
        outputs.save_events(self._form, self._paths, findings, KIND)


@contextmanager
def opened(output: Path, form: str | None, recordings: list[Recording]) -> Iterator[Search]:
    """The search that writes `output`, locked against others. The default `form` is by its name."""
    output = Path(os.path.abspath(output))
    form, paths = outputs.event_paths(output, form, [own.name for own in recordings], KIND)
    output.parent.mkdir(parents=True, exist_ok=True)
    journal = output.with_name(f".{output.name}.search")
    try:
        with closing(sqlite3.connect(journal, timeout=0)) as db:
            db.executescript(SET_UP)
            yield Search(db, recordings, form, paths)
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise EarmarkError(f"Another search is writing {output}.") from None
        raise EarmarkError(f"Can't keep the search's progress in {journal}: {error}.") from error


def _require_covered(earlier: Saved, recordings: Iterable[Recording], reason: str) -> None:
    if dropped := set(earlier.recordings) - {str(own.path.resolve()) for own in recordings}:
        raise EarmarkError(
            f"The earlier output covers recordings {reason} ({len(dropped):,}): "
            f"{format_list(sorted(dropped), 3)}. It is left as it is. Choose another name for "
            "--events, or delete the earlier output."
        )


def _method(ensemble: Ensemble, settings: dict[str, Any]) -> str:
    """A fingerprint of the model, the settings and this code."""
    card = json.dumps(asdict(ensemble.card), default=cache(file_digest))
    code = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    return digest(card, settings, code)


def _stamp(recording: Recording, method: str) -> str:
    if not recording.path.exists():  # as for a broken link, which decoding reports
        return digest(method, recording.name)
    path, state = recording.path.resolve(), recording.path.stat()
    return digest(
        method, recording.name, str(path), state.st_size, state.st_mtime_ns, recording.row
    )
