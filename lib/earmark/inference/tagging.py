"""Reading what users give (files, folders, bytes and arrays), and scoring it as whole clips."""

import copy
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference import decode, listing, metadata, waves
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.progress import counted
from earmark.inference.windows import in_threads

SECONDS_AT_ONCE = 240
MAX_BYTES = 100_000_000  # of a file's content that is given in place of its path
Source = str | PathLike[str] | np.ndarray | bytes | bytearray | memoryview | BinaryIO
Audio = Source | Sequence[Source]
Scores = dict[str, np.ndarray]
Key = TypeVar("Key")
Result = TypeVar("Result")


class Threaded(Protocol):
    threads: int


Model = TypeVar("Model", bound=Threaded)


class AudioWarning(UserWarning):
    """A recording or a row was skipped, or is damaged. The command prints these as plain text."""


def warn(text: str) -> None:
    warnings.warn(text, AudioWarning, stacklevel=2)


@dataclass
class Recording:
    """A file, an array or live audio. Reading it fills in `sample_rate`, `seconds` and `damage`."""

    source: decode.File | np.ndarray | Iterator[decode.Block]
    sample_rate: int | None = None
    name: str = ""
    seconds: float = 0.0
    damage: set[str] = field(default_factory=set)
    row: metadata.Row | None = None  # its metadata, if the model reads any

    def parts(
        self, rates: Sequence[int], level: str, *, bounded: bool = False
    ) -> Iterator[dict[int, np.ndarray]]:
        """Block after block, as one channel at each of the `rates`."""
        return waves.resampled(waves.downmixed(self._blocks(bounded), level), rates, level)

    def steady_parts(self, rates: Sequence[int], level: str) -> Iterator[dict[int, np.ndarray]]:
        """As `parts`, with the same samples however the audio arrives. Some offset may remain."""
        if level == "peak":
            return self.parts(rates, level)
        return waves.resampled(waves.steadily_downmixed(self._blocks(False)), rates, "peak")

    @property
    def is_live(self) -> bool:
        return isinstance(self.source, decode.Pipe | Iterator)

    def _blocks(self, bounded: bool) -> Iterator[decode.Block]:
        if isinstance(self.source, np.ndarray):
            blocks = decode.array_blocks(self.source, self.sample_rate)
        elif isinstance(self.source, Iterator):
            blocks = self.source
        else:
            blocks = decode.blocks(self.source, bounded=bounded, damage=self.damage)
        count = 0
        for block in blocks:
            count += len(block.samples)
            self.sample_rate, self.seconds = block.rate, count / block.rate
            yield block
        if not count and not self.is_live:
            raise decode.UnreadableAudioError("it is empty")

    @property
    def path(self) -> Path:
        assert isinstance(self.source, Path)
        return self.source

    def facts(self) -> list[Any]:
        """What decoding found out, in a form for JSON."""
        return [self.seconds, self.sample_rate, sorted(self.damage)]

    def restore(self, facts: list[Any]) -> None:
        """Take stored `facts` in place of decoding, and report any damage again."""
        self.seconds, self.sample_rate, damage = facts
        self.damage = set(damage)
        self.report_damage()

    def report_damage(self) -> None:
        if self.damage:
            warn(f"{self.name} is damaged: {'; '.join(sorted(self.damage))}. The rest is scored.")


def listed(
    audio: Audio,
    sample_rate: int | None = None,
    *,
    may_be_empty: bool = False,
    max_bytes: int = MAX_BYTES,
) -> list[Recording]:
    """The recordings, each named by its file, its path within a folder, or its place in a list."""
    found: list[tuple[str, Path | bytes | np.ndarray]] = []
    is_one = isinstance(audio, str | PathLike | np.ndarray | bytes | bytearray | memoryview)
    given: Iterable[Any] = [audio] if is_one or hasattr(audio, "read") else audio  # type: ignore[assignment]
    for index, clip in enumerate(given):
        if isinstance(clip, np.ndarray):
            found.append((str(index), clip))
        elif not isinstance(clip, str | PathLike):
            found.append((str(index), _content(clip, max_bytes)))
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


def with_metadata(ensemble: Ensemble, recordings: list[Recording], table: Any) -> list[Recording]:
    """The recordings, each with its row of the table. A model of audio alone ignores the table."""
    if recordings and (columns := ensemble.card.metadata):
        paths = [r.source.as_posix() if isinstance(r.source, Path) else r.name for r in recordings]
        for own, row in zip(recordings, metadata.rows_for(paths, columns, table), strict=True):
            own.row = row
        learnt = [column for network in ensemble.networks for column in network.metadata]
        for line in metadata.unknown_values(learnt, [own.row or {} for own in recordings]):
            warn(line)
    return recordings


def _content(file: Any, max_bytes: int) -> bytes:
    """An audio file's bytes. An open file is read from where it stands, and not past the limit."""
    if hasattr(file, "read") and not isinstance(file, io.TextIOBase):
        source, file = file, bytearray()
        while len(file) <= max_bytes and (more := source.read(min(max_bytes + 1, 2**20))):
            file += more
    if not isinstance(file, bytes | bytearray | memoryview):
        raise EarmarkError(
            "Audio is a path, a NumPy array, bytes or a file opened with 'rb', "
            f"not {type(file).__name__}."
        )
    if memoryview(file).nbytes > max_bytes:
        raise EarmarkError(
            f"The audio is over the limit of {max_bytes:,} bytes. "
            "Pass its path, or load the model with a larger max_bytes."
        )
    return bytes(file)


def on_threads(model: Model, threads: int) -> Model:
    """The same loaded graphs, for work that gets only so many threads."""
    share = copy.copy(model)
    share.threads = threads
    return share


def each(
    ensemble: Model,
    work: Callable[[Model, Recording], Result],
    recordings: Sequence[Recording],
    most_at_once: int = 1024,
) -> Iterator[tuple[Recording, Result]]:
    """Each readable recording, in order, with the result of `work` on it.

    Several recordings share the cores. Unreadable and damaged ones get a warning.
    """
    at_once = max(min(ensemble.threads, len(recordings), most_at_once), 1)
    share = on_threads(ensemble, -(-ensemble.threads // at_once))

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
        return Clip.of(waves.joined(parts), ensemble.level, recording.row)

    return ((recording.name, clip) for recording, clip in each(ensemble, whole, recordings, 4))


def batched(
    clips: Iterable[tuple[Key, Clip]], at_once: float = SECONDS_AT_ONCE
) -> Iterator[tuple[list[Key], list[Clip]]]:
    """Keys and their clips, in batches of about `at_once` seconds."""
    keys, batch, seconds = [], [], 0.0
    for key, clip in clips:
        keys.append(key)
        batch.append(clip)
        seconds += max(1, *(len(wave) / rate for rate, wave in clip.waves.items()))
        if seconds >= at_once:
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
