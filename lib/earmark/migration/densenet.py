"""A DenseNet of format 1, from the weights in its model.keras. This needs no TensorFlow."""

import json
import zipfile
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor, nn
from torch.nn import functional

from earmark.backbones.base import MelBands
from earmark.data.mel import Mel, fourier_kernel, hann
from earmark.inference.windows import Windows
from earmark.training.model import Model


class _Saved(nn.Module):
    """`layers` has each layer's variables, in the order that the layer made them."""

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


def model_of(folder: Path, card: dict[str, Any]) -> Model:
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
