"""A set of clips as training sees it: audio on demand, and targets."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from earmark.data import cache
from earmark.data.decoded import DECODER, cached_wave
from earmark.data.folds import quantile_strata
from earmark.inference.waves import Wave, centred


@dataclass(frozen=True)
class Clips:
    """Clips with their targets, such as `run.train`. Index it like an array to select some.

    Attributes:
        names: (clips,) each clip's name in the clip table.
        targets: (clips, classes) from 0 to 1, or if `numeric`, numbers in their own units.
            Test clips have zeros.
        verified: (clips,) whether the label can be trusted.
        groups: (clips,) equal numbers for clips that must stay in one fold.
        seconds: (clips,) each clip's length.
        recorded_rates: (clips,) each file's own sample rate, in hertz.
        annotated: (clips,) "clip" where the labels are for the whole clip, "events" where all
            events are marked, and "reviewed" where only some spans were judged.
        starts, ends: (clips,) where a clip lies in its file, in seconds. NaN is the whole file.
        rate: the sample rate of `wave`, in hertz.
    """

    names: np.ndarray
    paths: np.ndarray
    audio_ids: np.ndarray
    groups: np.ndarray
    targets: np.ndarray
    verified: np.ndarray
    seconds: np.ndarray
    recorded_rates: np.ndarray
    annotated: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    rate: int
    level: str
    multilabel: bool
    numeric: bool = False

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> Clips:
        return replace(self, **{name: array[rows] for name, array in self._arrays().items()})

    def __add__(self, other: Clips) -> Clips:
        """These clips, and then the others."""
        joined: dict[str, Any] = {
            name: np.concatenate([array, getattr(other, name)])
            for name, array in self._arrays().items()
        }
        return replace(self, **joined)

    def _arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def hard_targets(self) -> np.ndarray:
        """The targets as zeros and ones, where vetting or a teacher has made them soft.

        For numeric targets, the columns stand for ranges of their values.
        """
        if self.numeric:
            return quantile_strata(self.targets)
        if self.multilabel:
            return (self.targets >= 0.5).astype(np.float32)
        return np.eye(self.targets.shape[1], dtype=np.float32)[self.targets.argmax(axis=1)]

    def rows_of(self, names: Iterable[str]) -> np.ndarray:
        """The first row that has each of these names."""
        first = {name: row for row, name in reversed(list(enumerate(self.names)))}
        return np.array([first[name] for name in names], int)

    def relabelled(self, targets: np.ndarray) -> Clips:
        """The same clips with other (clips, classes) targets."""
        return replace(self, targets=targets.astype(np.float32))

    def at_rate(self, rate: int) -> Clips:
        """The same clips with their audio at another sample rate, in hertz."""
        return replace(self, rate=rate)

    def sampler(
        self, *, size: int | None, balanced: bool = False
    ) -> Callable[[np.random.Generator], np.ndarray]:
        """A function that draws the rows of one batch from a NumPy generator.

        `size` is the number of rows, or None for as many as there are classes. With `balanced`,
        every class is drawn equally often, and clips with no label count as one more class.
        Numeric targets are never balanced, since that would shift the predictions.

        Example:
            draw = run.train.sampler(size=32, balanced=True)
            targets = run.train.targets[draw(np.random.default_rng(0))]
        """
        targets = self.hard_targets if self.numeric else self.targets
        least = 0.5 if self.multilabel else targets.max(axis=1, keepdims=True)
        belongs = (targets >= least) & (targets > 0)
        by_class = [np.flatnonzero(column) for column in belongs.T if column.any()]
        count = size or len(by_class)
        if not belongs.any(axis=1).all():
            by_class.append(np.flatnonzero(~belongs.any(axis=1)))

        def draw(random: np.random.Generator) -> np.ndarray:
            if self.numeric or not balanced:
                return random.choice(len(self), count, replace=count > len(self))
            classes = np.resize(random.permutation(len(by_class)), count)
            return np.array([by_class[c][random.integers(len(by_class[c]))] for c in classes])

        return draw

    def span(self, row: int) -> tuple[float, float] | None:
        """The clip's start and end in its file, in seconds, or None if it is the whole file."""
        if np.isnan(self.starts[row]):
            return None
        return float(self.starts[row]), float(self.ends[row])

    def clip_id(self, row: int) -> str:
        """A key for the cache. It is equal for clips with equal samples."""
        return "-".join([self.audio_ids[row], *map("{:.4f}".format, self.span(row) or ())])

    def wave(self, row: int) -> Wave:
        """One clip's mono audio at `rate`. Its `normalised()` gives (samples,) as float32."""
        whole = cached_wave(Path(self.paths[row]), self.audio_ids[row], self.rate, self.level)
        if (span := self.span(row)) is None:
            return whole
        start, end = (round(seconds * self.rate) for seconds in span)
        return Wave.of(centred(whole.normalised(start, end), self.level), self.rate, self.level)

    def waves(self) -> Iterator[Wave]:
        """Each clip's `wave`, in order."""
        return (self.wave(row) for row in range(len(self)))

    def derived(self, kind: str, make: Callable[[Wave], np.ndarray], row: int) -> np.ndarray:
        """`make` of one clip, computed once for all folds and experiments that name this `kind`."""
        path = cache.entry_path(self.kind(kind), self.clip_id(row))
        if (entry := cache.load(path)) is None:
            cache.save(path, entry := cache.Entry(make(self.wave(row))))
        return entry.values

    def kind(self, name: str) -> str:
        """The cache's name for something made from these waves."""
        return f"{name}-{self.rate}-{self.level}-{DECODER}"
