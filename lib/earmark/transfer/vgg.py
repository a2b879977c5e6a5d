"""Khadkevich's 12-layer VGG, from one second of audio to an embedding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from earmark.errors import EarmarkError
from earmark.transfer.trunk import MelPower, Trunk


class Vgg(Trunk):
    sample_rate = chunk_samples = shortest = 16000
    hop_samples = 8000

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        if len(widths) != 6:
            raise EarmarkError(f"widths: the VGG has six pairs of layers, not {len(widths)}.")
        self.width = widths[-1]
        self.mel = MelPower(self.sample_rate, 256, 160, 40, 0, 8000)
        self.layers = nn.Sequential()
        for pair, (inputs, width) in enumerate(zip((1, *widths), widths, strict=False)):
            for channels in (inputs, width):
                convolution = nn.Conv2d(channels, width, 3, padding=1, bias=False)
                self.layers.extend([convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
            self.layers.append(nn.MaxPool2d((2, 2) if pair < 5 else (1, 3)))

    def features(self, chunks: Tensor) -> Tensor:
        """(chunks, 16000) to (chunks, 1, 40 bands, 100 frames)."""
        return torch.log(self.mel(chunks)[:, :100] + 1e-6).mT[:, None]

    def network(self, features: Tensor) -> Tensor:
        return self.layers(features).flatten(1)
