"""YAMNet as an ONNX graph with 8-bit convolutions, which is how `frozen_trunk` runs it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from earmark.backbones.onnx_file import floats
from earmark.backbones.yamnet import FRAMES, HOP, LOG_OFFSET, N_FFT, TAPS, WINDOW, Yamnet
from earmark.data.mel import hann
from earmark.readers import synth

PHASES = 16  # the Fourier transform is split into this many short ones
MEL_STEP, MEL_ZERO = 0.05, 138  # 8 bits then span log-mel values from silence to a full-scale tone
# Without VNNI, a CPU adds pairs of products in 16 bits. With 7-bit weights they can't overflow.
MOST_WEIGHT = 63
UNCLIPPED = 0.95  # the share of generated windows whose peaks are within range
EQUALISING = 0.7  # 1 would give each channel its own range, and 0 its layer's
# Later layers are up to 30 times as active on outdoor noise as on music, so no fixed range suits
# both. There, each position's inputs are scaled to their own peak as the graph runs.
LAST_CALIBRATED = 11


class Builder:
    """Calling it adds a node, and names its result. An input is such a name, or a constant."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="yamnet")

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(np.asarray(x)) for x in inputs]
        result = f"{operator}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, values: np.ndarray) -> str:
        values = values.astype(np.float32) if values.dtype == float else values
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def output(self, name: str, operator: str, x: str) -> None:
        self.graph.node.append(helper.make_node(operator, [x], [name]))
        self.graph.output.append(floats(name, "windows", f"{name}_width"))


def log_mel(add: Builder, bank: np.ndarray) -> str:
    """`Yamnet.log_mel` as (windows, 1, bands, frames), by one step of Cooley and Tukey's FFT.

    Every `PHASES`th sample of a frame goes through a short transform. A second transform, across
    the phases, turns its bin k into the bins k, k + short, k + 2 short and so on.
    """
    short, phases = N_FFT // PHASES, np.arange(PHASES)
    bins = np.arange(short // 2 + 1)[:, None] + short * phases  # the others mirror these
    turns = np.exp(-2j * np.pi * bins[:, :1] * np.arange(WINDOW // PHASES) / short)
    first = turns * hann(WINDOW).reshape(-1, PHASES).T[:, None]  # (phases, k, samples)
    first = np.stack([first.real, first.imag], 2).reshape(-1, 1, WINDOW // PHASES)
    second = np.exp(-2j * np.pi * bins[..., None] * phases / N_FFT)  # (k, bins, phases)
    second = np.block([[second.real, -second.imag], [second.imag, second.real]])
    bins = np.minimum(bins, N_FFT - bins).ravel()
    bank = bank[bins] / np.bincount(bins)[bins, None]  # a few bins appear twice

    x = add("Transpose", add("Reshape", "samples", [0, -1, PHASES]), perm=[0, 2, 1])
    x = add("Conv", x, first, group=PHASES, strides=[HOP // PHASES])
    x = add("Transpose", add("Reshape", x, [0, PHASES, -1, FRAMES]), perm=[0, 2, 1, 3])
    x = add("MatMul", second, add("Reshape", x, [0, -1, 2 * PHASES, FRAMES]))
    x = add("Reshape", add("Mul", x, x), [0, -1, 2, PHASES * FRAMES])
    x = add("Reshape", add("Sqrt", add("MatMul", np.ones((1, 2)), x)), [0, 1, -1, FRAMES])
    return add("Log", add("Add", add("MatMul", bank.T, x), LOG_OFFSET))


def _generated_sounds(length: int) -> torch.Tensor:
    """Windows of each synthetic sound at several pitches, from clean to buried in noise."""
    random, windows = np.random.default_rng(0), []
    for sound in synth.TARGET + synth.SOURCE:
        for step in (1, 2, 2, 3, 3, 3, 4, 6):
            t = np.arange(length * step) / synth.RATE
            samples = sound(t, random)[::step]
            noise = synth.noise(t[:length], random, 10 ** random.uniform(2.5, 4), 3)
            samples = samples + samples.std() * 10 ** random.uniform(-2.5, 1) * noise
            windows.append(samples / np.abs(samples).max() * 10 ** random.uniform(-1, 0))
    return torch.tensor(np.array(windows), dtype=torch.float32)


def _steps(activations: torch.Tensor) -> np.ndarray:
    """For each channel, what one of its 255 levels stands for, so coarsely that machines agree."""
    peaks = np.quantile(activations.amax(dim=(2, 3)).double().numpy(), UNCLIPPED, axis=0) + 1e-6
    ranges = np.maximum(peaks, peaks.mean()) ** EQUALISING * peaks.max() ** (1 - EQUALISING)
    return 2 ** (np.ceil(4 * np.log2(ranges)) / 4) / 255


def _unit(add: Builder, x: str, unit: Any, given: np.ndarray, made: np.ndarray | None) -> str:
    """From levels of the steps `given` to levels of the steps `made`, or else floats to floats."""
    conv = torch.nn.utils.fuse_conv_bn_eval(unit.conv, unit.bn)  # transposed next, as its input is
    weights = conv.weight.mT.double().numpy() * given.reshape(-1, conv.weight.shape[1], 1, 1)
    bias, most = conv.bias.double().numpy(), MOST_WEIGHT if conv.groups == 1 else 127
    scales = np.abs(weights).max(axis=(1, 2, 3)) / most + np.abs(bias) / 2**30 + 1e-30
    levels = np.round(weights / scales[:, None, None, None]).astype(np.int8)
    pads = (0, 0, 1, 1) if conv.stride[0] == 2 else conv.padding * 2
    shape = {"group": conv.groups, "strides": conv.stride, "pads": pads}
    if made is not None:  # clipping to 8 bits is the ReLU
        zero, bias = MEL_ZERO if conv.in_channels == 1 else 0, np.round(bias / scales)
        inputs = (x, 1.0, np.uint8(zero), levels, scales / made, np.int8(0), 1.0, np.uint8(0))
        return add("QLinearConv", *inputs, bias.astype(np.int32), **shape)
    if conv.groups > 1:
        return add("Relu", add("Conv", x, weights, bias, **shape))
    step = add("Add", add("Div", add("ReduceMax", x, [1]), 255.0), 1e-12)
    x = add("QuantizeLinear", add("Mul", x, add("Reciprocal", step)), 1.0)
    x, step = (add("Transpose", own, perm=[0, 2, 3, 1]) for own in (x, step))
    x = add("MatMulInteger", x, levels[..., 0, 0].T)
    x = add("Mul", add("Mul", add("Cast", x, to=onnx.TensorProto.FLOAT), step), scales)
    return add("Transpose", add("Relu", add("Add", x, bias)), perm=[0, 3, 1, 2])


@torch.no_grad()
def layers(add: Builder, x: str, yamnet: Yamnet) -> Iterator[tuple[int, str, np.ndarray]]:
    """Add the layers to a log-mel spectrogram. Gives each one's number, output and steps."""
    x, steps = add("QuantizeLinear", x, MEL_STEP, np.uint8(MEL_ZERO)), np.array([MEL_STEP])
    activations = yamnet.log_mel(_generated_sounds(yamnet.windows.length))
    unit: Any
    for number in range(1, 15):
        for unit in yamnet.get_submodule(f"layer{number}").children():
            made = _steps(activations := unit(activations)) if number <= LAST_CALIBRATED else None
            x = _unit(add, x, unit, steps, made)
            steps = np.ones(unit.conv.out_channels) if made is None else made
        if number == LAST_CALIBRATED:
            x = add("DequantizeLinear", x, 1.0)
        yield number, x, steps


def graph(yamnet: Yamnet) -> onnx.ModelProto:
    """The outputs of `Yamnet.describe`, from (windows, 15600) "samples"."""
    add, parts = Builder(), []
    for number, x, steps in layers(add, log_mel(add, yamnet.bank), yamnet):
        if number in TAPS:
            values = add("DequantizeLinear", x, 1.0) if number < LAST_CALIBRATED else x
            course = add("ReduceMean", add("Transpose", values, perm=[0, 2, 3, 1]), [1], keepdims=0)
            for pool in ("ReduceMean", "ReduceMax"):
                parts.append(add("Mul", add(pool, course, [1], keepdims=0), steps))
    weights, bias = yamnet.classifier.weight[:1].T.numpy(), yamnet.classifier.bias[:1].numpy()
    add.output("embedding", "Identity", parts[-2])
    add.output("features", "Sqrt", add("Concat", *parts, axis=1))
    add.output("speech", "Sigmoid", add("Gemm", parts[-2], weights, bias))
    add.graph.input.append(floats("samples", "windows", yamnet.windows.length))
    return helper.make_model(add.graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
