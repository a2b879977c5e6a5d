"""A published trunk as a graph, converted once, so that a probe needs no framework."""

from pathlib import Path
from typing import Any

from filelock import FileLock

from earmark import backbones
from earmark.backbones import onnx_file
from earmark.backbones.weights import PUBLISHED, Weights, is_graph, locate, require_rate
from earmark.data import mel
from earmark.errors import EarmarkError
from earmark.inference.windows import Windows
from earmark.system import hardware
from earmark.system.files import cache_path, code_digest, digest, read_json, write_json
from earmark.training import frozen, stages
from earmark.training.frozen import Frozen


def frozen_trunk(
    name: str, sample_rate: int, *, weights: str = "", chunk_seconds: float | None = None
) -> Frozen:
    """The trunk's "features", on windows that don't overlap and aren't near silence."""
    found = locate(name, weights)
    require_rate(name, found, sample_rate)
    path = graph_path(name, found, sample_rate, chunk_seconds)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not is_converted(path):
            graph, windows = _convert(name, found, sample_rate, chunk_seconds)
            stages.save_graph(graph, path)
            write_json(
                path.with_suffix(".json"),
                {
                    "length": windows.length,
                    "shortest": windows.shortest,
                    "bytes": path.stat().st_size,
                },
            )
    own = read_json(path.with_suffix(".json"))
    run = None
    if hardware.gpus() and not is_graph(name):
        stage = _described(name, found, chunk_seconds)[0]
        run = stage.outputs if hardware.device() != "CPU" else None
    windows = Windows(own["length"], own["length"], own["shortest"], skip_quiet=True)
    return Frozen(path, windows, "features", run)


def graph_path(name: str, found: Weights, sample_rate: int, chunk_seconds: float | None) -> Path:
    sources = [
        *sorted(Path(backbones.__file__).parent.glob("*.py")),
        __file__,
        stages.__file__,
        mel.__file__,
    ]
    kind = name if name in PUBLISHED else is_graph(name)
    key = digest(
        kind, found.fingerprint(), sample_rate, chunk_seconds, code_digest(*map(str, sources))
    )
    cache_path("fetched", f"{key}.json")
    return cache_path("fetched", f"{key}.onnx")


def is_converted(path: Path) -> bool:
    return (
        path.exists() and read_json(path.with_suffix(".json")).get("bytes") == path.stat().st_size
    )


def _convert(
    name: str, found: Weights, rate: int, chunk_seconds: float | None
) -> tuple[Any, Windows]:
    if not is_graph(name):
        stage, windows = _described(name, found, chunk_seconds)
        return frozen.trunk_graph(stage, windows, stage.names), windows
    entry = PUBLISHED.get(name)
    if not (seconds := entry.seconds if entry else chunk_seconds):
        raise EarmarkError(f"{found.path.name} needs `chunk_seconds`, the length of its window.")
    length = round(seconds * rate)
    return onnx_file.wrapped(found.path, length, entry.peak if entry else None), Windows(length)


def _described(name: str, found: Weights, chunk_seconds: float | None) -> tuple[Any, Windows]:
    """The PyTorch trunk as a stage that gives all that it describes."""
    import torch

    from earmark.backbones.loading import build
    from earmark.training.torch_adapter import TorchStage, device

    trunk = build(name, found, chunk_seconds)
    with torch.no_grad():
        names = list(trunk.describe(torch.zeros(1, trunk.windows.shortest or trunk.windows.length)))

    class Described(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.trunk = trunk.to(device())

        def forward(self, samples: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return tuple(x.clone() for x in self.trunk.describe(samples).values())

    return TorchStage(Described(), names), trunk.windows
