"""A page of hits to play, confirm and reject. It holds its own sound, and fetches nothing."""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import av
import numpy as np

from earmark.inference.decode import UnreadableAudioError, mp3
from earmark.inference.names import checksum
from earmark.inference.search import Hit, Search
from earmark.inference.tagging import Recording
from earmark.inference.text import escape_formula
from earmark.inference.windows import in_threads, padded

TEMPLATE = Path(__file__).with_name("review.html")
MARGIN_SECONDS, MOST_SECONDS = 1.0, 10.0  # around a hit, and in a whole excerpt
MP3_RATES = (16000, 22050, 32000, 44100, 48000)
PICTURE_WIDTH, N_FFT, DECIBELS = 320, 256, 60


class NextRound(NamedTuple):
    """The file name that the page saves its verdicts under, and the command that trains on them."""

    table: str = "verdicts.csv"
    command: str = "earmark run RECIPE --data DIR --out NEW_OUT --set data.reviews=verdicts.csv"


class Searcher(Protocol):
    """What found the hits: a model, or a search by example."""

    rates: list[int]
    level: str
    classes: list[str]
    threads: int


def chosen(search: Search, most: int) -> list[Hit]:
    """Equally many hits of each class, spread evenly from its highest score to its lowest."""
    counts, shares, left = search.counts(), {}, most
    for done, label in enumerate(reversed(counts)):  # what rare classes can't use goes to the rest
        shares[label] = min(counts[label], left // (len(counts) - done))
        left -= shares[label]
    hits: list[Hit] = []
    for label, own in groupby(search.ranked(), key=lambda hit: hit.event.label):
        ranks = set(np.linspace(0, counts[label] - 1, shares[label]).round().astype(int).tolist())
        hits += [hit for rank, hit in enumerate(own) if rank in ranks]
    return hits


def page(
    ensemble: Searcher,
    hits: list[Hit],
    total: int,
    warn: Callable[[str], None],
    next_round: NextRound | None = None,
) -> bytes:
    """The page for these `hits`, which were chosen from `total`."""
    rate = max(ensemble.rates)
    played = next((known for known in MP3_RATES if known >= rate), MP3_RATES[-1])
    rate = max(rate, played)  # above 48 kHz it is played slowly, which makes ultrasound audible
    by_file = defaultdict(list)
    for hit in hits:
        by_file[hit.path].append(hit)

    def cards(own: list[Hit]) -> dict[Hit, dict[str, Any]]:
        name, path = own[0].name, own[0].path
        try:
            file = {"name": name, "path": str(path), "checksum": checksum(path)}
            return {
                hit: file | _card(hit, start, samples, rate, played)
                for hit, start, samples in _excerpts(own, rate, ensemble.level)
            }
        except (UnreadableAudioError, OSError) as error:
            warn(f"{name} is now unreadable ({error}), so the page lacks its hits.")
            return {}

    parts = in_threads(cards, by_file.values(), ensemble.threads)
    made = {hit: card for part in parts for hit, card in part.items()}
    texts = [*ensemble.classes, *(hit.name for hit in hits)]
    data = {
        "total": total,
        "kilohertz": rate / 2000,
        "slowed": rate / played,
        "classes": ensemble.classes,
        "escaped": [(text, escape_formula(text)) for text in dict.fromkeys(texts)],
        "exported": next_round is None,
        **(next_round or NextRound())._asdict(),
        "hits": [made[hit] for hit in hits if hit in made],
    }
    inert = json.dumps(data).replace("<", "\\u003c")
    return TEMPLATE.read_text(encoding="utf-8").replace("__DATA__", inert).encode()


def _excerpts(hits: list[Hit], rate: int, level: str) -> Iterator[tuple[Hit, float, np.ndarray]]:
    """Each hit of one recording with its excerpt's start and samples, in one pass over it."""
    spans, held, at = {}, defaultdict(list), 0
    for hit in hits:
        first = max(hit.event.start - MARGIN_SECONDS, 0)
        last = min(hit.event.end + MARGIN_SECONDS, first + MOST_SECONDS)
        spans[hit] = round(first * rate), round(last * rate)
    for part in Recording(hits[0].path).parts([rate], level):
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
        "seconds": seconds,
        "box": box,
        "sound": base64.b64encode(mp3(sound, played)).decode(),
        "picture": base64.b64encode(_png(_spectrogram(samples, box))).decode(),
    }


def _within(values: np.ndarray, box: list[float]) -> np.ndarray:
    """The rows between two fractions of the length, and at least one."""
    first = min(int(box[0] * len(values)) + 2, len(values) - 1)  # past the edge's leakage
    return values[first : max(int(box[1] * len(values)) - 2, first + 1)]


def _spectrogram(samples: np.ndarray, box: list[float]) -> np.ndarray:
    """Grey levels with high frequencies on top. A column shows the loudest of its frames."""
    frames = np.lib.stride_tricks.sliding_window_view(padded(samples, N_FFT), N_FFT)[:: N_FFT // 4]
    levels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(N_FFT))) + 1e-9)
    levels = np.maximum.reduceat(levels, np.arange(PICTURE_WIDTH) * len(levels) // PICTURE_WIDTH)
    own = _within(levels, box)
    floor = np.percentile(own[own > own.max() - DECIBELS], 30)  # background is pale
    shade = np.clip((levels - floor) / (own.max() - floor + 1e-9), 0, 1)
    return (255 - 17 * np.rint(15 * shade)).astype(np.uint8).T[::-1]


def _png(grey: np.ndarray) -> bytes:
    codec = av.CodecContext.create("png", "w")
    codec.height, codec.width, codec.pix_fmt = *grey.shape, "gray"
    packets = codec.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(grey), "gray"))
    return b"".join(map(bytes, [*packets, *codec.encode(None)]))
