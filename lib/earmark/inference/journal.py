"""What a search has found so far, in a hidden SQLite file from which its output can be remade."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from earmark.errors import EarmarkError
from earmark.inference.events import Event

# Names are kept as bytes, since a file's need not be UTF-8.
TABLES = """
CREATE TABLE IF NOT EXISTS plan (position INTEGER PRIMARY KEY, name BLOB, path BLOB, stamp TEXT);
CREATE TABLE IF NOT EXISTS done (stamp TEXT PRIMARY KEY, seconds REAL, rate INTEGER, note BLOB);
CREATE TABLE IF NOT EXISTS events (stamp TEXT, start REAL, stop REAL, label TEXT, score REAL);
CREATE INDEX IF NOT EXISTS events_by_stamp ON events (stamp);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
"""


class Found(NamedTuple):
    """A recording that was searched to its end. `note` is a warning about it, if any."""

    name: str
    path: Path
    seconds: float
    rate: int
    note: str
    events: list[Event]


class Hit(NamedTuple):
    name: str
    path: Path
    event: Event


class Journal:
    """A `stamp` stands for one version of one file, searched by one model with its settings."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    @property
    def facts(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._db.execute("SELECT * FROM facts")}

    def note(self, **facts: Any) -> None:
        with self._db:
            rows = [(name, json.dumps(value)) for name, value in facts.items()]
            self._db.executemany("REPLACE INTO facts VALUES (?, ?)", rows)

    def begin(self, recordings: Mapping[str, Path], stamps: Mapping[str, str]) -> set[str]:
        """Plan this search, and forget all else. Returns the names that are already done."""
        rows = [
            (os.fsencode(n), os.fsencode(p.absolute()), stamps[n]) for n, p in recordings.items()
        ]
        with self._db:
            self._db.execute("DELETE FROM plan")
            self._db.executemany("INSERT INTO plan VALUES (NULL, ?, ?, ?)", rows)
            self._db.execute("DELETE FROM done WHERE stamp NOT IN (SELECT stamp FROM plan)")
            self._db.execute("DELETE FROM events WHERE stamp NOT IN (SELECT stamp FROM plan)")
        return set(recordings) - set(self.unread())

    def add(self, stamp: str, found: Found) -> None:
        with self._db:
            row = (stamp, found.seconds, found.rate, os.fsencode(found.note))
            self._db.execute("INSERT INTO done VALUES (?, ?, ?, ?)", row)
            rows = ((stamp, *event) for event in found.events)
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", rows)

    def get(self, name: str, path: Path, stamp: str) -> Found:
        query = "SELECT seconds, rate, note FROM done WHERE stamp = ?"
        seconds, rate, note = self._db.execute(query, [stamp]).fetchone()
        query = "SELECT start, stop, label, score FROM events WHERE stamp = ? ORDER BY rowid"
        events = [Event(*row) for row in self._db.execute(query, [stamp])]
        return Found(name, path, seconds, rate, os.fsdecode(note), events)

    def __iter__(self) -> Iterator[Found]:
        query = "SELECT name, path, stamp FROM plan JOIN done USING (stamp) ORDER BY position"
        for name, path, stamp in self._db.execute(query).fetchall():
            yield self.get(os.fsdecode(name), Path(os.fsdecode(path)), stamp)

    def unread(self) -> list[str]:
        """The planned recordings that are not done."""
        query = (
            "SELECT name FROM plan WHERE stamp NOT IN (SELECT stamp FROM done) ORDER BY position"
        )
        return [os.fsdecode(name) for (name,) in self._db.execute(query)]

    def counts(self) -> dict[str, int]:
        """Events by label, commonest first."""
        return dict(
            self._db.execute("SELECT label, count(*) FROM events GROUP BY 1 ORDER BY 2 DESC")
        )

    def ranked(self) -> Iterator[Hit]:
        """Every event, by label and then from the highest score down."""
        for name, path, *event in self._db.execute(
            "SELECT name, path, start, stop, label, score FROM events JOIN plan USING (stamp) "
            "ORDER BY label, score DESC, position, start"
        ):
            yield Hit(os.fsdecode(name), Path(os.fsdecode(path)), Event(*event))


@contextmanager
def opened(output: Path) -> Iterator[Journal]:
    """The journal of this output, held against other searches until the process ends."""
    path = journal_path(output)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            lock = "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
            connection.executescript(f"{lock} {TABLES} COMMIT;")
            yield Journal(connection)
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise EarmarkError(f"Another search is writing {output}.") from None
        raise EarmarkError(f"Can't keep the search's progress in {path}: {error}.") from error


def journal_path(output: Path) -> Path:
    output = Path(os.path.abspath(output))
    return output.with_name(f".{output.name}.search")
