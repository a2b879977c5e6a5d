"""A trunk that doesn't learn: it runs once for each clip, for all folds and experiments."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from earmark.data import cache as arrays
from earmark.data.clips import Clips
from earmark.inference import windows as cutting
from earmark.inference.graphs import Graph
from earmark.inference.windows import Outputs, Windows, in_threads, over_windows
from earmark.system import hardware
from earmark.system.files import cache_path, code_digest, digest
from earmark.training import stages

CLIPS_AT_ONCE = 8


@cache
def graph_at(path: Path) -> Graph:
    return Graph(path)


@dataclass(frozen=True)
class Frozen:
    """`graph` is the trunk's file, and later stages read its output named `output`.

    `run` is a faster way to the same values, such as the module itself on a GPU.
    """

    graph: Path
    windows: Windows
    output: str = "embedding"
    run: Callable[[np.ndarray], Outputs] | None = None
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
        widths = {name: x.shape[1] for name, x in sorted(self.outputs(silence).items())}
        ends = np.cumsum(list(widths.values())).tolist()
        return {
            name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)
        }

    @cached_property
    def _name(self) -> str:
        code = code_digest(__file__, str(cutting.__file__))
        return f"embedding-{digest(self.graph.stem, vars(self.windows), code)}"

    def _path(self, split: Clips, row: int) -> Path:
        return arrays.entry_path(split.kind(self._name), split.clip_id(row))

    def _compute(self, split: Clips, rows: list[int]) -> None:
        clips = over_windows(self.outputs, map(split.wave, rows), self.windows)
        for row, own in zip(rows, clips, strict=True):
            values = np.hstack([own[name] for name in self.columns]).clip(-6e4, 6e4)
            arrays.save(self._path(split, row), arrays.Entry(values.astype(np.float16)))

    def fill(self, split: Clips) -> None:
        """Compute what is missing. Folds that run side by side share the work by their order."""

        def work(rows: np.ndarray) -> None:
            self._compute(split, [row for row in rows if not self._path(split, row).exists()])

        order = np.random.default_rng(os.getpid()).permutation(len(split))
        groups = np.array_split(order, len(split) // CLIPS_AT_ONCE + 1)
        list(in_threads(work, groups, 1 if self.run else hardware.threads()))

    def of_clip(self, split: Clips, row: int) -> Outputs:
        """Each output's (windows, width), in float16."""
        if (entry := arrays.load(self._path(split, row))) is None:
            self._compute(split, [row])
            return self.of_clip(split, row)
        return {name: entry.values[:, columns] for name, columns in self.columns.items()}

    def pooled(self, split: Clips, name: str = "") -> np.ndarray:
        """(clips, width): the mean over each clip's windows. Float16 for very many clips."""
        self.fill(split)
        columns = self.columns[name := name or self.output]
        result = np.empty(
            (len(split), columns.stop - columns.start), "f2" if len(split) > 10_000 else "f4"
        )
        for row in range(len(split)):
            result[row] = self.of_clip(split, row)[name].astype(np.float32).mean(axis=0)
        return result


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
    examples = example_windows(windows)
    outputs = {name: (0, at, "Identity") for at, name in enumerate(names)}
    return stages.chained([stages.converted(stage, examples)], "samples", examples, outputs)


def cached(graph: Any) -> Path:
    path = cache_path("fetched", f"{stages.content_name(graph)}.onnx")
    is_whole = (
        path.exists() and abs(path.stat().st_size - graph.ByteSize()) < 0.01 * graph.ByteSize()
    )
    return path if is_whole else stages.save_graph(graph, path)


def freeze(trunk: Any, windows: Windows) -> Frozen:
    """A Keras model or PyTorch module, as it is now, from samples to an embedding."""
    stage = stages.as_stage(trunk)
    path = cached(trunk_graph(stage, windows, ["embedding"]))
    on_gpu = hardware.device() != "CPU"
    return Frozen(path, windows, run=(lambda x: {"embedding": stage(x)}) if on_gpu else None)


def whole_clips(front: Any, split: Clips) -> Callable[[int], np.ndarray]:
    """By row, the cached output of a front end that has no weights, such as a mel spectrogram.

    The cache knows the front end by what it makes of a test signal, so editing it is safe.
    """
    stage = stages.as_stage(front)
    probe = stage(np.random.default_rng(0).normal(0, 0.1, (1, split.rate)).astype(np.float32))
    shape = np.round(probe / probe.std(), 2).tolist()
    kind = f"front-{digest(f'{probe.std():.4e}', shape)}"

    @cache
    def of(row: int) -> np.ndarray:
        return split.derived(kind, lambda wave: stage(wave.normalised()[None])[0], row)

    return of if len(split) < 500 else of.__wrapped__  # each open entry holds a file open
