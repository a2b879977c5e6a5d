"""Live progress on a terminal, and plain lines in a log."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from earmark.data import scan_audio
from earmark.data.out_folder import PROGRESS
from earmark.pipeline.estimate import Estimate
from earmark.pipeline.step import Failure, Step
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
def decoding_bar() -> Iterator[scan_audio.Progress]:
    with _bars() as bars:
        task = bars.add_task("Decoding audio", visible=False, note="")
        yield lambda done, total: bars.update(
            task, completed=done, total=total, visible=True, note=f"{done:,} of {total:,}"
        )


class Board:
    """The steps that are running, and the time left."""

    def __init__(self, steps: list[Step]) -> None:
        self.bars, self.count, self.finished = _bars(), len(steps), 0
        self.total = self.bars.add_task("All", total=len(steps), note="")
        self.tasks: dict[str, TaskID] = {}
        self.estimate = Estimate(steps)
        self.spoke, self.spoke_of_time = time.monotonic(), False

    def _left(self) -> str:
        seconds = self.estimate.seconds_left(time.monotonic())
        return f"about {duration(seconds)} left" if seconds and seconds >= 1 else ""

    def start(self, step: Step) -> None:
        self.tasks[step.name] = self.bars.add_task(step.name, total=None, note="")
        self.estimate.start(step, time.monotonic())

    def update(self, running: Iterable[Step]) -> None:
        notes, now = [], time.monotonic()
        for step in running:
            if at := read_json(step.folder / PROGRESS):
                self.estimate.advance(step, at["step"], at["steps"], now)
                note = f"step {at['step']:,} of {at['steps']:,}"
                self.bars.update(
                    self.tasks[step.name], completed=at["step"], total=at["steps"], note=note
                )
                notes.append(f"{step.name}: {note}")
        left = self._left()
        self.bars.update(self.total, completed=self.finished, note=left)
        is_news = bool(left) and not self.spoke_of_time
        if not console.is_terminal and (is_news or now - self.spoke > QUIET_SECONDS):
            self._say("; ".join(notes) or "still running")

    def finish(self, step: Step, failure: Failure | None) -> None:
        self.finished += 1
        self.estimate.finish(step, time.monotonic(), failed=failure is not None)
        outcome = "FAILED" if failure else f"done in {duration(step.stamp().get('seconds', 0))}"
        self._say(f"[{self.finished}/{self.count}] {step.name}: {outcome}")
        self.bars.remove_task(self.tasks.pop(step.name))

    def _say(self, line: str) -> None:
        left = self._left()
        self.spoke, self.spoke_of_time = time.monotonic(), self.spoke_of_time or bool(left)
        console.print(f"{line}, {left}" if left else line)
