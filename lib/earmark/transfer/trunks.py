"""Making, loading and saving trunks."""

import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from earmark.errors import EarmarkError
from earmark.system.files import atomic_write
from earmark.transfer.backend import device
from earmark.transfer.cnn14 import Cnn14
from earmark.transfer.trunk import Trunk
from earmark.transfer.vgg import Vgg
from earmark.transfer.weights import RATES, locate, require_fit
from earmark.transfer.yamnet import Yamnet

SAVED = "trunk.safetensors"


@dataclass(frozen=True)
class Loaded:
    """A trunk, with the `design` that rebuilds it and the weights that it began with."""

    network: Trunk
    design: dict[str, Any]
    origin: str
    fingerprint: str

    def summary(self) -> dict[str, str]:
        trunk = self.network
        return {
            "trunk": self.design["name"],
            "weights": self.origin,
            "fingerprint of the weights": self.fingerprint or "none",
            "parameters": f"{sum(p.numel() for p in trunk.parameters()):,}",
            "chunks": f"{trunk.chunk_samples / trunk.sample_rate:.2f} s, "
            f"every {trunk.hop_samples / trunk.sample_rate:.2f} s, at {trunk.sample_rate} Hz",
            "embedding": f"{trunk.width} values",
        }


def open_trunk(
    name: str,
    *,
    mode: str,
    sample_rate: int,
    head: str = "mlp",
    weights: str = "",
    widths: Sequence[int] = (),
    chunk_seconds: float | None = None,
    seed: int = 0,
) -> Loaded:
    """The named trunk: pretrained, or random only if `mode` is "scratch"."""
    found = None if mode == "scratch" else locate(name, weights)
    require_fit(name, found, mode=mode, head=head, sample_rate=sample_rate)
    design: dict[str, Any] = {
        "name": name if name in RATES else "hub",
        "chunk_seconds": chunk_seconds,
    }
    design |= {"widths": list(widths)} if name == "vgg" else {}
    torch.manual_seed(seed)
    network = build(design, found.path if found else None)
    if found is None:
        return Loaded(network, design, "random, to be trained from scratch", "")
    return Loaded(network, design, found.credit, found.fingerprint())


def build(design: dict[str, Any], path: Path | None) -> Trunk:
    """The trunk, in evaluation mode, with every one of its weights from `path`."""
    name, place = design["name"], device()
    trunk: Trunk
    try:
        if name == "hub":
            from earmark.transfer.hub import HubEncoder

            return HubEncoder(Path(str(path)), design["chunk_seconds"]).to(place).eval()
        trunk = (
            Vgg(design["widths"])
            if name == "vgg"
            else Yamnet()
            if name == "yamnet"
            else Cnn14(design["chunk_seconds"])
        )
        if path:
            state = _read_state(path / SAVED if path.is_dir() else path)
            trunk.load_state_dict({key: state[key] for key in trunk.state_dict() if key in state})
    except Exception as error:  # a damaged file can fail in any of several libraries
        if path is None:
            raise
        reason = " ".join(str(error).split())[:200]
        raise EarmarkError(f"{path} does not hold usable {name} weights: {reason}") from error
    return trunk.to(place, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    state = torch.load(path, map_location="cpu", weights_only=True)
    return state.get("model", state)


def save_state(module: torch.nn.Module, path: Path) -> None:
    state = {key: value.cpu().contiguous() for key, value in module.state_dict().items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(state))


def save_trunk(trunk: Loaded, folder: Path) -> None:
    """Write the trunk into a folder that `build` reads. Folds may race to write a frozen one."""
    if folder.exists():
        return
    scratch = folder.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if trunk.design["name"] == "hub":
            trunk.network.save(scratch)  # type: ignore[operator]
        else:
            save_state(trunk.network, scratch / SAVED)
        with suppress(OSError):
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
