"""How long to train, and at what learning rate."""

import math
from dataclasses import dataclass

WARM_UP = 0.15


@dataclass(frozen=True)
class Schedule:
    """`shape` is "stepped" (Jeong and Lim's), "cosine" (after a warm-up) or "constant"."""

    steps: int
    peak: float
    shape: str

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        if self.shape == "stepped":  # of 300k steps: 150k, then 100k, then 50k
            return self.peak / 10 ** ((2 * step >= self.steps) + (6 * step >= 5 * self.steps))
        if self.shape == "constant":
            return self.peak
        done = (step + 0.5) / self.steps
        if done < WARM_UP:
            return self.peak * done / WARM_UP
        return self.peak * (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2


def steps_for(clips: int, *, steps: int, steps_per_clip: float) -> int:
    """`steps`, or where `steps_per_clip` is set, a length that follows the data up to `steps`.

    Small sets get the length of a 300-clip set: below that, the network needs its steps anyway.
    Above it, the length grows as the square root of the clips, since more of them are alike.
    """
    counted = math.sqrt(300 * max(clips, 300))
    return min(steps, math.ceil(steps_per_clip * counted)) if steps_per_clip else steps
