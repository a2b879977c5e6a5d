"""Training batches: which clips, and which part of each.

A batch depends on nothing but the generator that it is given, which is how a resumed training
meets the very batches that an uninterrupted one would have.
"""

import random as standard_random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from earmark.data.clips import Clips
from earmark.inference.waves import Wave
from earmark.inference.windows import loud, padded
from earmark.system import hardware

Random = np.random.Generator
Rows = Callable[[Random], np.ndarray]


class Batch(NamedTuple):
    """`verified` and `rows` describe each example's dominant clip."""

    inputs: np.ndarray
    targets: np.ndarray
    verified: np.ndarray
    rows: np.ndarray


Batches = Callable[[Random], Batch]


def draw_rows(split: Clips, *, size: int | None, balanced: bool) -> Rows:
    """Draw `size` clips (None: as many as there are classes), evenly over classes if `balanced`."""
    top = split.targets.max(axis=1, keepdims=True)
    belongs = (split.targets >= (0.5 if split.multilabel else top)) & (split.targets > 0)
    by_class = [np.flatnonzero(column) for column in belongs.T if column.any()]
    count = size or len(by_class)
    by_class += filter(len, [np.flatnonzero(~belongs.any(axis=1))])  # clips with no label at all

    def draw(random: Random) -> np.ndarray:
        if not balanced:
            return random.choice(len(split), count, replace=count > len(split))
        classes = np.resize(random.permutation(len(by_class)), count)
        return np.array([by_class[c][random.integers(len(by_class[c]))] for c in classes])

    return draw


def random_crop(values: np.ndarray, length: int, random: Random | None) -> np.ndarray:
    """`length` rows from a random offset, or all rows between zeros. Centred without `random`."""
    slack = abs(len(values) - length)
    offset = slack // 2 if random is None else int(random.integers(slack + 1))
    return padded(values, length, offset) if len(values) < length else values[offset:][:length]


def loud_crop(values: np.ndarray, length: int, random: Random) -> np.ndarray:
    """Like `random_crop`, but never a crop of near silence."""
    values = random_crop(values, min(len(values), 30 * length), random)  # bounds the search
    if len(values) <= length:
        return random_crop(values, length, random)
    starts = np.arange(0, len(values) - length + 1, max(length // 256, 1))
    rows = values.reshape(len(values), -1).astype(np.float32, copy=False)
    running = np.append(0, np.cumsum(np.einsum("tb,tb->t", rows, rows), dtype=np.float64))
    choices = starts[loud(running[starts + length] - running[starts])]
    return values[choices[random.integers(len(choices))] :][:length]


def crop(values: Wave | np.ndarray, length: int, where: str, random: Random) -> np.ndarray:
    """A "random", "loud" or "centre" crop: samples of a wave, or rows of an array."""
    if isinstance(values, Wave):
        return Wave(crop(values.codes, length, where, random), values.scale).normalised()
    if where == "loud":
        return loud_crop(values, length, random)
    return random_crop(values, length, random if where == "random" else None)


def in_order(make: Batches, steps: range, seed: int) -> Iterator[Batch]:
    """The batch of each step. With a thread to spare, the next is made while this one trains."""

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
