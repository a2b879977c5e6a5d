"""Decoding a clip into the cache, and reading it back."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import xxhash

from earmark.data import cache
from earmark.errors import EarmarkError
from earmark.inference import decode, waves
from earmark.inference.waves import Wave
from earmark.system.files import cache_folder, code_digest

DECODER = code_digest(__file__, str(decode.__file__), str(waves.__file__))
SAMPLE_BYTES = 4  # float32
MOST_BYTES_HELD = 2**27  # of samples at one rate; a longer recording goes through a file


class ClipChangedError(EarmarkError):
    """A clip is not in the cache, and its file has changed or moved."""


def wave_kind(rate: int, level: str) -> str:
    return f"wave-{rate}-{level}-{DECODER}"


def decode_clip(
    path: Path, rates: Sequence[int], level: str, bounded: bool = True
) -> dict[str, Any]:
    """Cache the clip at every rate, and return facts about it, or none if it has no samples.

    Equal samples have an equal `audio_id`. `bounded` refuses what is too long to be a clip.
    """
    damage = set[str]()
    blocks = decode.blocks(path, bounded=bounded, damage=damage)
    if (first := next(blocks, None)) is None:
        return {}
    fingerprint, count, silent = xxhash.xxh3_128(str(first.rate).encode()), 0, True

    def counted() -> Iterator[decode.Block]:
        nonlocal count, silent
        for block in waves.downmixed(chain([first], blocks), level):
            count, silent = count + len(block.samples), silent and not block.samples.any()
            fingerprint.update(block.samples.data)
            yield block

    cache_folder().mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        spools = {
            rate: stack.enter_context(SpooledTemporaryFile(MOST_BYTES_HELD, dir=cache_folder()))  # type: ignore[call-overload]
            for rate in rates
        }
        for part in waves.resampled(counted(), rates, level):
            for rate, samples in part.items():
                spools[rate].write(samples.data)
        if not count:
            return {}
        audio_id = fingerprint.hexdigest()[:24]
        for rate, spool in spools.items():
            _save(spool, cache.entry_path(wave_kind(rate, level), audio_id), rate, level)
    problem = f"damaged: {', and '.join(sorted(damage))}" if damage else ""
    facts = {"rate": first.rate, "channels": first.samples.shape[1], "codec": first.codec}
    facts |= {"audio_id": audio_id, "seconds": round(count / first.rate, 4)}
    return facts | {"problem": "silent" if silent else problem}


def _save(spool: IO[bytes], place: Path, rate: int, level: str) -> None:
    """Move samples into the cache. A long recording is scaled to its peak, clicks included."""

    def parts(size: int = SAMPLE_BYTES * decode.BLOCK_SAMPLES) -> Iterator[np.ndarray]:
        spool.seek(0)
        return (np.frombuffer(data, np.float32) for data in iter(lambda: spool.read(size), b""))

    if (size := spool.tell()) <= MOST_BYTES_HELD:
        wave = Wave.of(next(parts(size), np.zeros(0, np.float32)), rate, level)
        cache.save(place, cache.Entry(wave.codes, wave.scale))
        return
    peak = max(1e-20, *(float(np.abs(part).max()) for part in parts()))
    codes = (np.rint(part * (waves.FULL_SCALE / peak)).astype(np.int16) for part in parts())
    scale = (peak if level == "recorded" else 1) / waves.FULL_SCALE
    cache.save_parts(place, codes, size // SAMPLE_BYTES, scale)


def cached_wave(path: Path, audio_id: str, rate: int, level: str) -> Wave:
    """The clip from the cache, decoded again from `path` if its entry is missing or damaged."""
    place = cache.entry_path(wave_kind(rate, level), audio_id)
    if (entry := cache.load(place)) is None and path.is_file():
        decode_clip(path, [rate], level, bounded=False)
        entry = cache.load(place)
    if entry is None:
        raise ClipChangedError(
            f"{path} has changed or moved since the experiment read it. "
            "Run the experiment again with --data pointing at the clips."
        )
    return Wave(*entry)
