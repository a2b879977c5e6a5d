"""A pretrained trunk as a graph, converted once, so that a probe needs no framework."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from earmark.backbones import onnx_file
from earmark.backbones.weights import PUBLISHED, is_graph, locate, require_rate
from earmark.errors import EarmarkError
from earmark.inference.windows import Windows
from earmark.system import hardware
from earmark.system.files import (
    cache_path,
    code_digest,
    content_digest,
    digest,
    read_json,
    write_json,
)
from earmark.training import frozen, stages

PACKAGE = Path(__file__).parents[1]
CONVERTING_CODE = ["backbones/*.py", "training/pretrained.py", "training/stages.py"]
CONVERTING_CODE += ["data/mel.py", "readers/synth.py"]
YAMNET_TAIL = 2080  # samples; its 0.975 s windows leave less than this of a clip of 1 to 5 s


@dataclass(frozen=True)
class PretrainedTrunk(frozen.Frozen):
    """`note` says which tensor of an ONNX file is the embedding."""

    note: str = ""


def frozen_trunk(
    name: str,
    sample_rate: int,
    *,
    weights: str = "",
    chunk_seconds: float | None = None,
    embedding_tensor: str = "",
) -> PretrainedTrunk:
    """Load a pretrained network as a frozen feature extractor, with its outputs cached.

    It takes windows that don't overlap, and skips those that are near silence. YAMNet runs
    in 8 bits, both here and in the saved model.

    Args:
        name: "yamnet", "cnn14", "perch", a Hugging Face encoder, or an ONNX file.
        sample_rate: In hertz. It must be the network's own.
        weights: A file or folder to use in place of the published weights.
        chunk_seconds: The window's length, where the network has none of its own.
        embedding_tensor: For an ONNX file, the tensor to take. The default is the output named
            "embedding", or else the first output.

    Returns:
        A first stage for `Model`. Its `pooled(clips)` gives (clips, width) features.

    Example:
        trunk = em.frozen_trunk("yamnet", 16000)
        features = trunk.pooled(run.train)
    """
    found = locate(name, weights)
    require_rate(name, found, sample_rate)
    if embedding_tensor and not is_graph(name):
        raise EarmarkError(f"embedding_tensor is for an ONNX file, and the trunk is {name}.")
    code = code_digest(*sorted(path for own in CONVERTING_CODE for path in PACKAGE.glob(own)))
    kind = name if name in PUBLISHED else is_graph(name)
    settings = (sample_rate, chunk_seconds, embedding_tensor)
    record = cache_path("fetched", f"{digest(kind, content_digest(found), settings, code)}.json")
    with FileLock(record.with_name(f".{record.name}.lock")):
        facts = read_json(record)
        path = record.with_name(facts.get("graph", "none"))
        if not path.exists() or facts["bytes"] != path.stat().st_size:
            graph, windows, note = _converted(name, found, *settings)
            path = stages.save_graph(graph, record.with_name(f"{stages.content_name(graph)}.onnx"))
            facts = vars(windows) | {"note": note, "graph": path.name, "bytes": path.stat().st_size}
            write_json(record, facts)
    run = None
    if hardware.gpus() and not is_graph(name) and name != "yamnet":  # its graph alone has 8 bits
        stage = _as_stage(name, found, chunk_seconds)[0]
        run = stage.outputs if hardware.device() != "CPU" else None
    length, tail = facts["length"], YAMNET_TAIL if name == "yamnet" else 0
    windows = Windows(length, length, facts["shortest"], skip_quiet=True, skip_tail=tail)
    return PretrainedTrunk(path, windows, "features", run, note=facts["note"])


def _converted(
    name: str, found: Path, rate: int, chunk_seconds: float | None, tensor: str
) -> tuple[Any, Windows, str]:
    if name == "yamnet":
        from earmark.backbones import loading, yamnet_int8

        yamnet: Any = loading.build(name, found, chunk_seconds)
        return yamnet_int8.graph(yamnet), yamnet.windows, ""
    if not is_graph(name):
        stage, windows = _as_stage(name, found, chunk_seconds)
        return frozen.trunk_graph(stage, windows, stage.names), windows, ""
    published = PUBLISHED.get(name)
    if not (seconds := published.seconds if published else chunk_seconds):
        raise EarmarkError(f"{found.name} needs `chunk_seconds`, the length of its window.")
    windows = Windows(round(seconds * rate))
    graph, note = onnx_file.cut_to_embedding(found, tensor)
    peak = published.peak if published else None
    return onnx_file.as_trunk(graph, windows.length, peak), windows, note


def _as_stage(name: str, found: Path, chunk_seconds: float | None) -> tuple[Any, Windows]:
    """The PyTorch trunk as a stage with all the outputs of its `describe`."""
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
