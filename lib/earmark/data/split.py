"""A set of clips as training sees it: audio on demand, and targets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from earmark.data import cache
from earmark.data.waves import DECODER, Wave, cached_wave


@dataclass(frozen=True)
class Split:
    """Each array has a row per clip. `targets` is (clips, classes), and zero for test clips."""

    names: np.ndarray
    paths: np.ndarray
    audio_ids: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    verified: np.ndarray
    rate: int
    level: str
    multilabel: bool

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Split":
        arrays: dict[str, Any] = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})

    def relabelled(self, targets: np.ndarray) -> "Split":
        return replace(self, targets=targets.astype(np.float32))

    def wave(self, row: int) -> Wave:
        return cached_wave(Path(self.paths[row]), self.audio_ids[row], self.rate)

    def waves(self) -> Iterator[Wave]:
        return (self.wave(row) for row in range(len(self)))

    def derived(self, kind: str, make: Callable[[Wave], np.ndarray], row: int) -> np.ndarray:
        """`make` of one clip, computed once for all folds and experiments that name this `kind`."""
        kind, audio_id = f"{kind}-{DECODER}", self.audio_ids[row]
        return cache.fetch(kind, audio_id, lambda: cache.Entry(make(self.wave(row)))).values
