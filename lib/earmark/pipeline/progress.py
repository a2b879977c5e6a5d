"""Progress and the time left: live bars on a terminal, and plain lines in a log."""

import heapq
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from earmark.data import scan_audio
from earmark.data.out_folder import PROGRESS
from earmark.errors import format_list
from earmark.pipeline.step import Failure, Step
from earmark.system.files import read_json
from earmark.system.terminal import console, duration

QUIET_SECONDS = 60  # the longest that a log goes without a line
SECONDS_TO_TIME = 3  # of steady training, before a pace is believed
WARM_UP = 100  # steps that fill caches and are no guide; at most a hundredth of a training


class Estimate:
    """The time that a run has left, from the pace of the trainings seen so far."""

    def __init__(self, steps: list[Step]) -> None:
        self.unfinished = {step.name: step for step in steps if step.trains}
        self.began: dict[str, float] = {}
        self.ends: dict[str, float] = {}  # when running folds should end
        self.lengths: dict[str, float] = {}  # seconds for one whole fold of each member
        self.timed_from: dict[str, tuple[float, int]] = {}  # a time, and the steps done by then
        self.jobs = 1

    def start(self, step: Step, now: float) -> None:
        if step.trains:
            self.began[step.name] = now
            self.jobs = max(self.jobs, len(self.began))

    def advance(self, step: Step, done: int, steps: int, now: float) -> None:
        if step.name not in self.began or done < min(WARM_UP, steps / 100):
            return
        then, earlier = self.timed_from.setdefault(step.name, (now, done))
        if earlier < done < steps and now >= then + SECONDS_TO_TIME:
            pace = (now - then) / (done - earlier)
            self.ends[step.name] = now + (steps - done) * pace
            spent = self.ends[step.name] - self.began[step.name]
            self.lengths[step.member] = max(spent, steps * pace)  # the latter, if it was resumed

    def finish(self, step: Step, now: float, *, failed: bool) -> None:
        if self.unfinished.pop(step.name, None) is None:
            return
        spent = now - self.began.pop(step.name)
        if failed:
            self.unfinished = {k: s for k, s in self.unfinished.items() if step.name not in s.needs}
        else:
            self.lengths[step.member] = max(spent, self.lengths.get(step.member, 0))

    def seconds_left(self, now: float) -> float | None:
        """None while any member that has folds to train is yet to be timed."""
        if any(step.member not in self.lengths for step in self.unfinished.values()):
            return None
        free = [now] * self.jobs
        for name, step in sorted(self.unfinished.items(), key=lambda x: x[0] not in self.began):
            end = self.began.get(name, free[0]) + self.lengths[step.member]
            heapq.heapreplace(free, max(self.ends.get(name, end), now))
        return max(free) - now


def _bars() -> Progress:
    name = TextColumn("{task.description}", markup=False)
    note = TextColumn("{task.fields[note]}", markup=False)
    is_log = not console.is_terminal
    return Progress(name, BarColumn(20), note, console=console, transient=True, disable=is_log)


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
        (step.folder / PROGRESS).unlink(missing_ok=True)  # an earlier attempt's count
        self.tasks[step.name] = self.bars.add_task(step.name, total=None, note="")
        self.estimate.start(step, time.monotonic())

    def update(self, running: Iterable[Step]) -> None:
        notes, now = [], time.monotonic()
        for step in running:
            if at := read_json(step.folder / PROGRESS):
                self.estimate.advance(step, at["step"], at["steps"], now)
                note = f"step {at['step']:,} of {at['steps']:,}"
                task = self.tasks[step.name]
                self.bars.update(task, completed=at["step"], total=at["steps"], note=note)
                notes.append(f"{step.name}: {note}")
        left = self._left()
        self.bars.update(self.total, completed=self.finished, note=left)
        is_news = bool(left) and not self.spoke_of_time
        if not console.is_terminal and (is_news or now - self.spoke > QUIET_SECONDS):
            self._say("; ".join(notes) or f"Running {format_list(self.tasks, 3)}")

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
