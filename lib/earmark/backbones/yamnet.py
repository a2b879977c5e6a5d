"""Google's YAMNet, a MobileNet trained on AudioSet, under the PyTorch port's keys."""

from collections import OrderedDict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from earmark.backbones.base import MelBands, Trunk
from earmark.data.mel import fourier_kernel, hann, triangles
from earmark.inference.windows import Windows

WIDTHS = (64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024)
TAPS = (6, 8, 10, 13, 14)
N_FFT, WINDOW, HOP, FRAMES, LOG_OFFSET = 512, 400, 160, 96, 0.001
POOLS = (nn.functional.avg_pool2d, nn.functional.max_pool2d)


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
    windows = Windows(15600, 7680)
    width = 1024
    optional_keys = ("classifier.weight", "classifier.bias")

    def __init__(self) -> None:
        super().__init__()
        mels = np.log1p(np.linspace(0, 8000, 257) / 700)  # the triangles are linear on HTK's scale
        self.bank = triangles(mels, np.linspace(np.log1p(125 / 700), np.log1p(7500 / 700), 66))
        kernel = fourier_kernel(hann(WINDOW), N_FFT)
        self.mel = MelBands(kernel, self.bank, HOP, power=1, centred=False)
        self.classifier = nn.Linear(self.width, 521).requires_grad_(False)  # AudioSet's classes
        self.classifier.weight.zero_()
        self.classifier.bias.fill_(-10)
        self.layer1 = nn.Sequential(OrderedDict(fused=_Unit(1, 32, 3, 2)))
        for number, (inputs, outputs) in enumerate(zip((32, *WIDTHS), WIDTHS, strict=False), 2):
            stride = 2 if 64 < outputs != inputs else 1
            units: OrderedDict[str, nn.Module] = OrderedDict(
                depthwise_conv=_Unit(inputs, inputs, 3, stride, groups=inputs),
                pointwise_conv=_Unit(inputs, outputs, 1, 1),
            )
            self.add_module(f"layer{number}", nn.Sequential(units))

    def log_mel(self, samples: Tensor) -> Tensor:
        """(windows, 15600) to (windows, 1, 96 frames, 64 bands)."""
        return torch.log(self.mel(samples) + LOG_OFFSET).transpose(1, 2)[:, None]

    def maps(self, samples: Tensor) -> Iterator[Tensor]:
        """Each layer's output, as (windows, channels, time, bands)."""
        x = self.log_mel(samples)
        for number in range(1, 15):
            x = self.get_submodule(f"layer{number}")(x)
            yield x

    def forward(self, samples: Tensor) -> Tensor:
        *_, last = self.maps(samples)
        return last.mean(dim=(2, 3))

    def describe(self, samples: Tensor) -> dict[str, Tensor]:
        """The features are the mean and peak over time of five layers, under a square root.

        The last layer keeps only what tells AudioSet's classes apart. Earlier ones still hold the
        timbre that separates, say, an oboe from a clarinet. "speech" is AudioSet's first class.
        """
        taps = [x for number, x in enumerate(self.maps(samples), 1) if number in TAPS]
        parts = []
        for x, (frames, bands) in zip(taps, [(12, 8), (6, 4), (6, 4), (3, 2), (3, 2)], strict=True):
            course = nn.functional.avg_pool2d(x, (1, bands))
            parts += [pool(course, (frames, 1)).flatten(1) for pool in POOLS]
        speech = parts[-2] @ self.classifier.weight[:1].T + self.classifier.bias[:1]
        features = torch.cat(parts, dim=1).sqrt()
        return {"embedding": parts[-2], "features": features, "speech": speech.sigmoid()}


def build(chunk_seconds: float | None) -> Yamnet:
    """Its window has one length."""
    return Yamnet()
