"""One pass over the audio: facts about each file, and its samples into the cache."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from earmark.data.cache import entry_path
from earmark.data.decoded import DECODER, decode_clip, wave_kind
from earmark.errors import EarmarkError
from earmark.inference.decode import UnreadableAudioError, stated_seconds
from earmark.system import hardware
from earmark.system.files import cache_folder, cache_path, digest, read_json, write_json
from earmark.system.processes import spread

Facts = dict[str, Any]
Progress = Callable[[int, int], None]
SAMPLED_FILES = 40  # to estimate the cache's size from
NOTHING: Facts = {"audio_id": "", "seconds": 0.0, "rate": 0, "channels": 0, "codec": ""}


def scan_audio(
    root: Path,
    paths: Sequence[str],
    rates: Sequence[int] = (),
    progress: Progress | None = None,
    *,
    level: str = "robust",
    bounded: bool = True,
) -> list[Facts]:
    """Facts for each path, decoding only files that are new, changed, or lack a rate's cache.

    `problem` is "" for a good file, and otherwise "silent", "damaged: why", "empty" or
    "unreadable: why". `bounded` refuses a file that is too long to be a clip.
    """
    index_path = cache_path("surveys", f"{digest(str(root.resolve()), DECODER, level)}.json")
    index = read_json(index_path)
    stamps = {path: file_stamp(root / path) for path in paths}
    wanted: dict[str, list[int]] = {}
    for path, stamp in stamps.items():
        if index.get(path, {}).get("stamp") != stamp:
            index.pop(path, None)
            wanted[path] = list(rates)
        elif audio_id := index[path]["audio_id"]:
            entries = {rate: entry_path(wave_kind(rate, level), audio_id) for rate in rates}
            if lacking := [rate for rate in rates if not entries[rate].exists()]:
                wanted[path] = lacking
    if wanted:
        _require_space(root, wanted, {path: stamps[path][0] for path in wanted})
        results = spread(_inspect, [(root / p, own, level, bounded) for p, own in wanted.items()])
        try:
            for done, (path, facts) in enumerate(zip(wanted, results, strict=True), 1):
                index[path] = facts | {"stamp": stamps[path]}
                if progress:
                    progress(done, len(wanted))
        finally:
            results.close()
            write_json(index_path, index)
    return [{k: v for k, v in index[path].items() if k != "stamp"} for path in paths]


def file_stamp(path: Path) -> list[int]:
    """The change time catches an edit that keeps the size and restores the modification time."""
    facts = path.stat() if path.exists() else path.lstat()
    return [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


def _inspect(path: Path, rates: Sequence[int], level: str, bounded: bool) -> Facts:
    hardware.reuse_buffers()
    try:
        return decode_clip(path, rates, level, bounded) or NOTHING | {"problem": "empty"}
    except UnreadableAudioError as error:
        empty = path.exists() and not path.stat().st_size
        return NOTHING | {"problem": "empty" if empty else f"unreadable: {error}"}


def _require_space(root: Path, wanted: dict[str, list[int]], sizes: dict[str, int]) -> None:
    """Estimate the cache from the headers of a few files, and stop now if it won't fit."""
    paths = [path for path, rates in wanted.items() if rates]
    sample = paths[:: max(len(paths) // SAMPLED_FILES, 1)]
    seconds = sum(stated_seconds(root / path) for path in sample)
    seconds_per_byte = seconds / (sum(sizes[path] for path in sample) + 1)
    needed = sum(2 * sum(wanted[path]) * sizes[path] * seconds_per_byte for path in paths)
    cache_folder().mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache_folder()).free
    if needed > free:
        raise EarmarkError(
            f"The decoded audio needs about {needed / 1e6:,.0f} MB in {cache_folder()}, whose disk "
            f"has {free / 1e6:,.0f} MB free. Free some, or point EARMARK_CACHE at another disk."
        )
