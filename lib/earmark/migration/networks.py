"""The networks of format 1, which saved weights and no graphs, as models."""

import json
import math
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor, nn
from torch.nn import functional

from earmark.backbones import loading
from earmark.backbones.base import MelBands, Trunk, mel_spectrogram
from earmark.data.mel import Mel, fourier_kernel, hann
from earmark.inference.windows import Windows
from earmark.training import frozen
from earmark.training.model import Model
from earmark.training.torch_adapter import TorchStage


def model_of(folder: Path, card: dict[str, Any]) -> Model:
    """The model of one fold, from its folder and its model.json."""
    return _densenet(folder, card) if card["kind"] == "densenet" else _transfer(folder, card)


class _Saved(nn.Module):
    """A DenseNet, rebuilt in PyTorch from its model.keras, so that TensorFlow is not needed.

    `layers` has each layer's variables, in the order that the layer made them.
    """

    def __init__(self, design: dict[str, Any], layers: dict[str, list[Tensor]]) -> None:
        super().__init__()
        self.design, self.layers = design, layers

    def norm(self, x: Tensor, name: str) -> Tensor:
        gamma, beta, mean, variance = self.layers[name]
        return functional.batch_norm(x, mean, variance, gamma, beta, eps=1e-3)


def _convolve(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    margins = (int(kernel.size(0)) // 2, int(kernel.size(1)) // 2)
    return functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias, padding=margins)


class _Body(_Saved):
    def __init__(self, design: dict[str, Any], layers: dict[str, list[Tensor]]) -> None:
        super().__init__(design, layers)
        mel = Mel(*(design[key] for key in ("sample_rate", "n_fft", "hop", "bands")))
        kernel = fourier_kernel(hann(mel.n_fft), mel.n_fft)
        self.mel = MelBands(kernel, mel.bank, mel.hop, power=1, centred=False)

    def forward(self, samples: Tensor) -> Tensor:
        design, x = self.design, self.norm(samples[:, None], "wave_norm")
        if logmel := design["frontend"] == "logmel":
            x = self.mel(functional.pad(x[:, 0], (0, design["n_fft"] - 1))) + design["noise_floor"]
            x = 10 * torch.log10(x.clamp(min=1e-5))
            x = torch.maximum(x, x.amax(dim=(1, 2), keepdim=True) - 80)
            x = self.norm(x, "band_norm").transpose(1, 2)
        x, (filters, bias) = x[:, None], self.layers["stem"]
        if design["contrast_stem"]:
            filters = filters - filters.mean(dim=(0, 1), keepdim=True)
        x = torch.cat([x, _convolve(x, filters, bias)], dim=1)
        for number in range(len(design["widths"])):
            name = f"dense_modules/dense_module_{number}".removesuffix("_0")  # as Keras numbers
            own = self.layers[name]
            y = _convolve(self.norm(x, f"{name}/first_norm").relu(), *own[:2])
            y = _convolve(self.norm(y, f"{name}/second_norm").relu(), *own[2:4])
            if design["squeeze_excite"]:
                gate = ((y.mean(dim=(2, 3)) @ own[4] + own[5]).relu() @ own[6] + own[7]).sigmoid()
                y = y * gate[:, :, None, None]
            x = functional.max_pool2d(
                torch.cat([x, y], dim=1), (2 if logmel else 1, 2), ceil_mode=True
            )
        return self.norm(x, "last_norm").relu().mean(dim=(2, 3))


class _Heads(_Saved):
    def forward(self, embedding: Tensor) -> Tensor:
        kernels, biases = self.layers["heads"]
        logits = embedding @ kernels.transpose(0, 1) + biases[:, None]  # heads, windows, classes
        if self.design["refitted"]:  # the heads are then identical
            return logits[0]
        return (logits.sigmoid() if self.design["multilabel"] else logits.softmax(2)).mean(dim=0)


def _densenet(folder: Path, card: dict[str, Any]) -> Model:
    layers: dict[str, list[Tensor]] = {}

    def collect(name: str, item: Any) -> None:
        if name.endswith("/vars") and len(item):
            values = [torch.tensor(item[str(n)][()]) for n in range(len(item))]
            layers[name.removesuffix("/vars")] = values

    with zipfile.ZipFile(folder / "model.keras") as saved:
        design = json.loads(saved.read("config.json"))["config"] | card
        with saved.open("model.weights.h5") as file, h5py.File(file) as weights:
            weights.visititems(collect)
    for name, saved_as in (("wave_norm", "batch_norm"), ("stem", "stem"), ("heads", "heads")):
        layers.setdefault(name, layers.get(f"layers/{saved_as}", []))
    crop = card["crop_samples"]
    length = max(crop, 30 * card["sample_rate"]) if card["inference"] == "whole" else crop
    windows = Windows(length, shortest=crop, skip_quiet=True)
    stages = _Body(design, layers), _Heads(design, layers)
    return Model(*stages, windows=windows, pool_logits=card["refitted"])


class _Vgg(Trunk):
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
            own = self.trunk.describe(samples)
            return own["embedding"], own["features"].clone()
        length = samples.shape[1]
        if whole := getattr(self.trunk.extractor, "n_samples", 0):  # Whisper's input was padded
            samples = functional.pad(samples, (0, whole))[:, :whole]
        elif self.trunk.longest < math.inf:
            samples = samples[:, : round(self.trunk.longest * self.trunk.sample_rate) + 1]
        (_, *states), pooled = self.trunk.layers(samples)
        unpadded = (states[0].shape[1] * length + whole - 1) // whole if whole else None
        means = [x[:, :unpadded].mean(dim=1) for x in states]
        embedding = means[-1] if pooled is None else pooled
        parts = [embedding, means[len(means) // 3], means[2 * len(means) // 3]]
        scaled = [functional.layer_norm(x, (self.trunk.width,)) for x in parts]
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
    graph = frozen.trunk_graph(stage, trunk.windows, stage.names)
    return frozen.Frozen(frozen.cached(graph), trunk.windows)


def _transfer(folder: Path, card: dict[str, Any]) -> Model:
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
