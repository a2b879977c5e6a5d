"""Embedding recordings: window by window for people, and frame by frame for search by example."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from earmark.backbones.weights import PUBLISHED, is_graph, locate
from earmark.data import cache as arrays
from earmark.errors import EarmarkError
from earmark.inference import tagging
from earmark.inference.decode import UnreadableAudioError
from earmark.inference.tagging import Audio, Recording
from earmark.inference.waves import Wave
from earmark.inference.windows import Windows, cut_stream, in_threads, over_windows
from earmark.system import hardware
from earmark.system.files import (
    cache_path,
    code_digest,
    digest,
    read_json,
    record_in_cache,
    write_json,
)
from earmark.training import frozen, stages
from earmark.training.pretrained import frozen_trunk

LEVEL = "robust"
# Samples in a frame, frames that the network takes at once, and more on each side for context.
YAMNET_FRAMES, WHISPER_FRAMES = (1280, 196, 4), (2560, 32, 1)
YAMNET_HOP, MEL_MARGIN = 15360, 120  # its window's mel frames, and what they reach on each side
MOST_FRAMES_A_SECOND = 40  # any more are averaged, to keep the cache small
SAMPLED_PIECES, CANDIDATES_PER_PIECE, SAMPLED_IN_PIECE = 128, 4, 96
REFIT_GROWTH = 8  # of an archive that was too small to fill the sample
GAP = 32  # empty frames before each recording
INT8_SCALE = 256  # the values of a long unit vector rarely reach a half


def embed(
    audio: Audio,
    *,
    window: float = 1.0,
    hop: float | None = None,
    trunk: str = "yamnet",
    sample_rate: int | None = None,
) -> pd.DataFrame:
    """Compute a pretrained network's embedding of each window of some recordings.

    A file that can't be read is skipped with a warning.

    Args:
        audio: A file, a folder or an array, or a list of them.
        window: A window's length in seconds. A recording's last window may be shorter.
        hop: The seconds from one window to the next. The default is one window.
        trunk: "yamnet", "cnn14", "perch", a Hugging Face encoder, or an ONNX file that takes
            one window.
        sample_rate: Of arrays, and of an ONNX file's input, in hertz.

    Returns:
        A row for each window, indexed by `fname`, and by `start` and `end` in seconds.

    Example:
        table = em.embed("archive/", window=1.0)
        table.loc["dawn.wav"].to_numpy()  # (windows, 1024)
    """
    if not 0.01 <= (hop := window if hop is None else hop) <= window <= 600:
        raise EarmarkError("Embedding needs 0.01 <= hop <= window <= 600, in seconds.")
    recordings = tagging.listed(audio, sample_rate)
    rate = _own_rate(trunk, sample_rate if _is_own_graph(trunk) else None)
    network = frozen_trunk(trunk, rate, chunk_seconds=window if _is_own_graph(trunk) else None)
    windows = replace(network.windows, hop=None, skip_quiet=False)

    def rows(_: object, recording: Recording) -> dict[tuple[str, float, float], np.ndarray]:
        found = {}
        for piece in cut_stream(recording.parts([rate], LEVEL), window, hop):
            wave = Wave.of(piece.samples[rate], rate)
            vectors = over_windows(network.outputs, [wave], windows)[0]["embedding"]
            found[recording.name, round(piece.start, 3), round(piece.end, 3)] = vectors.mean(axis=0)
        return found

    parts = tagging.each(SimpleNamespace(threads=hardware.threads()), rows, recordings)
    table = {place: vector for _, part in parts for place, vector in part.items()}
    if not table:
        raise EarmarkError("No recording could be embedded.")
    index = pd.MultiIndex.from_tuples(list(table), names=["fname", "start", "end"])
    return pd.DataFrame(np.array(list(table.values())), index)


def _is_own_graph(name: str) -> bool:
    return is_graph(name) and name not in PUBLISHED


def _own_rate(name: str, given: int | None) -> int:
    if not given and _is_own_graph(name):
        raise EarmarkError(f"{name} needs `sample_rate`, the rate of the audio that it takes.")
    return given or (PUBLISHED[name].sample_rate if name in PUBLISHED else 16000)


def stamp(path: Path) -> tuple[str, int, int]:
    """What stands for one version of a file."""
    if not path.exists():  # as for a broken link, which decoding reports
        return str(path), 0, 0
    return str(path), (state := path.stat()).st_size, state.st_mtime_ns


class FrameTrunk:
    """A trunk that gives features for every `step` seconds of audio.

    YAMNet and Whisper give their inner layers. Any other trunk embeds a window around each frame,
    which extends `reach` seconds beyond the frame on both sides.
    """

    def __init__(
        self,
        name: str,
        sample_rate: int | None = None,
        chunk_seconds: float | None = None,
        *,
        speed: float = 1.0,
        weights: str = "",
        embedding_tensor: str = "",
    ) -> None:
        own_rate = _own_rate(name, sample_rate)
        options = {"weights": weights, "embedding_tensor": embedding_tensor}
        self.network = frozen_trunk(name, own_rate, chunk_seconds=chunk_seconds, **options)
        self.name, self._found, self.threads = name, locate(name, weights), hardware.threads()
        self.rate, half = round(own_rate / speed), self.network.windows.length // 2
        self.speed = speed
        front = read_json(self._found / "preprocessor_config.json").get("feature_extractor_type")
        self._is_whisper = front == "WhisperFeatureExtractor"
        inner = WHISPER_FRAMES if self._is_whisper else YAMNET_FRAMES if name == "yamnet" else None
        self._hop, size, self._context = inner or (half, 8, 1)
        self._pooled = math.ceil(self.rate / self._hop / MOST_FRAMES_A_SECOND)
        self.step = self._pooled * self._hop / self.rate
        self.reach = 0.0 if inner else self.step / 2
        self.piece_seconds = size // self._pooled * self.step
        self.graph = frozen.graph_at(path := self._graph_file() if inner else self.network.graph)
        self.key = digest(path.stem, self.rate, code_digest(__file__))

    def _graph_file(self) -> Path:
        """The graph of the inner layers, which is converted once."""
        code = code_digest(Path(__file__).parent / "backbones/frames.py")
        path = cache_path(
            "fetched", f"{digest(self.network.graph.stem, self.speed >= 1, code)}.onnx"
        )
        if not path.exists():
            from earmark.backbones import frames, loading
            from earmark.training.torch_adapter import TorchStage

            trunk: Any = loading.build(self.name, self._found, None)
            if self._is_whisper:
                stage = TorchStage(frames.WhisperFrames(trunk), ["middle", "last"])
                lengths = Windows(24 * self._hop, shortest=16 * self._hop)
                graph = frozen.trunk_graph(stage, lengths, stage.names)
            else:
                graph = frames.yamnet_graph(trunk, deep=self.speed >= 1)
            stages.save_graph(graph, path)
        return path

    def pieces(self, recording: Recording) -> Iterator[tuple[np.ndarray, slice]]:
        """Each piece's samples, scaled to their peak, and which frames of it are not context."""
        frame, parts = self._pooled * self._hop, recording.parts([self.rate], LEVEL)
        context, hop = math.ceil(self._context / self._pooled), self.piece_seconds
        pieces = chain(cut_stream(parts, hop + 2 * context * self.step, hop), [None])
        for piece, following in pairwise(pieces):
            assert piece is not None
            samples = Wave.of(piece.samples[self.rate], self.rate).normalised()
            # At a recording's ends, its mirror image stands in for context.
            before, after = (
                0 if own or self._is_whisper else context for own in (piece.start, following)
            )
            count = math.ceil(len(samples) / frame)
            first, stop = context if piece.start else 0, count - context if following else count
            samples = np.pad(
                samples, (before * frame, (count + after) * frame - len(samples)), "reflect"
            )
            yield samples, slice((before + first) * self._pooled, (before + stop) * self._pooled)

    def features(self, samples: np.ndarray, kept: slice) -> np.ndarray:
        """(frames, width) for one of `pieces`."""
        frames = np.arange(kept.start, kept.stop)
        if self.name == "yamnet":
            samples = np.pad(samples, (MEL_MARGIN, MEL_MARGIN + -len(samples) % YAMNET_HOP))
        if self._is_whisper:
            windows = samples[None]
        else:
            windows = np.lib.stride_tricks.sliding_window_view(samples, self.network.windows.length)
        if self.reach:
            return self.graph({"samples": windows[frames * self._hop - self._hop // 2]})["features"]
        outputs = self.graph({"samples": np.ascontiguousarray(windows[::YAMNET_HOP])})
        layers = [outputs[name][0] for name in self.graph.outputs]
        joined = np.hstack(
            [x.take(frames // (len(layers[0]) // len(x)), 0, mode="clip") for x in layers]
        )
        if self._pooled == 1:
            return joined
        return joined.reshape(-1, self._pooled, joined.shape[1]).mean(axis=1)


class ArchiveFrames:
    """The cached frames of an archive's recordings, end to end, with empty frames between them.

    A frame is the trunk's features, projected and scaled to unit length. `fit` gives the
    projection from centred features of the archive. That is cached too, so the archive can grow.
    """

    def __init__(
        self,
        trunk: FrameTrunk,
        home: Path,
        archive: list[Recording],
        others: list[Recording],
        fit: Callable[..., np.ndarray],
        settings: dict[str, Any],
    ) -> None:
        self.trunk, self.step, code = trunk, trunk.step, fit.__code__
        self._stamps = {own.path: stamp(own.path) for own in (*archive, *others)}
        size = sum(self._stamps[own.path][1] for own in archive)
        shape = [code.co_code.hex(), code.co_names, [c for c in code.co_consts if np.isscalar(c)]]
        place = arrays.entry_path("projections", digest(trunk.key, str(home), shape, settings))
        if (fitted := arrays.load(place)) is None or size > REFIT_GROWTH * fitted.scale:
            sample, is_full = self._sample(archive)
            sample -= (mean := sample.mean(axis=0))
            matrix = fit(sample, **settings).astype(np.float32)
            values = np.vstack([matrix, mean @ matrix])
            arrays.save(place, fitted := arrays.Entry(values, math.inf if is_full else size))
        self._projection, self.width = fitted.values, fitted.values.shape[1]
        self._folder = arrays.entry_path("frames", digest(trunk.key, fitted.values[-1].tolist()))
        self._counts = self._fill([*archive, *others])
        self.recordings = [own for own in archive if own.path in self._counts]
        self._starts = np.cumsum([GAP, *(self._counts[own.path] + GAP for own in self.recordings)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _sample(self, archive: list[Recording]) -> tuple[np.ndarray, bool]:
        """Features of random recordings, and whether there were enough of them.

        Of a recording's first pieces, it takes those whose peaks stand out most.
        """
        trunk, each = self.trunk, math.ceil(SAMPLED_PIECES / len(archive))
        size = round(trunk.piece_seconds / trunk.step)
        every = math.ceil(size / SAMPLED_IN_PIECE)

        def sampled(number: int) -> list[np.ndarray]:
            pieces, first = trunk.pieces(Recording(archive[number].path)), []
            with suppress(UnreadableAudioError):
                first = [own for own in islice(pieces, CANDIDATES_PER_PIECE * each) if own[0].any()]
            first.sort(key=lambda piece: piece[0].std())
            return [trunk.features(*piece)[::every].copy() for piece in first[:each]]

        parts, missing = [], SAMPLED_PIECES * size // every
        order = np.random.default_rng(0).permutation(len(archive)).tolist()
        for own in in_threads(sampled, order, trunk.threads):
            parts += own
            if (missing := missing - sum(map(len, own))) <= 0:
                break
        if not parts:
            raise EarmarkError("No recording of the archive holds sound that can be read.")
        return np.vstack(parts), missing <= 0

    def _place(self, path: Path) -> Path:
        return self._folder / digest(self._stamps[path])

    def _embed(self, _: FrameTrunk, recording: Recording) -> int:
        parts = []
        for piece in self.trunk.pieces(recording):
            x = self.trunk.features(*piece) @ self._projection[:-1] - self._projection[-1]
            x *= INT8_SCALE / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-12)
            parts.append(x.round().clip(-127, 127).astype(np.int8))
        if not (count := sum(map(len, parts))):
            raise UnreadableAudioError("it is empty")
        arrays.save_parts(place := self._place(recording.path), parts, count)
        write_json(place.with_suffix(".json"), {"facts": [count, *recording.facts()]})
        record_in_cache(place.with_suffix(".json"))
        return count

    def _fill(self, recordings: list[Recording]) -> dict[Path, int]:
        """Embed what the cache lacks. Gives each readable recording's number of frames."""
        counts, left = {}, []
        for own in recordings:
            if facts := read_json(self._place(own.path).with_suffix(".json")).get("facts"):
                counts[own.path] = facts[0]
                own.restore(facts[1:])
            else:
                left.append(own)
        if left:
            print(f"Embedding {len(left):,} recordings. The cache has {len(counts):,}.", flush=True)
        with threadpool_limits(1):
            return counts | {own.path: n for own, n in tagging.each(self.trunk, self._embed, left)}

    def _of_file(self, path: Path) -> np.ndarray:
        while (entry := arrays.load(self._place(path))) is None:  # it is damaged, or was deleted
            self._embed(self.trunk, Recording(path))
        return entry.values

    def of(self, path: Path, start: float, end: float) -> np.ndarray:
        """(frames, width) between two times of a recording, and at least one frame."""
        if path not in self._counts:
            raise EarmarkError(f"{path} has examples or verdicts, but can't be read.")
        if (first := int(start / self.step)) >= self._counts[path]:
            raise EarmarkError(f"A mark at {start:g} s is past the end of {path}.")
        last = max(math.ceil(min(end / self.step, self._counts[path])), first + 1)
        return self._of_file(path)[first:last] / np.float32(INT8_SCALE)

    def read(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """These frames of the archive as (frames, width), and which of them are in a recording."""
        block, is_sound = (
            np.zeros((stop - first, self.width), np.float32),
            np.zeros(stop - first, bool),
        )
        low, high = np.searchsorted(self._starts[:-1], [first, stop], "right")
        for number in range(max(low - 1, 0), high):
            at = self._starts[number] - first
            own = self._of_file(self.recordings[number].path)[max(-at, 0) : stop - first - at]
            rows = slice(max(at, 0), max(at, 0) + len(own))
            np.multiply(own, np.float32(1 / INT8_SCALE), out=block[rows])
            is_sound[rows] = True
        return block, is_sound

    def map[Result](self, work: Callable[[int], Result], block: int) -> Iterator[Result]:
        """`work` on the first frame's number of each `block` of frames, using every core."""
        with threadpool_limits(1):
            yield from in_threads(work, range(0, len(self), block), self.trunk.threads)

    def spans(self, firsts: np.ndarray, stops: np.ndarray) -> pd.DataFrame:
        """The `fname`, `path`, `start` and `end` of runs of the archive's frames."""
        numbers = np.searchsorted(self._starts, firsts, "right") - 1
        own, origins = [self.recordings[number] for number in numbers], self._starts[numbers]
        starts = np.maximum((firsts - origins) * self.step - self.trunk.reach, 0)
        ends = np.minimum(
            (stops - origins) * self.step + self.trunk.reach, [r.seconds for r in own]
        )
        names = {"fname": [r.name for r in own], "path": [r.path for r in own]}
        return pd.DataFrame(names | {"start": starts.round(3), "end": ends.round(3)})
