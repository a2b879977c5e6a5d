"""PANNs Cnn14 (Kong et al.), a VGG trained on AudioSet, under the published checkpoint's keys."""

import torch
from torch import Tensor, nn

from earmark.backbones.base import Trunk, mel_spectrogram
from earmark.inference.windows import Windows

WIDTHS = (64, 128, 256, 512, 1024, 2048)


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.bn2(self.conv2(torch.relu_(self.bn1(self.conv1(x))))))


class Cnn14(Trunk):
    sample_rate = 32000
    width = 2048

    def __init__(self, chunk_seconds: float | None = None) -> None:
        super().__init__()
        length = round(max(chunk_seconds or 1, 0.32) * self.sample_rate)
        self.windows = Windows(length, shortest=min(length, self.sample_rate))
        self.mel = mel_spectrogram(
            self.sample_rate, n_fft=1024, hop=320, bands=64, low=50, high=14000
        )
        self.bn0 = nn.BatchNorm2d(64)
        for number, sizes in enumerate(zip((1, *WIDTHS), WIDTHS, strict=False), 1):
            self.add_module(f"conv_block{number}", _Block(*sizes))
        self.fc1 = nn.Linear(self.width, self.width)

    def forward(self, samples: Tensor) -> Tensor:
        decibels = 10 * torch.log10(self.mel(samples).clamp(min=1e-10))
        x = self.bn0(decibels[..., None]).permute(0, 3, 2, 1)  # (windows, 1, frames, bands)
        for number in range(1, 7):
            x = self.get_submodule(f"conv_block{number}")(x)
            x = nn.functional.avg_pool2d(x, 2) if number < 6 else x.mean(dim=3)
        return torch.relu(self.fc1(x.amax(dim=2) + x.mean(dim=2)))


build = Cnn14
