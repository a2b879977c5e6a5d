"""A trunk's inner layers over time, for audio of any length. Search by example compares these.

Each output is (1, time, width). The first has a row for every frame, and later ones may have fewer.
"""

from itertools import islice

import onnx
import torch
from torch import Tensor, nn

from earmark.backbones import yamnet_int8 as int8
from earmark.backbones.onnx_file import floats
from earmark.backbones.yamnet import Yamnet

INNER_LAYERS, DEEP_LAYER, DEEP_WEIGHT = (6, 8), 14, 1.5
WHISPER_POOL, WHISPER_SPAN = 8, 3  # Whisper's steps in a frame, and frames in its statistics


@torch.no_grad()
def yamnet_graph(yamnet: Yamnet, *, deep: bool) -> onnx.ModelProto:
    """From windows whose mel frames follow each other. The inner layers keep their frequency axis.

    With `deep` it adds the last layer, which knows everyday sounds at their own speed.
    """
    add = int8.Builder()
    x = add("Transpose", int8.log_mel(add, yamnet.bank), perm=[1, 2, 0, 3])
    x = add("Reshape", x, [1, 1, yamnet.bank.shape[1], -1])
    layers = int8.layers(add, x, yamnet)
    for number, x, steps in islice(layers, DEEP_LAYER if deep else INNER_LAYERS[-1]):
        if number in INNER_LAYERS:
            levels = add("DequantizeLinear", add("Transpose", x, perm=[0, 3, 2, 1]), 1.0)
            values = add("Mul", levels, steps)
            add.output(f"layer{number}", "Sqrt", add("Reshape", values, [0, 0, -1]))
    if deep:
        means = add("ReduceMean", add("Sqrt", x), [2], keepdims=0)
        values = add("Transpose", means, perm=[0, 2, 1])
        add.output("last", "Identity", add("Mul", values, DEEP_WEIGHT))
    for output in add.graph.output:
        output.CopyFrom(floats(output.name, 1, f"{output.name}_time", f"{output.name}_width"))
    add.graph.input.append(floats("samples", "windows", yamnet.windows.length))
    opsets = [onnx.helper.make_opsetid("", 18)]
    return onnx.helper.make_model(add.graph, opset_imports=opsets, ir_version=10)


class WhisperFrames(nn.Module):
    """The mean and spread of the middle and last layers, around each frame."""

    def __init__(self, whisper: nn.Module) -> None:
        super().__init__()
        self.whisper = whisper

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        states, _ = self.whisper.layers(samples)  # type: ignore[operator]
        middle = nn.functional.layer_norm(states[len(states) // 2], states[0].shape[2:])
        return _mean_and_spread(middle), _mean_and_spread(states[-1])


def _mean_and_spread(states: Tensor) -> Tensor:
    moments = torch.cat([states, states.square()], dim=2).transpose(1, 2)
    moments = nn.functional.avg_pool1d(moments, WHISPER_POOL)
    moments = nn.functional.avg_pool1d(moments, WHISPER_SPAN, 1, 1, count_include_pad=False)
    mean, square = moments.transpose(1, 2).chunk(2, dim=2)
    return torch.cat([mean, (square - mean.square()).relu().sqrt()], dim=2)
