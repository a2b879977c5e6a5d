"""Training batches, and the crops in them.

A batch depends only on its step's seed, so a resumed training gets the same batches as an
uninterrupted one.
"""

import random as standard_random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference.waves import Wave
from earmark.inference.windows import loud
from earmark.system import hardware

Random = np.random.Generator
CROPS_SEARCHED = 30  # the search for a loud crop covers at most this many crop lengths
STARTS_PER_CROP = 256  # and tries this many starts in each


class Batch(NamedTuple):
    """The examples of one training step.

    Attributes:
        inputs: (examples, ...) what the network takes.
        targets: (examples, classes), or a tuple of arrays, as the loss takes them.
        verified: (examples,) whether the label of each example's main clip can be trusted.
            It is optional, like `rows`.
        rows: (examples,) the row of that clip among the training clips.

    Example:
        em.Batch(inputs, train.targets[rows], train.verified[rows], rows)
    """

    inputs: np.ndarray
    targets: Any
    verified: np.ndarray | None = None
    rows: np.ndarray | None = None


Batches = Callable[[Random], Batch]


def crop(
    values: Wave | np.ndarray,
    length: int,
    where: Literal["random", "loud", "centre"] | int,
    random: Random,
) -> np.ndarray:
    """Cut a piece from a wave or a spectrogram. Anything outside it is filled with zeros.

    Args:
        values: a clip's `wave`, or an array whose first axis is time.
        length: of the piece, in samples or frames.
        where: "random", "loud" (random, but never near silence), "centre", or the number of the
            first sample or frame.
        random: draws the place.

    Returns:
        (length, ...) float32.

    Example:
        samples = em.crop(run.train.wave(row), 16000, "random", random)
    """
    if isinstance(values, Wave):
        return Wave(crop(values.codes, length, where, random), values.scale).normalised()
    start = _start(values, length, where, random) if isinstance(where, str) else where
    result = np.zeros((length, *values.shape[1:]), np.float32)
    inside = values[max(start, 0) : max(start + length, 0)]
    result[max(-start, 0) :][: len(inside)] = inside
    return result


def _start(values: np.ndarray, length: int, where: str, random: Random) -> int:
    """Where a crop begins: before the first row, if the clip is the shorter."""
    if where not in ("random", "loud", "centre"):
        raise EarmarkError(f'A crop is "random", "loud" or "centre", not {where!r}.')
    spare = len(values) - length
    if where == "loud" and spare > 0:
        searched = min(len(values), CROPS_SEARCHED * length)
        first = int(random.integers(len(values) - searched + 1))
        rows = np.asarray(values[first : first + searched], np.float32).reshape(searched, -1)
        energy = np.append(0, np.cumsum(np.einsum("tb,tb->t", rows, rows), dtype=np.float64))
        starts = np.arange(0, searched - length + 1, max(length // STARTS_PER_CROP, 1))
        return first + int(random.choice(starts[loud(energy[starts + length] - energy[starts])]))
    offset = abs(spare) // 2 if where == "centre" else int(random.integers(abs(spare) + 1))
    return offset if spare > 0 else -offset


def in_order(make: Batches, steps: range, seed: int) -> Iterator[Batch]:
    """The batch of each step. With a spare thread, the next is made while this one trains."""

    def of(step: int) -> Batch:
        standard_random.seed(seed << 32 | step)  # augmentation libraries draw on the global ones
        np.random.seed([seed, step])
        return make(np.random.default_rng([seed, step]))

    shares_a_generator = "torch" in sys.modules and hardware.device() == "CPU"  # with dropout
    if hardware.threads() == 1 or shares_a_generator:
        yield from map(of, steps)
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(of, steps.start)
        for step in steps:
            batch, coming = coming.result(), pool.submit(of, step + 1)
            yield batch
