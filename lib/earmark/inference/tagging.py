"""Reading what users give (files, folders and arrays), and scoring it as whole clips."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TypeVar

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference import decode, listing, waves
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.progress import counted
from earmark.inference.windows import in_threads

SECONDS_AT_ONCE = 240
Source = str | PathLike[str] | np.ndarray
Audio = Source | Sequence[Source]
Scores = dict[str, np.ndarray]
Key = TypeVar("Key")
Result = TypeVar("Result")


class AudioWarning(UserWarning):
    """A recording or a row was skipped, or is damaged. The command prints these as plain text."""


def warn(text: str) -> None:
    warnings.warn(text, AudioWarning, stacklevel=2)


@dataclass
class Recording:
    """A file or an array. Reading it fills in its `sample_rate`, `seconds` and `damage`."""

    source: Path | np.ndarray
    sample_rate: int | None = None
    name: str = ""
    seconds: float = 0.0
    damage: set[str] = field(default_factory=set)

    def parts(
        self, rates: Sequence[int], level: str, *, bounded: bool = False
    ) -> Iterator[dict[int, np.ndarray]]:
        """Block after block, as one channel at each of the `rates`."""
        return waves.resampled(waves.downmixed(self._blocks(bounded), level), rates, level)

    def _blocks(self, bounded: bool) -> Iterator[decode.Block]:
        if isinstance(self.source, Path):
            blocks = decode.blocks(self.source, bounded=bounded, damage=self.damage)
        else:
            blocks = decode.array_blocks(self.source, self.sample_rate)
        for block in blocks:
            self.sample_rate = block.rate
            self.seconds += len(block.samples) / block.rate
            yield block
        if not self.seconds:
            raise decode.UnreadableAudioError("it is empty")

    @property
    def path(self) -> Path:
        assert isinstance(self.source, Path)
        return self.source

    def report_damage(self) -> None:
        if self.damage:
            warn(f"{self.name} is damaged: {'; '.join(sorted(self.damage))}. The rest is scored.")


def listed(
    audio: Audio, sample_rate: int | None = None, *, may_be_empty: bool = False
) -> list[Recording]:
    """The recordings, each named by its file, its path within a folder, or its place in a list."""
    found: list[tuple[str, Path | np.ndarray]] = []
    given = [audio] if isinstance(audio, str | PathLike | np.ndarray) else audio
    for index, clip in enumerate(given):
        if isinstance(clip, np.ndarray):
            found.append((str(index), clip))
        elif (path := Path(clip).expanduser()).is_dir():
            files = sorted(listing.walk(path))
            if odd := [n for n in files if not (listing.is_audio(n) or listing.is_litter(n))]:
                warn(f"Skipped files in {path} without an audio extension: {format_list(odd, 10)}")
            if not (names := list(filter(listing.is_audio, files))) and not may_be_empty:
                raise EarmarkError(f"There are no audio files under {path}.")
            found += [(name, path / name) for name in names]
        elif path.exists():
            found.append((path.name, path))
        else:
            raise EarmarkError(f"There is no file or folder {path}.")
    if len(dict(found)) < len(found):  # files of one name go by their whole paths
        found = [(str(clip) if isinstance(clip, Path) else name, clip) for name, clip in found]
    return [Recording(source, sample_rate, name) for name, source in dict(found).items()]


def each(
    ensemble: Ensemble,
    work: Callable[[Ensemble, Recording], Result],
    recordings: Sequence[Recording],
    most_at_once: int = 1024,
) -> Iterator[tuple[Recording, Result]]:
    """Each readable recording, in order, with the result of `work` on it.

    Several recordings share the cores. Unreadable and damaged ones get a warning.
    """
    at_once = max(min(ensemble.threads, len(recordings), most_at_once), 1)
    share = copy.copy(ensemble)
    share.threads = -(-ensemble.threads // at_once)

    def attempt(recording: Recording) -> Result | EarmarkError:
        try:
            return work(share, recording)
        except decode.UnreadableAudioError as error:
            return EarmarkError(f"unreadable ({error})")
        except decode.ClipTooLongError:
            return EarmarkError(f"over {decode.MAX_CLIP_HOURS} hours long (use --events)")

    results = counted(in_threads(attempt, recordings, at_once), len(recordings))
    for recording, result in zip(recordings, results, strict=True):
        if isinstance(result, EarmarkError):
            warn(f"{recording.name} is {result}, so it has no scores.")
        else:
            recording.report_damage()
            yield recording, result


def whole_clips(ensemble: Ensemble, recordings: Sequence[Recording]) -> Iterator[tuple[str, Clip]]:
    """Each readable recording's name, and all of it as one clip."""

    def whole(_: Ensemble, recording: Recording) -> Clip:
        parts = recording.parts(ensemble.rates, ensemble.level, bounded=True)
        return Clip.of(waves.joined(parts), ensemble.level)

    return ((recording.name, clip) for recording, clip in each(ensemble, whole, recordings, 4))


def batched(clips: Iterable[tuple[Key, Clip]]) -> Iterator[tuple[list[Key], list[Clip]]]:
    """Keys and their clips, in batches of about `SECONDS_AT_ONCE`."""
    keys, batch, seconds = [], [], 0.0
    for key, clip in clips:
        keys.append(key)
        batch.append(clip)
        seconds += max(1, *(len(wave) / rate for rate, wave in clip.waves.items()))
        if seconds >= SECONDS_AT_ONCE:
            yield keys, batch
            keys, batch, seconds = [], [], 0.0
    if keys:
        yield keys, batch


def tag(ensemble: Ensemble, clips: Iterable[tuple[str, Clip]], closed_set: bool) -> Scores:
    """Each clip's probabilities, under its name."""
    rows: Scores = {}
    for names, batch in batched(clips):
        rows |= zip(names, ensemble.scores(batch, closed_set=closed_set), strict=True)
    return rows
