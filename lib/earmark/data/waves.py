"""A clip at one sampling rate, held as 16-bit samples that are scaled to its own peak."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
import xxhash

from earmark.data import cache
from earmark.errors import EarmarkError
from earmark.runtime import decode
from earmark.runtime.decode import Block, blocks
from earmark.system.files import code_digest

FULL_SCALE = 32767
DECODER = code_digest(__file__, str(decode.__file__))


@dataclass(frozen=True)
class Wave:
    """Scaling to the peak keeps quiet clips precise, and lets resampling overshoot 1.0."""

    codes: np.ndarray
    peak: float

    @classmethod
    def of(cls, *pieces: np.ndarray) -> "Wave":
        """The wave made of these float32 pieces, end to end."""
        peak = max(float(max(piece.max(initial=0), -piece.min(initial=0))) for piece in pieces)
        factor = np.float32(FULL_SCALE / peak if peak > 1e-20 else 0)
        codes = [np.rint(piece * factor).astype(np.int16) for piece in pieces]
        return cls(np.concatenate(codes), peak)

    def __len__(self) -> int:
        return len(self.codes)

    def samples(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Float32 samples at their recorded level."""
        return self.codes[start:stop] * np.float32(self.peak / FULL_SCALE)

    def normalised(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Float32 samples, with the whole clip's peak at 1. Silence stays 0."""
        return self.codes[start:stop] * np.float32(1 / FULL_SCALE)


@dataclass(frozen=True)
class Heard:
    """What one pass over a recording found. Equal samples have an equal `audio_id`."""

    audio_id: str
    seconds: float
    rate: int
    channels: int
    codec: str
    silent: bool
    waves: dict[int, Wave]


def hear(source: Iterable[Block], rates: Sequence[int]) -> Heard | None:
    """Decode once and resample to every rate. None for a recording without samples."""
    samples, silent, last = 0, True, None
    fingerprint = xxhash.xxh3_128()
    pieces: dict[int, list[np.ndarray]] = {rate: [] for rate in rates}
    resamplers = {}
    for block in source:
        if last is None:
            fingerprint.update(str(block.rate).encode())
            resamplers = {
                r: soxr.ResampleStream(block.rate, r, 1) for r in rates if r != block.rate
            }
        last = block
        samples += len(block.samples)
        mono = np.ascontiguousarray(block.samples)
        silent = silent and not mono.any()
        fingerprint.update(mono.data)
        for rate in rates:
            pieces[rate].append(
                resamplers[rate].resample_chunk(mono) if rate in resamplers else mono
            )
    if last is None or not samples:
        return None
    for rate, resampler in resamplers.items():
        pieces[rate].append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    waves = {rate: Wave.of(*pieces.pop(rate)) for rate in rates}
    audio_id = fingerprint.hexdigest()[:24]
    return Heard(audio_id, samples / last.rate, last.rate, last.channels, last.codec, silent, waves)


def wave_kind(rate: int) -> str:
    return f"wave-{rate}-{DECODER}"


def keep(heard: Heard) -> None:
    for rate, wave in heard.waves.items():
        path = cache.entry_path(wave_kind(rate), heard.audio_id)
        cache.save(path, cache.Entry(wave.codes, wave.peak))


def cached_wave(path: Path, audio_id: str, rate: int) -> Wave:
    """The clip from the cache, decoded again from `path` if its entry is missing or damaged."""

    def again() -> cache.Entry:
        heard = hear(blocks(path), [rate]) if path.is_file() else None
        if heard is None or heard.audio_id != audio_id:
            raise EarmarkError(
                f"{path} has changed or moved since the experiment read it. "
                "Run the experiment again with --data pointing at the clips."
            )
        return cache.Entry(heard.waves[rate].codes, heard.waves[rate].peak)

    return Wave(*cache.fetch(wave_kind(rate), audio_id, again))
