"""Published trunks as PyTorch modules, and weights into any module."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from earmark.backbones.base import Trunk
from earmark.backbones.weights import PUBLISHED, is_graph, locate, own_weights
from earmark.errors import EarmarkError


def open_trunk(
    name: str, *, weights: str = "", chunk_seconds: float | None = None, pretrained: bool = True
) -> Trunk:
    """Load a published network as a PyTorch module, to fine-tune or to freeze.

    Args:
        name: "yamnet", "cnn14", or a Hugging Face encoder such as "openai/whisper-tiny".
        weights: A file or folder to use in place of the published weights.
        chunk_seconds: The window's length, for all but YAMNet.
        pretrained: False gives random weights.

    Returns:
        A module from (batch, samples) to (batch, width), in evaluation mode. Its attributes
        `sample_rate`, `windows` and `width` say what it takes and gives.

    Example:
        trunk = em.open_trunk("yamnet")
        network = nn.Sequential(trunk, nn.Linear(trunk.width, len(run.classes)))
    """
    if is_graph(name):
        raise EarmarkError(f"trunk: {name} is a graph, which only 07_train_probe can use.")
    return build(name, locate(name, weights) if pretrained else None, chunk_seconds)


def build(name: str, found: Path | None, chunk_seconds: float | None) -> Trunk:
    if name in PUBLISHED:
        module = importlib.import_module(f"earmark.backbones.{name}")
        trunk = module.build(chunk_seconds).eval()
        return load_weights(trunk, found, name) if found else trunk
    if found is None:
        raise EarmarkError(f"mode: {name} can't be trained from scratch.")
    from earmark.backbones import hub

    with _reading(found, name):
        return hub.build(found, chunk_seconds)


def load_weights[Module: nn.Module](
    module: Module, path: Path | str, name: str = "trunk"
) -> Module:
    """Load every weight of a PyTorch module from a checkpoint, without running pickled code.

    Args:
        module: The network to fill.
        path: A .safetensors or .pth file, or a fold's `trunk` folder.
        name: What to call the network in an error.

    Returns:
        `module`.

    Example:
        trunk = em.load_weights(Vgg(), "outputs/first/members/vgg-16000/fold1/trunk")
    """
    path = own_weights(str(path))
    with _reading(path, name):
        state = read_state(path / "trunk.safetensors" if path.is_dir() else path)
        own = module.state_dict()
        optional = {key: own[key] for key in getattr(module, "optional_keys", ())}
        module.load_state_dict(optional | {key: state[key] for key in own if key in state})
    return module


def read_state(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    state = torch.load(path, map_location="cpu", weights_only=True)
    return state.get("model", state)


def save_weights(module: nn.Module, folder: Path) -> None:
    """Write a folder that `weights` can name."""
    folder.mkdir(parents=True, exist_ok=True)
    if hasattr(module, "extractor"):
        module.save(folder)  # type: ignore[operator]
        return
    state = {key: value.cpu().contiguous().clone() for key, value in module.state_dict().items()}
    (folder / "trunk.safetensors").write_bytes(safetensors.torch.save(state))


@contextmanager
def _reading(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except EarmarkError:
        raise
    except Exception as error:  # a damaged file can fail in any of several libraries
        reason = " ".join(str(error).split())[:200]
        raise EarmarkError(f"{path} does not hold usable {name} weights: {reason}") from error
