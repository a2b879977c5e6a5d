"""Training batches: which clips, which part of each, and how they are mixed.

A batch depends on nothing but the generator that it is given, which is how a resumed training
meets the very batches that an uninterrupted one would have.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from earmark.data.split import Split
from earmark.data.waves import Wave
from earmark.runtime.windows import loud, padded, window_energies
from earmark.system import hardware

Random = np.random.Generator
Rows = Callable[[Random], np.ndarray]
Crop = Callable[[int, Random], np.ndarray]


class Batch(NamedTuple):
    """`rows` and `verified` describe each example's dominant clip."""

    inputs: np.ndarray
    targets: np.ndarray
    verified: np.ndarray
    rows: np.ndarray


Batches = Callable[[Random], Batch]


def draw_rows(split: Split, *, size: int | None, balanced: bool) -> Rows:
    """Draw `size` clips (None: as many as there are classes), evenly over classes if `balanced`."""
    top = split.targets.max(axis=1, keepdims=True)
    belongs = (split.targets >= (0.5 if split.multilabel else top)) & (split.targets > 0)
    by_class = [np.flatnonzero(column) for column in belongs.T if column.any()]
    count = size or len(by_class)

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
    energies = window_energies(np.einsum("tb,tb->t", rows, rows), starts, length)
    choices = starts[loud(energies)]
    return values[choices[random.integers(len(choices))] :][:length]


def cut(values: np.ndarray, length: int, crops: str, random: Random) -> np.ndarray:
    """A "random", "loud" or "centre" crop."""
    if crops == "loud":
        return loud_crop(values, length, random)
    return random_crop(values, length, random if crops == "random" else None)


def wave_crops(split: Split, *, samples: int, crops: str = "random") -> Crop:
    """Crops of each clip's waveform, after the whole clip is scaled to a peak of 1."""

    def crop(row: int, random: Random) -> np.ndarray:
        wave = split.wave(row)
        return Wave(cut(wave.codes, samples, crops, random), wave.peak).normalised()

    return crop


def mix(first: np.ndarray, second: np.ndarray, share: float, *, spectra: bool) -> np.ndarray:
    """Equation 1. Magnitude spectra of unrelated sounds add as powers."""
    a, b = np.float32(share) * first, np.float32(1 - share) * second
    return np.sqrt(a * a + b * b) if spectra else a + b


def batches(
    split: Split,
    rows: Rows,
    crop: Crop,
    *,
    mixup_alpha: float = 0.0,
    random_gain: bool = False,
    spectra: bool = False,
) -> Batches:
    """Crops of the drawn clips, each mixed with a weaker random clip, at a random gain."""

    def make(random: Random) -> Batch:
        drawn = rows(random)
        inputs = np.stack([crop(row, random) for row in drawn])
        targets = split.targets[drawn]
        for index in range(len(drawn) if mixup_alpha else 0):
            share = random.beta(mixup_alpha, mixup_alpha)
            share, other = max(share, 1 - share), int(random.integers(len(split)))
            inputs[index] = mix(inputs[index], crop(other, random), share, spectra=spectra)
            targets[index] = mix(targets[index], split.targets[other], share, spectra=False)
        if random_gain:
            gains = 1 - random.random(len(drawn), np.float32)
            inputs *= gains.reshape(-1, *[1] * (inputs.ndim - 1))
        return Batch(inputs, targets, split.verified[drawn], drawn)

    return make


def in_order(make: Batches, steps: range, seed: int) -> Iterator[Batch]:
    """The batch of each step. With a thread to spare, the next is made while this one trains."""

    def of(step: int) -> Batch:
        return make(np.random.default_rng([seed, step]))

    if hardware.threads() == 1:
        yield from map(of, steps)
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(of, steps.start)
        for step in steps:
            batch, coming = coming.result(), pool.submit(of, step + 1)
            yield batch
