"""Whole recordings' spectrograms, made once in the cache, so that a training step only crops."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from earmark.data import cache
from earmark.data.clips import Clips
from earmark.inference.waves import Wave
from earmark.system.files import code_digest
from earmark.training import stages

SAMPLES_AT_ONCE, CONTEXT_FRAMES = 2**20, 16
MOST_OPEN = 200  # each open entry holds a file open


def cached_spectrograms(front: Any, split: Clips, hop: int) -> Callable[[int], np.ndarray]:
    """By row, the (frames, bands) logarithms of what `front` gives, in float16.

    `front` has no weights, and takes (windows, samples) to (windows, frames, bands) magnitudes with
    a frame for each `hop` samples. The cache knows it by its graph, so editing it is safe.
    """
    stage = stages.as_stage(front)
    example = np.random.default_rng(0).normal(0, 0.1, (1, 2 * CONTEXT_FRAMES * hop)).astype("f")
    name = stages.content_name(stages.converted(stage, [example]))
    kind = split.kind(f"front-{name}-{code_digest(__file__)}")

    def parts(wave: Wave, frames: int) -> Iterator[np.ndarray]:
        size = SAMPLES_AT_ONCE // hop + 1
        for start in range(0, frames, size):
            first, stop = max(start - CONTEXT_FRAMES, 0), min(start + size, frames)
            samples = wave.normalised(first * hop, (stop + CONTEXT_FRAMES) * hop)
            samples = np.pad(samples, (0, (stop + CONTEXT_FRAMES - first) * hop - len(samples)))
            magnitudes = stage(samples[None])[0, start - first : stop - first]
            yield np.log(magnitudes + 1e-9).astype(np.float16)

    @lru_cache(MOST_OPEN)
    def of(row: int) -> np.ndarray:
        path = cache.entry_path(kind, split.clip_id(row))
        while (entry := cache.load(path)) is None:
            frames = max(len(wave := split.wave(row)) // hop, 1)
            cache.save_parts(path, parts(wave, frames), frames)
        return entry.values

    return of


def excerpt(logarithms: np.ndarray, first: int, frames: int) -> np.ndarray:
    """Magnitudes of `frames` frames from number `first`, with silence outside the recording."""
    result = np.zeros((frames, logarithms.shape[1]), np.float32)
    inside = logarithms[max(first, 0) : max(first + frames, 0)]
    result[max(-first, 0) :][: len(inside)] = np.exp(inside, dtype=np.float32)
    return result
