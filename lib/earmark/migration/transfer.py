"""A trunk and classifier of format 1, from their weights."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from earmark.backbones import loading
from earmark.backbones.base import mel_spectrogram
from earmark.inference.windows import Windows
from earmark.training import frozen
from earmark.training.model import Model
from earmark.training.torch_adapter import TorchStage


class _Vgg(nn.Module):
    windows = Windows(16000)

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.mel = mel_spectrogram(16000, n_fft=256, hop=160, bands=40)
        self.layers = nn.Sequential()
        for pair, (inputs, width) in enumerate(zip((1, *widths), widths, strict=False)):
            for channels in (inputs, width):
                self.layers.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
                self.layers.extend([nn.BatchNorm2d(width), nn.ReLU()])
            self.layers.append(nn.MaxPool2d((2, 2) if pair < 5 else (1, 3)))

    def forward(self, samples: Tensor) -> Tensor:
        return self.layers(torch.log(self.mel(samples)[:, None, :, :100] + 1e-6)).flatten(1)


class _Described(nn.Module):
    """Gives the embedding, and the features that a ridge head was fitted on."""

    def __init__(self, trunk: Any) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        if not hasattr(self.trunk, "extractor"):
            own = self.trunk.describe(samples) if hasattr(self.trunk, "describe") else {}
            embedding = own["embedding"] if own else self.trunk(samples)
            return embedding, own.get("features", embedding).clone()
        length = samples.shape[1]
        if whole := getattr(self.trunk.extractor, "n_samples", 0):  # Whisper's input was padded
            samples = nn.functional.pad(samples, (0, whole))[:, :whole]
        elif self.trunk.longest < math.inf:
            samples = samples[:, : round(self.trunk.longest * self.trunk.sample_rate) + 1]
        (_, *states), pooled = self.trunk.layers(samples)
        unpadded = (states[0].shape[1] * length + whole - 1) // whole if whole else None
        means = [x[:, :unpadded].mean(dim=1) for x in states]
        embedding = means[-1] if pooled is None else pooled
        parts = [embedding, means[len(means) // 3], means[2 * len(means) // 3]]
        scaled = [nn.functional.layer_norm(x, (self.trunk.width,)) for x in parts]
        return embedding, torch.cat(scaled, dim=1)


@cache
def _trunk(place: Path, name: str, seconds: float | None, widths: tuple[int, ...]) -> frozen.Frozen:
    trunk: Any
    if name == "hub":
        from earmark.backbones.hub import read_encoder

        trunk = read_encoder(place)
        length = round((seconds or 10) * trunk.sample_rate)
        trunk.windows = Windows(length, shortest=min(length, trunk.sample_rate // 2))
    elif name == "vgg":
        trunk = loading.load_weights(_Vgg(widths), place)
    else:
        trunk = loading.build(name, place, seconds)
    stage = TorchStage(_Described(trunk.eval()), ["embedding", "features"])
    return frozen.Frozen(
        frozen.cached(frozen.trunk_graph(stage, trunk.windows, stage.names)), trunk.windows
    )


def model_of(folder: Path, card: dict[str, Any]) -> Model:
    design, ridge = card["design"], card["head"]["ridge"]
    place, widths = (folder / card["trunk"]).resolve(), tuple(design.get("widths", ()))
    trunk = _trunk(place, design["name"], design["chunk_seconds"], widths)
    state, head = loading.read_state(folder / "head.safetensors"), nn.Sequential()
    for at in range(0, len(state), 2):
        head.extend([nn.Linear(*state[f"{at}.weight"].T.shape), nn.ReLU()])
    head[:-1].load_state_dict(state)
    windows = Windows(**vars(trunk.windows) | {"skip_quiet": ridge})
    first = frozen.Frozen(trunk.graph, windows, "features" if ridge else "embedding")
    return Model(first, head[:-1], logits=True, pooling=card["head"]["pooling"], pool_logits=ridge)
