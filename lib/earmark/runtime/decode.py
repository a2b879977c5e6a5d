"""Audio files to mono float32 samples, through FFmpeg."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from earmark.errors import EarmarkError

BLOCK_SAMPLES = 2**20
MAX_CLIP_HOURS = 4


class ClipTooLongError(EarmarkError):
    """The recording is past the limit for one clip."""

    def __str__(self) -> str:
        return f"{self.args[0]} is longer than the limit of {MAX_CLIP_HOURS} hours. Cut it up."


class UnreadableAudioError(EarmarkError):
    """The file holds no audio that FFmpeg can decode."""


class Block(NamedTuple):
    """A stretch of a recording, with facts about the file that it came from."""

    samples: np.ndarray
    rate: int
    channels: int
    codec: str


def _open(path: Path) -> av.container.InputContainer:
    return av.open(f"file:{path.absolute()}")


def stated_seconds(path: Path) -> float:
    """The length that the header claims: quick, and sometimes wrong."""
    try:
        with _open(path) as container:
            return (container.duration or 0) / av.time_base
    except av.FFmpegError:
        return 0.0


def blocks(path: Path, *, bounded: bool = False) -> Iterator[Block]:
    """Decode a file piece by piece. `bounded` refuses one that is too long to be a clip."""
    limit = MAX_CLIP_HOURS * 3600 if bounded else math.inf
    try:
        with _open(path) as container:
            if not container.streams.audio:
                raise UnreadableAudioError("it has no audio stream")
            stream = container.streams.audio[0]
            if container.format.name != "mp3" and (container.duration or 0) / av.time_base > limit:
                raise ClipTooLongError(path)
            queue = av.AudioFifo()
            for frame in container.decode(stream):
                frame.pts = None
                queue.write(frame)
                if queue.samples >= BLOCK_SAMPLES:
                    if queue.samples_written > limit * frame.sample_rate:
                        raise ClipTooLongError(path)
                    yield _drain(queue, stream.codec_context.codec.canonical_name)
            if queue.samples:
                yield _drain(queue, stream.codec_context.codec.canonical_name)
    except (av.FFmpegError, ValueError) as error:
        raise UnreadableAudioError(getattr(error, "strerror", None) or str(error)) from error


def _drain(queue: av.AudioFifo, codec: str) -> Block:
    frame = queue.read()
    assert frame is not None
    channels = frame.layout.nb_channels
    form = "fltp" if channels == 1 else "flt"  # alike for one channel, and most codecs give fltp
    floats = av.AudioResampler(format=form).resample(frame)[0].to_ndarray()
    return Block(mono(floats.reshape(-1, channels)), frame.sample_rate, channels, codec)


def mono(samples: np.ndarray) -> np.ndarray:
    """(time, channels) to (time,), with silence in place of anything that is not a number."""
    count = samples.shape[1]
    mixed = samples[:, 0] if count == 1 else samples @ np.full(count, 1 / count, np.float32)
    return mixed if np.isfinite(mixed).all() else np.nan_to_num(mixed, posinf=0, neginf=0)
