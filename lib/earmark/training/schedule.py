"""How long to train, and at what learning rate."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from earmark.errors import EarmarkError

WARM_UP = 0.15  # the share of a cosine schedule in which the rate rises
SMALL_SET = 300  # clips; a smaller set needs as many steps as this one


@dataclass(frozen=True)
class Schedule:
    """The number of training steps, and the learning rate of each.

    Args:
        steps: how many batches to train on.
        peak: the highest learning rate.
        shape: "cosine" rises for 15% of the steps and then falls to zero. "stepped" is Jeong and
            Lim's: it falls tenfold after half of the steps, and again after five sixths.
            "constant" stays at the peak.

    Example:
        run.fit(learner, examples, em.Schedule(1000, 0.001))
    """

    steps: int
    peak: float
    shape: Literal["cosine", "stepped", "constant"] = "cosine"

    def __post_init__(self) -> None:
        if self.shape not in ("cosine", "stepped", "constant"):
            raise EarmarkError(f"A schedule is cosine, stepped or constant, not {self.shape!r}.")

    def for_clips(self, clips: int, steps_per_clip: float) -> Schedule:
        """This schedule, shortened to `steps_per_clip` x sqrt(300 x `clips`) steps.

        The square root reflects that a larger set has more clips that are alike. Fewer than 300
        clips count as 300. With `steps_per_clip` 0, the schedule stays as it is.
        """
        needed = math.ceil(steps_per_clip * math.sqrt(SMALL_SET * max(clips, SMALL_SET)))
        return replace(self, steps=min(self.steps, needed)) if needed else self

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        if self.shape == "stepped":
            drops = (2 * step >= self.steps) + (6 * step >= 5 * self.steps)
            return self.peak / 10**drops
        if self.shape == "constant":
            return self.peak
        done = (step + 0.5) / self.steps
        if done < WARM_UP:
            return self.peak * done / WARM_UP
        return self.peak * (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
