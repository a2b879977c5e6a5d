"""From what users hand over, which is files, folders and arrays, to batches of clips."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
Recording = str | PathLike[str] | np.ndarray
Audio = Recording | Sequence[Recording]
Warn = Callable[[str], None]
Key = TypeVar("Key")
Result = TypeVar("Result")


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
                warn(f"Passed over in {path}, as not named like audio: {format_list(odd, 10)}")
            if not (names := list(filter(listing.is_audio, files))) and not may_be_empty:
                raise EarmarkError(f"There are no audio files under {path}.")
            found += [(name, path / name) for name in names]
        elif path.exists():
            found.append((path.name, path))
        else:
            raise EarmarkError(f"There is no file or folder {path}.")
    if len(dict(found)) < len(found):  # namesakes go by their whole paths
        found = [(str(clip) if isinstance(clip, Path) else name, clip) for name, clip in found]
    return dict(found)


def mono_blocks(
    recording: Path | np.ndarray,
    sample_rate: int | None,
    level: str,
    *,
    bounded: bool,
    damage: set[str],
) -> Iterator[decode.Block]:
    if isinstance(recording, Path):
        return waves.downmixed(decode.blocks(recording, bounded=bounded, damage=damage), level)
    return waves.downmixed(decode.array_blocks(recording, sample_rate), level)


def damage_note(name: str, damage: set[str]) -> str:
    return f"{name} is damaged: {', and '.join(sorted(damage))}. All that decodes is scored."


def decoded(
    ensemble: Ensemble, clips: Mapping[str, Path | np.ndarray], sample_rate: int | None, warn: Warn
) -> Iterator[tuple[str, Clip]]:
    """The clips that have sound. Each of the others, and each damaged one, gets a warning."""

    def one(name: str) -> tuple[str, Clip | None, str]:
        damage: set[str] = set()
        mono = mono_blocks(clips[name], sample_rate, ensemble.level, bounded=True, damage=damage)
        try:
            if samples := waves.whole_clip(mono, ensemble.rates, ensemble.level):
                clip = Clip.of(samples, ensemble.level)
                return name, clip, damage_note(name, damage) * bool(damage)
            problem = "empty"
        except decode.UnreadableAudioError as error:
            problem = f"unreadable ({error})"
        except decode.ClipTooLongError:
            problem = f"over {decode.MAX_CLIP_HOURS} hours long, which takes --timeline or --events"
        return name, None, f"{name} is {problem}, so it has no scores."

    for name, clip, note in in_threads(one, clips, min(ensemble.threads, 4)):
        if note:
            warn(note)
        if clip:
            yield name, clip


def side_by_side(
    ensemble: Ensemble, work: Callable[[Ensemble, Key], Result], recordings: Sequence[Key]
) -> Iterator[Result]:
    """`work` on each recording, in order. The cores are shared out among several at once."""
    at_once, share = max(min(ensemble.threads, len(recordings)), 1), copy.copy(ensemble)
    share.threads = -(-ensemble.threads // at_once)
    return in_threads(lambda recording: work(share, recording), recordings, at_once)


def batched(clips: Iterable[tuple[Key, Clip]]) -> Iterator[tuple[list[Key], list[Clip]]]:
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
    ensemble: Ensemble,
    audio: Audio,
    sample_rate: int | None = None,
    *,
    closed_set: bool = False,
    warn: Warn = print,
    progress: bool = False,
) -> dict[str, np.ndarray]:
    """Each clip's probabilities, by name. They are NaN for a clip that can't be scored."""
    clips = named(audio, warn)
    rows = {name: np.full(len(ensemble.classes), np.nan) for name in clips}
    heard = decoded(ensemble, clips, sample_rate, warn)
    for names, batch in batched(counted(heard, len(clips)) if progress else heard):
        rows |= zip(names, ensemble.scores(batch, closed_set=closed_set), strict=True)
    return rows
