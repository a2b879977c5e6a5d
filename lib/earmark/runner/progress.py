"""Live progress on a terminal, and plain lines in a log."""

import heapq
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from earmark.data import survey
from earmark.runner.step import Failure, Step
from earmark.store.out import PROGRESS
from earmark.system.files import read_json
from earmark.system.terminal import console, duration

QUIET_SECONDS = 60


def _bars() -> Progress:
    columns = [
        TextColumn(f"{{task.{part}}}", markup=False) for part in ("description", "fields[note]")
    ]
    return Progress(
        columns[0],
        BarColumn(20),
        columns[1],
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


@contextmanager
def listening() -> Iterator[survey.Progress]:
    with _bars() as bars:
        task = bars.add_task("Decoding audio", visible=False, note="")
        yield lambda done, total: bars.update(
            task, completed=done, total=total, visible=True, note=f"{done:,} of {total:,}"
        )


class Board:
    """The steps that are running, and an estimate of the time left."""

    def __init__(self, steps: list[Step]) -> None:
        self.bars, self.steps = _bars(), steps
        self.total = self.bars.add_task("All", total=len(steps), note="")
        self.tasks: dict[str, TaskID] = {}
        self.began: dict[str, float] = {}
        self.first_seen: dict[str, tuple[float, int]] = {}
        self.lengths: dict[str, float] = {}  # seconds for one fold of each member
        self.finished: set[str] = set()
        self.spoke = time.monotonic()

    def _left(self) -> str:
        """Deal the unfinished trainings to the jobs. A member not yet seen takes the usual time."""
        if not self.lengths or not self.tasks:
            return ""
        usual, now = statistics.median(self.lengths.values()), time.monotonic()
        jobs = [0.0] * len(self.tasks)
        for step in self.steps:
            if step.trains and step.name not in self.finished:
                left = self.lengths.get(step.member, usual) - (now - self.began.get(step.name, now))
                heapq.heapreplace(jobs, jobs[0] + max(left, 0))
        return f"about {duration(max(jobs))} left" if max(jobs) >= 1 else ""

    def update(self, running: Iterable[Step]) -> None:
        notes, now = [], time.monotonic()
        for step in running:
            if step.name not in self.tasks:
                self.tasks[step.name] = self.bars.add_task(step.name, total=None, note="")
                self.began[step.name] = now
            if at := read_json(step.folder / PROGRESS):
                then, earlier = self.first_seen.setdefault(step.name, (now, at["step"]))
                if at["step"] > earlier and now > then + 2:
                    to_go = (at["steps"] - at["step"]) * (now - then) / (at["step"] - earlier)
                    self.lengths[step.member] = now - self.began[step.name] + to_go
                note = f"step {at['step']:,} of {at['steps']:,}"
                self.bars.update(
                    self.tasks[step.name], completed=at["step"], total=at["steps"], note=note
                )
                notes.append(f"{step.name}: {note}")
        self.bars.update(self.total, completed=len(self.finished), note=self._left())
        if not console.is_terminal and now - self.spoke > QUIET_SECONDS:
            self._say("; ".join(filter(None, [*notes, self._left()])) or "still running")

    def finish(self, step: Step, failure: Failure | None) -> None:
        self.finished.add(step.name)
        seconds = step.stamp().get("seconds", 0)
        if step.trains and not failure:
            self.lengths[step.member] = seconds
        outcome = "FAILED" if failure else f"done in {duration(seconds)}"
        count = f"[{len(self.finished)}/{len(self.steps)}]"
        self._say(", ".join(filter(None, [f"{count} {step.name}: {outcome}", self._left()])))
        if step.name in self.tasks:
            self.bars.remove_task(self.tasks.pop(step.name))

    def _say(self, line: str) -> None:
        self.spoke = time.monotonic()
        console.print(line)
