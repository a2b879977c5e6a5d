"""A page of hits to play, confirm and reject. It holds its own sound, and fetches nothing."""

import base64
import io
import json
import os
import shlex
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import numpy as np

from earmark.inference import event_formats, tagging, waves
from earmark.inference.decode import UnreadableAudioError
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import Event
from earmark.inference.journal import Hit, Journal
from earmark.inference.output_files import csv_bytes
from earmark.inference.text import escape_formula
from earmark.inference.windows import in_threads, padded
from earmark.system.files import digest

TEMPLATE = Path(__file__).with_name("review.html")
MARGIN_SECONDS, MOST_SECONDS = 1.0, 10.0
MP3_RATES = (16000, 22050, 32000, 44100, 48000)
COLUMNS, FRAME, DECIBELS = 320, 256, 60


def chosen(journal: Journal, most: int) -> list[Hit]:
    """Like numbers of each class's hits, spread evenly from its surest to its least sure."""
    counts, shares, left = journal.counts(), {}, most
    for done, label in enumerate(reversed(counts)):  # what rare classes can't use goes to the rest
        shares[label] = min(counts[label], left // (len(counts) - done))
        left -= shares[label]
    hits: list[Hit] = []
    for label, own in groupby(journal.ranked(), key=lambda hit: hit.event.label):
        ranks = set(np.linspace(0, counts[label] - 1, shares[label]).round().astype(int).tolist())
        hits += [hit for rank, hit in enumerate(own) if rank in ranks]
    return hits


def page(ensemble: Ensemble, hits: list[Hit], total: int, warn: tagging.Warn) -> bytes:
    rate = max(ensemble.rates)
    played = next((known for known in MP3_RATES if known >= rate), MP3_RATES[-1])
    rate = max(rate, played)  # above 48 kHz it is played slowly, which makes ultrasound audible
    by_file = defaultdict(list)
    for hit in hits:
        by_file[hit.path].append(hit)

    def cards(own: list[Hit]) -> dict[Hit, dict[str, Any]]:
        try:
            return {
                hit: _card(hit, start, samples, rate, played)
                for hit, start, samples in _excerpts(own, rate, ensemble.level)
            }
        except UnreadableAudioError as error:
            warn(f"{own[0].name} is now unreadable ({error}), so the page lacks its hits.")
            return {}

    parts = in_threads(cards, by_file.values(), ensemble.threads)
    made = {hit: card for part in parts for hit, card in part.items()}
    folders = [str(hit.path).removesuffix(str(Path(hit.name))) or hit.path.parent for hit in hits]
    home = shlex.quote(os.path.commonpath(folders) if folders else ".")
    data = {
        "id": digest([hit.name for hit in hits], [hit.event for hit in hits]),
        "total": total,
        "kilohertz": rate / 2000,
        "slowed": rate / played,
        "header": ",".join([*event_formats.COLUMNS, "verdict"]),
        "classes": [
            [name, _line([name])] for name in ensemble.classes if name == escape_formula(name)
        ],
        "settings": f"--set data.reviews=verdicts.csv --set data.reviewed_audio={home}",
        "hits": [made[hit] for hit in hits if hit in made],
    }
    inert = json.dumps(data).replace("<", "\\u003c")
    return TEMPLATE.read_text(encoding="utf-8").replace("__DATA__", inert).encode()


def _line(cells: list[str]) -> str:
    return csv_bytes([cells]).decode("utf-8", "replace").removesuffix("\n")


def _around(event: Event) -> tuple[float, float]:
    start = max(event.start - MARGIN_SECONDS, 0)
    return start, min(event.end + MARGIN_SECONDS, start + MOST_SECONDS)


def _excerpts(hits: list[Hit], rate: int, level: str) -> Iterator[tuple[Hit, float, np.ndarray]]:
    """Each hit of one recording with its excerpt's start and samples, in one pass over it."""
    spans = {hit: [round(seconds * rate) for seconds in _around(hit.event)] for hit in hits}
    held, at = defaultdict(list), 0
    mono = tagging.mono_blocks(hits[0].path, None, level, bounded=False, damage=set())
    for part in waves.resampled(mono, [rate], level):
        for hit, (start, end) in spans.items():
            if start < at + len(part[rate]) and at < end:
                held[hit].append(part[rate][max(start - at, 0) : end - at].copy())
        at += len(part[rate])
        if at >= max(end for _, end in spans.values()):
            break
    return ((hit, spans[hit][0] / rate, np.concatenate(own)) for hit, own in held.items())


def _card(hit: Hit, start: float, samples: np.ndarray, rate: int, played: int) -> dict[str, Any]:
    """Loudness and shading follow the hit itself, which a loud neighbour would otherwise hide."""
    seconds = len(samples) / rate
    box = [min((edge - start) / seconds, 1) for edge in (hit.event.start, hit.event.end)]
    sound = np.clip(0.7 * samples / (np.abs(_within(samples, box)).max() + 1e-9), -0.9, 0.9)
    return hit.event._asdict() | {
        "name": hit.name,
        "row": _line(event_formats.csv_row(hit.name, hit.event)),
        "seconds": seconds,
        "box": box,
        "sound": base64.b64encode(_mp3(sound, played)).decode(),
        "picture": base64.b64encode(_png(_spectrogram(samples, box))).decode(),
    }


def _within(values: np.ndarray, box: list[float]) -> np.ndarray:
    """The rows between two shares of the length, and at least one."""
    first = min(int(box[0] * len(values)) + 2, len(values) - 1)  # past the edge's leakage
    return values[first : max(int(box[1] * len(values)) - 2, first + 1)]


def _mp3(samples: np.ndarray, rate: int) -> bytes:
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate = rate
    with av.open(file := io.BytesIO(), "w", "mp3") as container:
        stream = container.add_stream("libmp3lame", rate, layout="mono", bit_rate=96_000)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _spectrogram(samples: np.ndarray, box: list[float]) -> np.ndarray:
    """Grey levels with high frequencies on top. A column shows the loudest of its frames."""
    frames = np.lib.stride_tricks.sliding_window_view(padded(samples, FRAME), FRAME)[:: FRAME // 4]
    levels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(FRAME))) + 1e-9)
    levels = np.maximum.reduceat(levels, np.arange(COLUMNS) * len(levels) // COLUMNS)
    own = _within(levels, box)
    floor = np.percentile(own[own > own.max() - DECIBELS], 30)  # background is pale
    shade = np.clip((levels - floor) / (own.max() - floor + 1e-9), 0, 1)
    return (255 - 17 * np.rint(15 * shade)).astype(np.uint8).T[::-1]


def _png(grey: np.ndarray) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIB4x", grey.shape[1], grey.shape[0], 8)
    rows = zlib.compress(np.pad(grey, ((0, 0), (1, 0))).tobytes())
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))
