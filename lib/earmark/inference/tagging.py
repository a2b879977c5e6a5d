"""Reading what users give (files, folders and arrays), and scoring it as whole clips."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
Warn = Callable[[str], None]
Key = TypeVar("Key")
Result = TypeVar("Result")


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
    def warning(self) -> str:
        if not self.damage:
            return ""
        return f"{self.name} is damaged: {'; '.join(sorted(self.damage))}. The rest is scored."


def named(audio: Audio, warn: Warn, *, may_be_empty: bool = False) -> dict[str, Path | np.ndarray]:
    """Each clip under its name: a file's own, its path within a folder, or an array's position."""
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
    return dict(found)


def each(
    ensemble: Ensemble,
    work: Callable[[Ensemble, Recording], Result],
    sources: Mapping[str, Path | np.ndarray],
    warn: Warn,
    sample_rate: int | None = None,
    *,
    progress: bool = False,
    most_at_once: int = 1024,
) -> Iterator[tuple[Recording, Result]]:
    """Each readable recording, in order, with the result of `work` on it.

    Several recordings share the cores. Unreadable and damaged ones get a warning.
    """
    at_once = max(min(ensemble.threads, len(sources), most_at_once), 1)
    share = copy.copy(ensemble)
    share.threads = -(-ensemble.threads // at_once)

    def attempt(name: str) -> tuple[Recording, Result | None, str]:
        recording = Recording(sources[name], sample_rate, name)
        try:
            return recording, work(share, recording), recording.warning
        except decode.UnreadableAudioError as error:
            problem = f"unreadable ({error})"
        except decode.ClipTooLongError:
            problem = f"over {decode.MAX_CLIP_HOURS} hours long, which needs --timeline or --events"
        return recording, None, f"{name} is {problem}, so it has no scores."

    attempts = in_threads(attempt, sources, at_once)
    for recording, result, warning in counted(attempts, len(sources)) if progress else attempts:
        if warning:
            warn(warning)
        if result is not None:
            yield recording, result


def clip_batches(
    ensemble: Ensemble,
    sources: Mapping[str, Path | np.ndarray],
    warn: Warn,
    sample_rate: int | None = None,
    *,
    progress: bool = False,
) -> Iterator[tuple[list[str], list[Clip]]]:
    """The readable recordings as whole clips, with their names, a few minutes at a time."""

    def whole(_: Ensemble, recording: Recording) -> Clip:
        parts = recording.parts(ensemble.rates, ensemble.level, bounded=True)
        return Clip.of(waves.joined(parts), ensemble.level)

    clips = each(ensemble, whole, sources, warn, sample_rate, progress=progress, most_at_once=4)
    return batched((recording.name, clip) for recording, clip in clips)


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


def tag(
    ensemble: Ensemble, batches: Iterable[tuple[list[Key], list[Clip]]], *, closed_set: bool
) -> dict[Key, np.ndarray]:
    """Each clip's probabilities, under its key."""
    rows: dict[Key, np.ndarray] = {}
    for keys, batch in batches:
        rows |= zip(keys, ensemble.scores(batch, closed_set=closed_set), strict=True)
    return rows
