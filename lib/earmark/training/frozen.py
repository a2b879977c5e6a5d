"""The feature cache: a network that doesn't learn runs once for each clip, for all experiments."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import batched, chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from earmark.data import cache as arrays
from earmark.data.clips import Clips
from earmark.errors import EarmarkError
from earmark.inference import windows as cutting
from earmark.inference.graphs import Graph
from earmark.inference.waves import Wave
from earmark.inference.windows import SAMPLES_AT_ONCE, Outputs, Windows, in_threads
from earmark.system import hardware
from earmark.system.files import cache_path, code_digest, digest
from earmark.training import stages

CLIPS_AT_ONCE = 8
MOST_OPEN = 200  # cache entries; each one holds a file open
MOST_CLIPS_IN_FLOAT32 = 10_000
FLOAT16_LIMIT = 6e4
BLOCK_SAMPLES, CONTEXT_SAMPLES = 2**20, 2**13  # a front end gets a block, with context on each side


@cache
def graph_at(path: Path) -> Graph:
    return Graph(path)


@dataclass(frozen=True)
class Frozen:
    """A network whose outputs are cached, with a row for each window or frame of a clip.

    `graph` is its ONNX file, named by its content. Later stages read the output named `output`.
    `run` is a faster way to the same values, such as the module itself on a GPU. With `hop`, it is
    a front end that gives a frame every `hop` samples.
    """

    graph: Path
    windows: Windows
    output: str = "embedding"
    run: Callable[[np.ndarray], Outputs] | None = None
    hop: int | None = None
    variables = ()

    def outputs(self, samples: np.ndarray) -> Outputs:
        given = self.run(samples) if self.run else graph_at(self.graph)({"samples": samples})
        return {name: x for name, x in given.items() if name != "samples"}

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return self.outputs(samples)[self.output]

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each output lies in a cached row."""
        silence = np.zeros((1, self.windows.shortest or self.windows.length), np.float32)
        widths = {name: x.shape[-1] for name, x in sorted(self.outputs(silence).items())}
        ends = np.cumsum(list(widths.values())).tolist()
        return {
            name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)
        }

    def features(self, clips: Clips) -> Callable[[int], np.ndarray]:
        """A function from a clip's row to its (windows, width) or (frames, bands) features.

        They are 16-bit floats, read from disk as they are used. `em.crop` gives float32.
        """
        if self.hop is None:  # a trunk is faster on several clips at once
            self.fill(clips)
        return lru_cache(MOST_OPEN)(lambda row: self.of_clip(clips, row)[self.output])

    def pooled(self, clips: Clips, name: str = "") -> np.ndarray:
        """(clips, width): the mean of each clip's features. It is float16 over 10,000 clips."""
        self.fill(clips)
        columns = self.columns[name := name or self.output]
        dtype = np.float16 if len(clips) > MOST_CLIPS_IN_FLOAT32 else np.float32
        result = np.empty((len(clips), columns.stop - columns.start), dtype)
        for row in range(len(clips)):
            result[row] = self.of_clip(clips, row)[name].mean(axis=0, dtype=np.float32)
        return result

    def of_clip(self, clips: Clips, row: int) -> Outputs:
        """The features of one clip, for each of the graph's outputs."""
        while (entry := arrays.load(self._path(clips, row))) is None:
            self._compute(clips, [row])
        values = entry.values.view(bfloat16) if self.hop else entry.values
        return {name: values[:, columns] for name, columns in self.columns.items()}

    def fill(self, clips: Clips) -> None:
        """Compute what is missing, in a random order, so that parallel folds share the work."""

        def work(rows: tuple[int, ...]) -> None:
            self._compute(clips, [row for row in rows if not self._path(clips, row).exists()])

        order = np.random.default_rng(os.getpid()).permutation(len(clips)).tolist()
        groups = batched(order, CLIPS_AT_ONCE, strict=False)
        list(in_threads(work, groups, 1 if self.run else hardware.threads()))

    @cached_property
    def _name(self) -> str:
        code = code_digest(__file__, str(cutting.__file__))
        return f"features-{digest(self.graph.stem, vars(self.windows), self.hop, code)}"

    def _path(self, clips: Clips, row: int) -> Path:
        return arrays.entry_path(clips.kind(self._name), clips.clip_id(row))

    def _compute(self, clips: Clips, rows: list[int]) -> None:
        """Features go to disk as they are made, so a recording may be of any length."""
        waves = [clips.wave(row) for row in rows]
        vectors = self._window_vectors(waves)
        for row, wave in zip(rows, waves, strict=True):
            count = math.ceil(len(wave) / self.hop) if self.hop else len(self.windows.starts(wave))
            parts = self._frames(wave, self.hop, count) if self.hop else islice(vectors, count)
            arrays.save_parts(self._path(clips, row), parts, count)

    def _window_vectors(self, waves: Iterable[Wave]) -> Iterator[np.ndarray]:
        """(1, width) for each window of each wave. Short clips share a batch."""
        for length, alike in groupby(chain.from_iterable(map(self.windows.cut, waves)), len):
            for batch in batched(alike, math.ceil(SAMPLES_AT_ONCE / length), strict=False):
                outputs = self.outputs(np.stack(batch))
                values = np.hstack([outputs[name] for name in self.columns])
                yield from values.clip(-FLOAT16_LIMIT, FLOAT16_LIMIT).astype(np.float16)[:, None]

    def _frames(self, wave: Wave, hop: int, count: int) -> Iterator[np.ndarray]:
        """Blocks of frames, as the bits of bfloat16, which keeps faint magnitudes too."""
        size, context = BLOCK_SAMPLES // hop + 1, CONTEXT_SAMPLES // hop + 1
        for start in range(0, count, size):
            first, stop = max(start - context, 0), min(start + size, count)
            samples = wave.normalised(first * hop, (stop + context) * hop)
            samples = np.pad(samples, (0, (stop + context - first) * hop - len(samples)))
            frames = self(samples[None])[0, start - first : stop - first]
            yield frames.astype(bfloat16).view(np.uint16)


def freeze(network: Any, windows: Windows | None = None, *, hop: int | None = None) -> Frozen:
    """Run a network that doesn't learn once for each clip, and cache what it gives.

    The cache is shared by all folds and experiments. Its key is the network's graph, weights
    included, so an edited network never gets old features.

    Args:
        network: a PyTorch module or Keras model that takes (batch, samples).
        windows: for a trunk that gives (batch, width): how to cut a clip into windows.
        hop: for a front end that gives (batch, frames, bands): the samples between its frames.

    Returns:
        An object with `features(clips)` and `pooled(clips)`. A frozen trunk can also be the first
        stage of an `em.Model`.

    Example:
        embeddings = em.freeze(trunk, em.Windows(16000)).pooled(run.train)  # (clips, width)
        spectrogram = em.freeze(front, hop=160).features(run.train)
        x = em.crop(spectrogram(row), 100, "random", random)  # (100, bands)
    """
    if (windows is None) == (hop is None):
        raise EarmarkError("Pass either `windows`, for a trunk, or `hop`, for a front end.")
    stage, windows = stages.as_stage(network), windows or Windows(CONTEXT_SAMPLES + 2 * (hop or 0))
    shape = stage(example_windows(windows)[1]).shape
    if hop is None and len(shape) != 2:
        raise EarmarkError(f"The trunk gives the shape {shape}. It should give (batch, width).")
    if hop and (len(shape) != 3 or not -1 < shape[1] - windows.length / hop <= 1):
        expected = f"(batch, {windows.length // hop} frames, bands)"
        raise EarmarkError(f"The front end gives the shape {shape}. It should give {expected}.")
    output = "features" if hop else "embedding"
    graph = cached(trunk_graph(stage, windows, [output]))
    if hop or hardware.device() != "CPU":  # an FFT is faster than the graph's convolution
        return Frozen(graph, windows, output, lambda x: {output: stage(x)}, hop)
    return Frozen(graph, windows)


def example_windows(windows: Windows) -> list[np.ndarray]:
    """Two batches of noise that differ in every axis that may differ in use."""
    random, lengths = np.random.default_rng(0), (windows.length, windows.shortest or windows.length)
    if lengths[0] > 4 * lengths[1]:  # whole clips: a converter needn't run the longest
        lengths = (2 * lengths[1] + 1, lengths[1])
    return [
        random.normal(0, 0.1, shape).astype(np.float32)
        for shape in zip((2, 3), lengths, strict=True)
    ]


def trunk_graph(stage: Any, windows: Windows, names: list[str]) -> Any:
    """A stage as an ONNX graph from "samples" to outputs of these names."""
    examples = example_windows(windows)
    outputs = {name: (0, at, "Identity") for at, name in enumerate(names)}
    return stages.chained([stages.converted(stage, examples)], "samples", examples, outputs)


def cached(graph: Any) -> Path:
    """The graph's file in the cache, named by its content. It is written unless it is whole."""
    path, size = cache_path("fetched", f"{stages.content_name(graph)}.onnx"), graph.ByteSize()
    is_whole = path.exists() and math.isclose(path.stat().st_size, size, rel_tol=0.01)
    return path if is_whole else stages.save_graph(graph, path)
