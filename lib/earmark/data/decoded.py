"""Decoding a clip into the cache, and reading it back."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash

from earmark.data import cache
from earmark.errors import EarmarkError
from earmark.runtime import decode, waves
from earmark.runtime.waves import Wave
from earmark.system.files import code_digest

DECODER = code_digest(__file__, str(decode.__file__), str(waves.__file__))


class ClipChangedError(EarmarkError):
    """A clip is neither in the cache nor as it was."""


def wave_kind(rate: int, level: str) -> str:
    return f"wave-{rate}-{level}-{DECODER}"


def decode_clip(path: Path, rates: Sequence[int], level: str) -> dict[str, Any]:
    """Cache the clip at every rate, and give facts about it; none if it has no samples.

    Equal samples have an equal `audio_id`.
    """
    fingerprint, damage = xxhash.xxh3_128(), set[str]()
    facts: dict[str, Any] = {}
    count, silent = 0, True

    def noted() -> Iterator[decode.Block]:
        for block in decode.blocks(path, bounded=True, damage=damage):
            if not facts:
                facts.update(rate=block.rate, channels=block.samples.shape[1], codec=block.codec)
                fingerprint.update(str(block.rate).encode())
            yield block

    def counted() -> Iterator[decode.Block]:
        nonlocal count, silent
        for block in waves.downmixed(noted(), level):
            count, silent = count + len(block.samples), silent and not block.samples.any()
            fingerprint.update(block.samples.data)
            yield block

    samples = waves.whole_clip(counted(), rates, level)
    if not count:
        return {}
    audio_id = fingerprint.hexdigest()[:24]
    for rate in rates:
        wave = Wave.of(samples.pop(rate), rate, level)
        place = cache.entry_path(wave_kind(rate, level), audio_id)
        cache.save(place, cache.Entry(wave.codes, wave.scale))
    problem = "silent" * silent or f"damaged: {', and '.join(sorted(damage))}" * bool(damage)
    seconds = round(count / facts["rate"], 4)
    return {"audio_id": audio_id, "seconds": seconds} | facts | {"problem": problem}


def cached_wave(path: Path, audio_id: str, rate: int, level: str) -> Wave:
    """The clip from the cache, decoded again from `path` if its entry is missing or damaged."""
    place = cache.entry_path(wave_kind(rate, level), audio_id)
    if (entry := cache.load(place)) is None and path.is_file():
        decode_clip(path, [rate], level)
        entry = cache.load(place)
    if entry is None:
        raise ClipChangedError(
            f"{path} has changed or moved since the experiment read it. "
            "Run the experiment again with --data pointing at the clips."
        )
    return Wave(*entry)
