"""Audio files and arrays to blocks of float32 samples. Files go through FFmpeg."""

import math
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from earmark.errors import EarmarkError

BLOCK_SAMPLES = 2**20
MAX_CLIP_HOURS = 4
STREAMED = 0x7FFF0000  # a stated size this large stands for an unknown one

warnings.filterwarnings("ignore", category=av.UnusedOptionWarning)  # `_open`'s are for WAV alone


class UnreadableAudioError(EarmarkError):
    """The file holds no audio that FFmpeg can decode."""


class ClipTooLongError(EarmarkError):
    """The recording is past the limit for one clip."""

    def __str__(self) -> str:
        return f"{self.args[0]} is longer than the limit of {MAX_CLIP_HOURS} hours. Cut it up."


class Block(NamedTuple):
    """A stretch of a recording, as (time, channels). All blocks of one file have one rate."""

    samples: np.ndarray
    rate: int
    codec: str


def _unstated_bytes(path: Path) -> int:
    """How far a WAV's samples go past their stated end, as when a recorder lost power.

    It is negative for a file that was cut short.
    """
    with path.open("rb") as file:
        is_wav = file.read(12)[::8] == b"RW"
        while is_wav and len(head := file.read(8)) == 8:
            name, size = struct.unpack("<4sI", head)
            left = path.stat().st_size - file.seek(size, 1)
            if name == b"data":
                after = file.read(9).removeprefix(b"\0")
                is_chunk = after[:4].rstrip().replace(b"_", b"").isalnum()
                is_chunk &= int.from_bytes(after[4:8], "little") <= left
                is_tag = is_chunk or after[:3] in (b"ID3", b"TAG") or 0 <= left < 9
                return 0 if is_tag or size >= STREAMED else left
            file.seek(size % 2, 1)
    return 0


def _open(path: Path, *, to_the_end: bool = False) -> av.container.InputContainer:
    wav = {"max_size": str(2**17), "ignore_length": str(int(to_the_end))}  # large packets are quick
    return av.open(f"file:{path.absolute()}", container_options=wav)


def stated_seconds(path: Path) -> float:
    """The length that the header claims: quick, and sometimes wrong."""
    try:
        with _open(path) as container:
            return (container.duration or 0) / av.time_base
    except av.FFmpegError:
        return 0.0


def blocks(path: Path, *, bounded: bool = False, damage: set[str] | None = None) -> Iterator[Block]:
    """All of a file that decodes. `bounded` refuses one that is too long to be a clip.

    What is wrong with a file that still gave sound is added to `damage`.
    """
    limit, seconds = MAX_CLIP_HOURS * 3600 if bounded else math.inf, 0.0
    damage = set() if damage is None else damage
    try:
        if unstated := _unstated_bytes(path):
            damage.add(f"it is {'longer' if unstated > 0 else 'shorter'} than its header states")
        with _open(path, to_the_end=unstated > 0) as container:
            if not container.streams.audio:
                raise UnreadableAudioError("it has no audio stream")
            if container.format.name != "mp3" and (container.duration or 0) / av.time_base > limit:
                raise ClipTooLongError(path)
            codec, rate = container.streams.audio[0].codec_context.codec.canonical_name, 0
            for frame in _joined(_frames(container, damage)):
                rate = rate or frame.sample_rate
                if frame.sample_rate != rate:
                    damage.add("its sampling rate changes")
                if (seconds := seconds + frame.samples / frame.sample_rate) > limit:
                    raise ClipTooLongError(path)
                yield Block(_floats(frame, rate), rate, codec)
    except (av.FFmpegError, OSError, ValueError) as error:
        raise UnreadableAudioError(getattr(error, "strerror", None) or str(error)) from error
    if damage and not seconds:
        raise UnreadableAudioError("none of it decodes")


def _frames(container: av.container.InputContainer, damage: set[str]) -> Iterator[av.AudioFrame]:
    """Packet by packet, as the ffmpeg command does. Silence keeps a bad packet's place in time."""
    stream, last = container.streams.audio[0], None
    try:
        for packet in container.demux(stream):
            try:
                for last in packet.decode():
                    yield last
            except av.FFmpegError:
                damage.add("part of it doesn't decode")
                seconds = (packet.duration or 0) * (packet.time_base or 0)
                if last and (lost := round(seconds * last.sample_rate)):
                    gap = av.AudioFrame.from_ndarray(np.zeros((1, lost), "f"), "fltp", "mono")
                    gap.sample_rate = last.sample_rate
                    yield gap
    except av.FFmpegError:
        damage.add("its end can't be read")


def _joined(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Runs of frames of one format, as one frame of about a block's length."""
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        try:
            queue.write(frame)
        except ValueError:  # the format changed
            yield from filter(None, [queue.read()])
            queue = av.AudioFifo()
            queue.write(frame)
        if queue.samples >= BLOCK_SAMPLES:
            yield from filter(None, [queue.read()])
    yield from filter(None, [queue.read()])


def _floats(frame: av.AudioFrame, rate: int) -> np.ndarray:
    channels = frame.layout.nb_channels
    form = "fltp" if channels == 1 else "flt"  # alike for one channel, and most codecs give fltp
    resampler = av.AudioResampler(format=form, rate=rate)
    parts = [part.to_ndarray() for part in (*resampler.resample(frame), *resampler.resample(None))]
    return (parts[0] if len(parts) == 1 else np.hstack(parts)).reshape(-1, channels)


def array_blocks(array: np.ndarray, sample_rate: int | None) -> Iterator[Block]:
    """An array of any number type, with or without channels, as blocks."""
    if not sample_rate or sample_rate < 1000:
        raise EarmarkError(
            f"An array needs its sample_rate in Hz, such as 44100, not {sample_rate}."
        )
    samples = array[:, None] if array.ndim == 1 else array
    if samples.ndim != 2 or (array.ndim == 2 and min(samples.shape) > 8):
        raise EarmarkError(
            f"An array is one clip, of up to 8 channels; this has the shape {array.shape}. "
            "Pass several clips as a list."
        )
    if array.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    middle, scale = 0.0, 1.0
    if samples.dtype.kind in "iu":
        limits = np.iinfo(samples.dtype)
        middle, scale = (limits.min + limits.max + 1) / 2, (limits.max - limits.min + 1) / 2
    for start in range(0, len(samples), BLOCK_SAMPLES):
        part = samples[start : start + BLOCK_SAMPLES].astype(np.float32)
        yield Block((part - middle) / scale, sample_rate, "array")
