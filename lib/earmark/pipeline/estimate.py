"""The time that a run has left, from the pace of the trainings seen so far."""

import heapq

from earmark.pipeline.step import Step

SECONDS_TO_TIME = 3  # of steady training, before a pace is believed
WARM_UP = 100  # steps that fill caches and are no guide; at most a hundredth of a training


class Estimate:
    def __init__(self, steps: list[Step]) -> None:
        self.unfinished = {step.name: step for step in steps if step.trains}
        self.began: dict[str, float] = {}
        self.ends: dict[str, float] = {}  # when running folds should end
        self.lengths: dict[str, float] = {}  # seconds for one whole fold of each member
        self.found_at: dict[str, int] = {}
        self.first_move: dict[str, tuple[float, int]] = {}
        self.skipped: dict[str, float] = {}  # seconds of work that a resumed fold was spared
        self.jobs = 1

    def start(self, step: Step, now: float) -> None:
        if step.trains:
            self.began[step.name] = now
            self.jobs = max(self.jobs, len(self.began))

    def advance(self, step: Step, done: int, steps: int, now: float) -> None:
        """Timing begins when the count first moves: until then it may be an earlier attempt's."""
        if step.name not in self.began or done == self.found_at.setdefault(step.name, done):
            return
        if done < min(WARM_UP, steps / 100):
            return
        then, earlier = self.first_move.setdefault(step.name, (now, done))
        if earlier < done < steps and now >= then + SECONDS_TO_TIME:
            pace = (now - then) / (done - earlier)
            self.ends[step.name] = now + (steps - done) * pace
            self.skipped[step.name] = max(earlier * pace - (then - self.began[step.name]), 0)
            self._measure(step, self.ends[step.name])

    def _measure(self, step: Step, end: float) -> None:
        self.lengths[step.member] = end - self.began[step.name] + self.skipped.get(step.name, 0)

    def finish(self, step: Step, now: float, *, failed: bool) -> None:
        if not step.trains:
            return
        if not failed:
            self._measure(step, now)
        del self.began[step.name]
        self.unfinished = {
            name: other
            for name, other in self.unfinished.items()
            if name != step.name and not (failed and step.name in other.needs)
        }

    def seconds_left(self, now: float) -> float | None:
        """None while any member that has folds to train is yet to be timed."""
        if any(step.member not in self.lengths for step in self.unfinished.values()):
            return None
        free = [now] * self.jobs
        for name, step in sorted(self.unfinished.items(), key=lambda x: x[0] not in self.began):
            end = self.began.get(name, free[0]) + self.lengths[step.member]
            heapq.heapreplace(free, max(self.ends.get(name, end), now))
        return max(free) - now
