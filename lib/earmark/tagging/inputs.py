"""What users hand to a tagger: files, folders and arrays."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from earmark.data.ingest.folder import Folder
from earmark.errors import EarmarkError
from earmark.runtime.decode import BLOCK_SAMPLES, Block, blocks, mono

Clip = str | PathLike[str] | np.ndarray
Audio = Clip | Sequence[Clip]
Source = Path | np.ndarray


def named(audio: Audio) -> dict[str, Source]:
    """Each clip under its name: a file's own, its path within a folder, or an array's position."""
    found: list[tuple[str, Source]] = []
    for index, clip in enumerate(
        [audio] if isinstance(audio, str | PathLike | np.ndarray) else audio
    ):
        if isinstance(clip, np.ndarray):
            found.append((str(index), clip))
        elif (path := Path(clip).expanduser()).is_dir():
            if not (names := Folder(path).audio):
                raise EarmarkError(f"There are no audio files under {path}.")
            found += [(name, path / name) for name in names]
        elif path.exists():
            found.append((path.name, path))
        else:
            raise EarmarkError(f"There is no file or folder {path}.")
    if len(dict(found)) < len(found):  # namesakes go by their whole paths
        found = [(str(clip) if isinstance(clip, Path) else name, clip) for name, clip in found]
    return dict(found)


def stream(source: Source, sample_rate: int | None, *, bounded: bool) -> Iterator[Block]:
    if isinstance(source, Path):
        yield from blocks(source, bounded=bounded)
        return
    if not sample_rate or sample_rate < 1000:
        raise EarmarkError(
            f"An array needs its sample_rate in Hz, such as 44100, not {sample_rate}."
        )
    samples = source[:, None] if source.ndim == 1 else source
    if samples.ndim != 2 or (source.ndim == 2 and min(samples.shape) > 8):
        raise EarmarkError(
            f"An array is one clip, of up to 8 channels; this has the shape {source.shape}. "
            "Pass several clips as a list."
        )
    if source.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    middle, scale = 0.0, 1.0
    if samples.dtype.kind in "iu":
        limits = np.iinfo(samples.dtype)
        middle, scale = (limits.min + limits.max + 1) / 2, (limits.max - limits.min + 1) / 2
    for start in range(0, len(samples), BLOCK_SAMPLES):
        part = (samples[start : start + BLOCK_SAMPLES].astype(np.float32) - middle) / scale
        yield Block(mono(part), sample_rate, samples.shape[1], "array")
