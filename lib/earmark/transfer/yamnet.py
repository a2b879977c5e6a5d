"""Google's YAMNet, a MobileNet trained on AudioSet, under the PyTorch port's keys."""

from collections import OrderedDict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from earmark.transfer.trunk import Trunk

WIDTHS = (64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024)
TAPS = (6, 8, 10, 13, 14)


def _mel_bank() -> Tensor:
    """(257, 64) triangles that are linear on the HTK mel scale and peak at 1."""
    bins = 1127 * np.log1p(np.linspace(0, 8000, 257)[:, None] / 700)
    edges = 1127 * np.linspace(np.log1p(125 / 700), np.log1p(7500 / 700), 66)
    rising = (bins - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - bins) / (edges[2:] - edges[1:-1])
    return torch.tensor(np.minimum(rising, falling).clip(min=0), dtype=torch.float32)


class _Unit(nn.Module):
    """Convolution, BN and ReLU, with TensorFlow's `same` padding on sizes that halve evenly."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, groups: int = 1) -> None:
        super().__init__()
        padding = size // 2 if stride == 1 else 0
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding, groups=groups, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-4)

    def forward(self, x: Tensor) -> Tensor:
        if self.conv.stride[0] == 2:
            x = nn.functional.pad(x, (0, 1, 0, 1))
        return torch.relu_(self.bn(self.conv(x)))


class Yamnet(Trunk):
    sample_rate = 16000
    chunk_samples = shortest = 15600
    hop_samples = 7680
    width = 1024
    bank: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bank", _mel_bank(), persistent=False)
        self.layer1 = nn.Sequential(OrderedDict(fused=_Unit(1, 32, 3, 2)))
        for number, (inputs, outputs) in enumerate(zip((32, *WIDTHS), WIDTHS, strict=False), 2):
            stride = 2 if 64 < outputs != inputs else 1
            units: OrderedDict[str, nn.Module] = OrderedDict(
                depthwise_conv=_Unit(inputs, inputs, 3, stride, groups=inputs),
                pointwise_conv=_Unit(inputs, outputs, 1, 1),
            )
            self.add_module(f"layer{number}", nn.Sequential(units))

    def features(self, chunks: Tensor) -> Tensor:
        """(chunks, 15600) samples to (chunks, 1, 96 frames, 64 bands)."""
        frames = chunks.unfold(1, 400, 160) * torch.hann_window(400, device=chunks.device)
        return torch.log(torch.fft.rfft(frames, 512).abs() @ self.bank + 0.001)[:, None]

    def maps(self, features: Tensor) -> Iterator[Tensor]:
        """Each layer's output, as (chunks, channels, time, bands)."""
        x = features
        for layer in self.children():
            x = layer(x)
            yield x

    def network(self, features: Tensor) -> Tensor:
        *_, last = self.maps(features)
        return last.mean(dim=(2, 3))

    def describe(self, chunks: Tensor) -> Tensor:
        """The mean and peak over time of five layers, under a square root.

        The last layer keeps only what tells AudioSet's classes apart. Earlier ones still hold the
        timbre that separates, say, an oboe from a clarinet.
        """
        maps = enumerate(self.maps(self.features(chunks)), 1)
        courses = [x.mean(dim=3) for number, x in maps if number in TAPS]
        return torch.cat([f(x, dim=2) for x in courses for f in (torch.mean, torch.amax)], 1).sqrt()
