"""A trunk's inner layers over time, for audio of any length. Search by example compares these."""

from itertools import islice

import torch
from torch import Tensor, nn

from earmark.backbones.hub import Whisper
from earmark.backbones.yamnet import Yamnet

DEEP_WEIGHT = 1.5
MEL_MARGIN = 120  # samples by which YAMNet's mel window outreaches its hop, on each side
WHISPER_POOL, WHISPER_SPAN = 8, 3  # Whisper's steps in a frame, and frames in its statistics


class Frames(nn.Module):
    """(batch, samples) to sets of features as (batch, time, width). The first has every frame.

    With `deep`, YAMNet also gives its last layer, which knows everyday sounds at their own speed.
    """

    def __init__(self, trunk: Yamnet | Whisper, deep: bool) -> None:
        super().__init__()
        self.trunk, self.deep = trunk, deep

    def forward(self, samples: Tensor) -> tuple[Tensor, ...]:
        if isinstance(self.trunk, Yamnet):  # its frequency axis is kept, so that pitch counts
            maps = self.trunk.maps(nn.functional.pad(samples, (MEL_MARGIN, MEL_MARGIN)))
            layers = dict(enumerate(islice(maps, 14 if self.deep else 8), 1))
            found = [layers[number].transpose(1, 2).flatten(2).sqrt() for number in (6, 8)]
            if self.deep:
                found.append(DEEP_WEIGHT * layers[14].sqrt().mean(dim=3).transpose(1, 2))
            return tuple(found)
        states, _ = self.trunk.layers(samples)
        middle = nn.functional.layer_norm(states[len(states) // 2], (self.trunk.width,))
        return _mean_and_spread(middle), _mean_and_spread(states[-1])


def _mean_and_spread(states: Tensor) -> Tensor:
    moments = torch.cat([states, states.square()], dim=2).transpose(1, 2)
    moments = nn.functional.avg_pool1d(moments, WHISPER_POOL)
    moments = nn.functional.avg_pool1d(moments, WHISPER_SPAN, 1, 1, count_include_pad=False)
    mean, square = moments.transpose(1, 2).chunk(2, dim=2)
    return torch.cat([mean, (square - mean.square()).relu().sqrt()], dim=2)
