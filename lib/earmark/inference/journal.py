"""What a search has found so far, kept in a hidden SQLite file beside its output."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from earmark.errors import EarmarkError
from earmark.inference.events import Event

TABLES = """
CREATE TABLE IF NOT EXISTS searched (stamp TEXT PRIMARY KEY, facts TEXT);
CREATE TABLE IF NOT EXISTS hits (stamp TEXT, start REAL, stop REAL, label TEXT, score REAL);
CREATE INDEX IF NOT EXISTS hits_by_stamp ON hits (stamp);
CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, value TEXT);
"""


class Found(NamedTuple):
    """A recording that was searched to its end, with any warning about damage."""

    name: str
    path: Path
    seconds: float
    rate: int
    warning: str
    events: list[Event]


class Hit(NamedTuple):
    name: str
    path: Path
    event: Event


class Journal:
    """A stamp stands for one version of one file, searched by one model with its settings."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._plan: Mapping[str, tuple[str, Path]] = {}

    @property
    def state(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._db.execute("SELECT * FROM state")}

    def note(self, **state: Any) -> None:
        with self._db:
            rows = [(name, json.dumps(value)) for name, value in state.items()]
            self._db.executemany("REPLACE INTO state VALUES (?, ?)", rows)

    def begin(self, plan: Mapping[str, tuple[str, Path]]) -> None:
        """Forget all but the stamps in `plan`, which gives each one's name and path."""
        self._plan = plan
        stale = [
            row for row in self._db.execute("SELECT stamp FROM searched") if row[0] not in plan
        ]
        with self._db:
            self._db.executemany("DELETE FROM searched WHERE stamp = ?", stale)
            self._db.executemany("DELETE FROM hits WHERE stamp = ?", stale)

    def add(self, stamp: str, seconds: float, rate: int, warning: str, events: list[Event]) -> None:
        with self._db:
            facts = json.dumps([seconds, rate, warning])
            self._db.execute("INSERT INTO searched VALUES (?, ?)", (stamp, facts))
            rows = ((stamp, *event) for event in events)
            self._db.executemany("INSERT INTO hits VALUES (?, ?, ?, ?, ?)", rows)

    def __iter__(self) -> Iterator[Found]:
        """The finished recordings, in the plan's order."""
        searched = dict(self._db.execute("SELECT * FROM searched"))
        query = "SELECT start, stop, label, score FROM hits WHERE stamp = ? ORDER BY rowid"
        for stamp, (name, path) in self._plan.items():
            if stamp in searched:
                seconds, rate, warning = json.loads(searched[stamp])
                events = [Event(*row) for row in self._db.execute(query, [stamp])]
                yield Found(name, path, seconds, rate, warning, events)

    def counts(self) -> dict[str, int]:
        """The number of events of each label, commonest first."""
        return dict(self._db.execute("SELECT label, count(*) FROM hits GROUP BY 1 ORDER BY 2 DESC"))

    def ranked(self) -> Iterator[Hit]:
        """Every event, by label and then from the highest score down."""
        query = "SELECT * FROM hits ORDER BY label, score DESC, start, stamp"
        for stamp, *event in self._db.execute(query):
            yield Hit(*self._plan[stamp], Event(*event))


@contextmanager
def opened(output: Path) -> Iterator[Journal]:
    """The journal of this output, locked against other searches."""
    output = Path(os.path.abspath(output))
    path = output.with_name(f".{output.name}.search")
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
