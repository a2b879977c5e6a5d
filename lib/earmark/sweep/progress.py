"""Live progress on a terminal, and plain lines in a log."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from earmark.data import survey
from earmark.files import read_json
from earmark.sweep.step import Failure, Step
from earmark.terminal import console, duration
from earmark.training.loop import PROGRESS

QUIET_SECONDS = 60
ANALYSIS_SHARE = 0.1  # of a training, for the estimate of the time left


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
        self.total = self.bars.add_task("All", total=1, note="")
        self.tasks: dict[str, TaskID] = {}
        self.shares = dict.fromkeys((step.name for step in steps), 0.0)
        self.finished = 0
        self.started = self.spoke = time.monotonic()

    def _done(self) -> float:
        weights = [1 if step.trains else ANALYSIS_SHARE for step in self.steps]
        return sum(w * self.shares[s.name] for w, s in zip(weights, self.steps, strict=True)) / sum(
            weights
        )

    def _left(self) -> str:
        done, spent = self._done(), time.monotonic() - self.started
        return f"about {duration(spent * (1 - done) / done)} left" if 0 < done < 1 else ""

    def update(self, running: Iterable[Step]) -> None:
        notes = []
        for step in running:
            at = read_json(step.folder / PROGRESS)
            if step.name not in self.tasks:
                self.tasks[step.name] = self.bars.add_task(step.name, total=None, note="")
            if at:
                self.shares[step.name] = 0.95 * at["step"] / at["steps"]
                note = f"step {at['step']:,} of {at['steps']:,}"
                self.bars.update(
                    self.tasks[step.name], completed=at["step"], total=at["steps"], note=note
                )
                notes.append(f"{step.member} fold {step.fold}: {note}")
        self.bars.update(self.total, completed=self._done(), note=self._left())
        if not console.is_terminal and time.monotonic() - self.spoke > QUIET_SECONDS:
            self._say("; ".join(filter(None, [*notes, self._left()])) or "still running")

    def finish(self, step: Step, failure: Failure | None) -> None:
        self.finished += 1
        self.shares[step.name] = 1.0
        if step.name in self.tasks:
            self.bars.remove_task(self.tasks.pop(step.name))
        outcome = "FAILED" if failure else f"done in {duration(step.stamp().get('seconds', 0))}"
        left = self._left() if step.trains and not failure else ""
        self._say(
            f"[{self.finished}/{len(self.steps)}] {step.name}: {outcome}" + f", {left}" * bool(left)
        )

    def _say(self, line: str) -> None:
        self.spoke = time.monotonic()
        console.print(line)
