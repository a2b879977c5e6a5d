"""A detector's logits for every frame of some recordings, on disk and read a piece at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference.frames import interpolated
from earmark.system.files import atomic_write, read_json, write_json

FRAMES_AT_ONCE = 2**13


@dataclass(frozen=True)
class Track:
    """One recording's (frames, classes) logits, with a frame every `step` seconds."""

    logits: np.ndarray
    step: float


def write(
    folder: Path, part: str, step: float, recordings: Iterable[tuple[str, Iterable[np.ndarray]]]
) -> None:
    """`part` is "oof" or "test". Each recording comes as its name and its runs of frames."""
    frames: dict[str, int] = {}
    with atomic_write(folder / f"{part}-frames.f16") as scratch, scratch.open("wb") as file:
        for name, runs in recordings:
            for run in runs:
                file.write(run.astype("<f2").tobytes())
                frames[name] = frames.get(name, 0) + len(run)
    write_json(folder / f"{part}-frames.json", {"step": step, "frames": list(frames.items())})


def read(folder: Path, part: str) -> dict[str, Track]:
    if not (index := read_json(folder / f"{part}-frames.json")):
        raise EarmarkError(f"{folder} has no scores over time. Train that fold again.")
    if not (frames := dict(index["frames"])):
        return {}
    ends = np.cumsum(list(frames.values()))
    values = np.memmap(folder / f"{part}-frames.f16", "<f2", "r").reshape(ends[-1], -1)
    parts = np.split(np.asarray(values), ends[:-1])
    return {name: Track(own, index["step"]) for name, own in zip(frames, parts, strict=True)}


def read_all(folders: Iterable[Path], part: str) -> dict[str, list[Track]]:
    """A recording has one track in "oof", and in "test" one from each folder."""
    tracks: dict[str, list[Track]] = {}
    for folder in folders:
        for name, track in read(folder, part).items():
            tracks.setdefault(name, []).append(track)
    return tracks


def blended(tracks: Sequence[tuple[Track, float]], step: float) -> Iterator[np.ndarray]:
    """Runs of probabilities every `step` seconds, from tracks' logits in these shares."""
    from scipy.special import expit  # several times faster than NumPy, and slow to import

    finest = min((track for track, _ in tracks), key=lambda track: track.step)
    frames = max(round(len(finest.logits) * finest.step / step), 1)
    for first in range(0, frames, FRAMES_AT_ONCE):
        times = (np.arange(first, min(first + FRAMES_AT_ONCE, frames)) + 0.5) * step
        total = np.zeros((len(times), tracks[0][0].logits.shape[1]), np.float32)
        for track, share in tracks:
            if track.step == step and len(track.logits) == frames:
                total += np.float32(share) * track.logits[first : first + len(times)]
            else:
                total += share * interpolated(track.logits, times / track.step - 0.5)
        yield expit(total)
