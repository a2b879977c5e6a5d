"""Audio files, their bytes, pipes and arrays to blocks of float32 samples. Files go through FFmpeg.

Samples keep the file's own clock: audio that was lost to damage becomes silence of the same length.
"""

import io
import math
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from earmark.errors import EarmarkError, format_list

BLOCK_SAMPLES = 2**20
MAX_CLIP_HOURS = 4
MOST_CHANNELS = 8  # of an array
STREAMED = 0x7FFF0000  # a stated size this large stands for an unknown one
WITHOUT_TIMESTAMPS = ("mp3", "aac", "ac3", "eac3")  # these formats are bare runs of frames
JITTER_SECONDS = 0.05  # the timestamps of an undamaged file can be this far off
LARGEST_MP3_FRAME = 2048  # in bytes. The decoder skips the zeros in a larger packet unannounced
LARGE_BYTES = 2**21
TAG_MARKS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")

warnings.filterwarnings("ignore", category=av.UnusedOptionWarning)  # `_open`'s are for WAV alone


class UnreadableAudioError(EarmarkError):
    """The file holds no audio that FFmpeg can decode."""


class ClipTooLongError(EarmarkError):
    """The recording is past the limit for one clip."""

    def __str__(self) -> str:
        return f"{self.args[0]} is longer than the limit of {MAX_CLIP_HOURS} hours. Cut it up."


class Block(NamedTuple):
    """A part of a recording, as (time, channels). All blocks of one file have one rate."""

    samples: np.ndarray
    rate: int
    codec: str


class Pipe:
    """A file that arrives as it is made. Reading gives what is there, and doesn't wait for more."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.read, header = file.read1, file.peek()
        size = int.from_bytes(header.partition(b"data")[2][:4], "little")
        self.is_endless = not 0 < size < STREAMED  # for a WAV


File = Path | bytes | Pipe


def _size(file: Path | bytes) -> int:
    return len(file) if isinstance(file, bytes) else file.stat().st_size


def _unstated_bytes(source: Path | bytes) -> int:
    """How far a WAV's samples go past their stated end, as when a recorder lost power.

    It is negative for a file that was cut short.
    """
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        is_wav = file.read(12)[::8] == b"RW"
        while is_wav and len(head := file.read(8)) == 8:
            name, size = struct.unpack("<4sI", head)
            left = _size(source) - file.seek(size, 1)
            if name == b"data":
                after = file.read(9).removeprefix(b"\0")
                is_chunk = after[:4].rstrip().replace(b"_", b"").isalnum()
                is_chunk &= int.from_bytes(after[4:8], "little") <= left
                is_tag = is_chunk or after.startswith(TAG_MARKS) or 0 <= left < 9
                return 0 if is_tag or size >= STREAMED else left
            file.seek(size % 2, 1)
    return 0


def _open(file: File, *, to_the_end: bool = False) -> av.container.InputContainer:
    # FFmpeg searches a WAV's first packets for other formats, which can take far longer than
    # decoding it. So only one is searched, and only a large file gets large, quick packets.
    is_large = not isinstance(file, Pipe) and _size(file) > LARGE_BYTES
    options = {"max_size": str(2**17 if is_large else 2**12), "ignore_length": str(int(to_the_end))}
    if not isinstance(file, Path) or file.suffix.lower() == ".wav":
        options["max_probe_packets"] = "1"
    if isinstance(file, Path):
        return av.open(f"file:{file.absolute()}", container_options=options)
    options["protocol_whitelist"] = "none"  # or a playlist could name files and addresses to read
    if isinstance(file, bytes):
        return av.open(io.BytesIO(file), "r", container_options=options)
    options |= {"max_size": "1024", "probesize": "32", "ignore_length": str(int(file.is_endless))}
    return av.open(file, "r", container_options=options)


def stated_seconds(path: Path) -> float:
    """The length that the header claims: quick, and sometimes wrong."""
    try:
        with _open(path) as container:
            return (container.duration or 0) / av.time_base
    except (av.FFmpegError, OSError):
        return 0.0


def blocks(path: File, *, bounded: bool = False, damage: set[str] | None = None) -> Iterator[Block]:
    """Decode a file, block by block. `bounded` refuses one that is too long to be a clip.

    If a damaged file still gives sound, each problem is added to `damage` as a phrase.
    """
    limit, seconds = MAX_CLIP_HOURS * 3600 if bounded else math.inf, 0.0
    damage = set() if damage is None else damage
    try:
        if unstated := 0 if isinstance(path, Pipe) else _unstated_bytes(path):
            damage.add(f"it is {'longer' if unstated > 0 else 'shorter'} than its header states")
        with _open(path, to_the_end=unstated > 0) as container:
            if not container.streams.audio:
                raise UnreadableAudioError("it has no audio stream")
            if container.format.name != "mp3" and (container.duration or 0) / av.time_base > limit:
                raise ClipTooLongError(path)
            codec, rate = container.streams.audio[0].codec_context.codec.canonical_name, 0
            frames = _frames(container, path, damage)
            for frame in frames if isinstance(path, Pipe) else _joined(frames):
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


def _packets(
    container: av.container.InputContainer, damage: set[str]
) -> Iterator[tuple[av.Packet, list[av.AudioFrame] | None]]:
    """Each packet with its frames, or with None if it is damaged."""
    largest = LARGEST_MP3_FRAME if container.format.name == "mp3" else math.inf
    # A demuxer gives up after searching some kilobytes for a packet, and goes on if asked again.
    for _ in range(max(container.size or 0, 0) // 2**12 + 1):
        try:
            for packet in container.demux(container.streams.audio[0]):
                try:
                    yield packet, packet.decode() if packet.size <= largest else None
                except av.FFmpegError:
                    yield packet, None
            return
        except av.FFmpegError:
            damage.add("part of it can't be read")


def _frames(
    container: av.container.InputContainer, path: File, damage: set[str]
) -> Iterator[av.AudioFrame]:
    """The decoded frames, with silence for each gap. The gaps' times are added to `damage`."""
    kind, gaps, skipped = container.format.name, [], None
    is_timed, stated = kind not in WITHOUT_TIMESTAMPS, (container.duration or 0) / av.time_base
    # FLAC numbers its samples from 0. In other formats, the clock can start anywhere.
    expected, jitter = (0.0, 0.0) if kind == "flac" else (None, JITTER_SECONDS)
    rate, seconds, lost = 0, 0.0, 0.0

    def silence() -> Iterator[av.AudioFrame]:
        count = round(lost * rate)
        for start in range(0, count, BLOCK_SAMPLES):
            zeros = np.zeros((1, min(count - start, BLOCK_SAMPLES)), np.float32)
            frame = av.AudioFrame.from_ndarray(zeros, "fltp", "mono")
            frame.sample_rate = rate
            yield frame
        if count:
            gaps.append(f"{seconds:.2f} to {seconds + lost:.2f} s")

    for number, (packet, frames) in enumerate(_packets(container, damage)):
        if frames is None:
            damage.add("part of it doesn't decode")
            if skipped is None:
                skipped = {} if is_timed or isinstance(path, Pipe) else _skipped_seconds(path)
            if rate or is_timed:
                lost += _duration(packet) + skipped.get(number, 0)
        for frame in frames or []:
            rate, time = frame.sample_rate, frame.time if is_timed else None
            if time is not None and expected is not None:
                is_gap = jitter + 0.5 / rate < time - expected < (stated or MAX_CLIP_HOURS * 3600)
                lost = time - expected if is_gap else lost
            if (time := expected if time is None else time) is not None:
                expected = time + frame.samples / rate
            if lost:
                yield from silence()
            seconds, lost = seconds + lost + frame.samples / rate, 0.0
            yield frame
    yield from silence()
    if gaps:
        damage.add(f"its audio is missing from {format_list(gaps, 10)}")
    if gaps and not is_timed:
        damage.add("its format has no timestamps, so later times are estimates")
    is_comparable = _states_length(container) or (is_timed and bool(damage))
    if is_comparable and stated - (seconds + lost) > 2 * JITTER_SECONDS:
        damage.add(f"it ends at {seconds + lost:.2f} s, but its header states {stated:.2f} s")


def _duration(packet: av.Packet) -> float:
    return float((packet.duration or 0) * (packet.time_base or 0))


def _states_length(container: av.container.InputContainer) -> bool:
    """Whether the header counts the samples. An MP3's does if it gives the encoder's delay."""
    kind = container.format.name
    return kind == "flac" or (kind == "mp3" and bool(container.streams.audio[0].start_time))


def _skipped_seconds(path: Path | bytes) -> dict[int, float]:
    """For a file without timestamps: the audio that each damaged packet hides, beyond one frame.

    The total is what the header's length leaves over. If there is no such header, or the file's
    end is missing too, it is estimated from the unusable bytes and the mean bit rate.
    """
    bad: dict[int, int] = {}
    good_bytes, good_count, start, end, last = 0, 0, 0, _size(path), None
    with _open(path) as container:
        for number, (packet, frames) in enumerate(_packets(container, set())):
            if frames is None and bytes(packet).startswith(TAG_MARKS):
                end = packet.pos or end  # what follows is a tag, or another file
                break
            if frames is None and last is not None:
                bad[number] = packet.size
            elif frames is not None and packet.size:
                start = start if good_count else packet.pos or 0
                good_bytes, good_count, last = good_bytes + packet.size, good_count + 1, packet
        if last is None:
            return {}
        missing = (end - start - good_bytes) * good_count / good_bytes
        if _states_length(container) and av.CodecContext.create("mp3", "r").parse(bytes(last)):
            stated = ((container.start_time or 0) + (container.duration or 0)) / av.time_base
            counted = math.ceil(stated / _duration(last)) - good_count
            if counted > missing / 2 and end == _size(path):
                missing = counted
    seconds = max(round(missing) - len(bad), 0) * _duration(last)
    bad_bytes = sum(bad.values()) or 1
    return {number: seconds * size / bad_bytes for number, size in bad.items()}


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
    if frame.format.name == "s16" and frame.sample_rate == rate:  # the commonest, and quicker so
        return frame.to_ndarray().reshape(-1, channels) * np.float32(2**-15)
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
    if samples.ndim != 2 or min(samples.shape) > MOST_CHANNELS:
        raise EarmarkError(
            f"An array is one clip, of up to {MOST_CHANNELS} channels; this has the shape "
            f"{array.shape}. Pass several clips as a list."
        )
    if samples.shape[1] > MOST_CHANNELS:
        samples = samples.T
    middle, scale = 0.0, 1.0
    if samples.dtype.kind in "iu":
        limits = np.iinfo(samples.dtype)
        middle, scale = (limits.min + limits.max + 1) / 2, (limits.max - limits.min + 1) / 2
    for start in range(0, len(samples) if samples.size else 0, BLOCK_SAMPLES):
        part = samples[start : start + BLOCK_SAMPLES].astype(np.float32)
        yield Block((part - middle) / scale, sample_rate, "array")


def mp3(samples: np.ndarray, rate: int, *, small: bool = False) -> bytes:
    """Mono samples as an MP3 file. A `small` one is quick to make, and takes 5 kB a second."""
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate = rate
    settings: dict[str, Any] = {"rate": rate, "bit_rate": 96_000}
    if small:
        settings = {"rate": 32000, "bit_rate": 40_000, "options": {"compression_level": "7"}}
    with av.open(file := io.BytesIO(), "w", "mp3") as container:
        stream = container.add_stream("libmp3lame", layout="mono", **settings)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
