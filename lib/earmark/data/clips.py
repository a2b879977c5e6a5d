"""A set of clips as training sees it: audio on demand, and targets."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from earmark.data import cache
from earmark.data.decoded import DECODER, cached_wave
from earmark.inference.waves import Wave, centred


@dataclass(frozen=True)
class Clips:
    """Each array has a row per clip. `targets` is (clips, classes), and zero for test clips.

    A clip with `starts` and `ends`, in seconds, is cut from its file. NaN is the whole file.
    """

    names: np.ndarray
    paths: np.ndarray
    audio_ids: np.ndarray
    groups: np.ndarray
    targets: np.ndarray
    verified: np.ndarray
    rate: int
    level: str
    multilabel: bool
    starts: np.ndarray | None = None
    ends: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> Clips:
        arrays: dict[str, Any] = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})

    @property
    def hard_targets(self) -> np.ndarray:
        """Zeros and ones, where vetting or a teacher has made the targets soft."""
        if self.multilabel:
            return (self.targets >= 0.5).astype(np.float32)
        return np.eye(self.targets.shape[1], dtype=np.float32)[self.targets.argmax(axis=1)]

    def rows_of(self, names: Iterable[str]) -> np.ndarray:
        """The first row that has each of these names."""
        first = {name: row for row, name in reversed(list(enumerate(self.names)))}
        return np.array([first[name] for name in names], int)

    def relabelled(self, targets: np.ndarray) -> Clips:
        return replace(self, targets=targets.astype(np.float32))

    def at_rate(self, rate: int) -> Clips:
        return replace(self, rate=rate)

    def span(self, row: int) -> tuple[float, float] | None:
        if self.starts is None or self.ends is None or np.isnan(self.starts[row]):
            return None
        return float(self.starts[row]), float(self.ends[row])

    def clip_id(self, row: int) -> str:
        """Equal for equal sound."""
        return "-".join([self.audio_ids[row], *map("{:.4f}".format, self.span(row) or ())])

    def wave(self, row: int) -> Wave:
        whole = cached_wave(Path(self.paths[row]), self.audio_ids[row], self.rate, self.level)
        if (span := self.span(row)) is None:
            return whole
        start, end = (round(seconds * self.rate) for seconds in span)
        return Wave.of(centred(whole.normalised(start, end), self.level), self.rate, self.level)

    def waves(self) -> Iterator[Wave]:
        return (self.wave(row) for row in range(len(self)))

    def derived(self, kind: str, make: Callable[[Wave], np.ndarray], row: int) -> np.ndarray:
        """`make` of one clip, computed once for all folds and experiments that name this `kind`."""
        entry = cache.fetch(
            self.kind(kind), self.clip_id(row), lambda: cache.Entry(make(self.wave(row)))
        )
        return entry.values

    def kind(self, name: str) -> str:
        """The cache's name for something made from these waves."""
        return f"{name}-{self.rate}-{self.level}-{DECODER}"
