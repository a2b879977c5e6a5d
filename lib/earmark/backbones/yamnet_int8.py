"""YAMNet as an ONNX graph with 8-bit convolutions, which is how `frozen_trunk` runs it."""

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
MOST_WEIGHT, MOST_DEPTHWISE_WEIGHT = 63, 127
EQUALISING = 0.8  # 1 would give each channel its own range, and 0 its layer's
LEAST_RANGE = 0.25  # of the layer's typical range, for channels that no generated sound excites


class _Builder:
    """Collects a graph. An input is a tensor's name or a constant."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="yamnet")

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(np.asarray(x)) for x in inputs]
        output = output or f"{operator}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, values: np.ndarray) -> str:
        values = values.astype(np.float32) if values.dtype == float else values
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name


def _log_mel(add: _Builder, bank: np.ndarray) -> str:
    """`Yamnet.log_mel` with a quarter of the arithmetic, by one step of Cooley and Tukey's FFT.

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
    """For each channel, the value that one of its 255 levels stands for."""
    peaks = activations.amax(dim=(0, 2, 3)).double().numpy() + 1e-6
    peaks = np.maximum(peaks, LEAST_RANGE * peaks.mean())
    ranges = peaks**EQUALISING * peaks.max() ** (1 - EQUALISING)
    return 2 ** (np.ceil(4 * np.log2(ranges)) / 4) / 255  # so coarse that machines agree


def _convolution(add: _Builder, x: str, unit: Any, given: np.ndarray, made: np.ndarray) -> str:
    """A unit from levels of the steps `given` to levels of the steps `made`, which clips as ReLU."""
    conv = torch.nn.utils.fuse_conv_bn_eval(unit.conv, unit.bn)
    weights = conv.weight.mT.double().numpy() * given.reshape(conv.groups, -1, 1, 1)
    most = MOST_DEPTHWISE_WEIGHT if conv.groups > 1 else MOST_WEIGHT
    bias = conv.bias.double().numpy()
    scales = np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / most, np.abs(bias) / 2**30) + 1e-30
    levels = np.round(weights / scales[:, None, None, None]).astype(np.int8)
    inputs = (x, 1.0, np.uint8(MEL_ZERO if conv.in_channels == 1 else 0))
    inputs += (levels, scales / made, np.int8(0), 1.0, np.uint8(0))
    pads = (0, 0, 1, 1) if conv.stride[0] == 2 else conv.padding * 2
    bias = np.round(bias / scales).astype(np.int32)
    return add("QLinearConv", *inputs, bias, group=conv.groups, strides=conv.stride, pads=pads)


@torch.no_grad()
def graph(yamnet: Yamnet) -> onnx.GraphProto:
    """The outputs of `Yamnet.describe`, from (windows, 15600) "samples"."""
    add, steps, parts = _Builder(), np.array([MEL_STEP]), []
    x = add("QuantizeLinear", _log_mel(add, yamnet.bank), MEL_STEP, np.uint8(MEL_ZERO))
    activations = yamnet.log_mel(_generated_sounds(yamnet.windows.length))
    for number in range(1, 15):
        for unit in yamnet.get_submodule(f"layer{number}").children():
            activations = unit(activations)
            x = _convolution(add, x, unit, steps, steps := _steps(activations))
        if number in TAPS:
            _, channels, frames, bands = activations.shape
            levels = add("DequantizeLinear", add("Transpose", x, perm=[0, 2, 3, 1]), 1.0)
            course = add("MatMul", np.ones((1, bands)) / bands, add("Reshape", levels, [0, bands, -1]))
            course = add("Reshape", course, [0, frames, channels])
            for pool in ("ReduceMean", "ReduceMax"):
                parts.append(add("Mul", add(pool, course, [1], keepdims=0), steps))
    add("Identity", parts[-2], output="embedding")
    add("Sqrt", add("Concat", *parts, axis=1), output="features")
    weights, bias = yamnet.classifier.weight[:1].T.numpy(), yamnet.classifier.bias[:1].numpy()
    add("Sigmoid", add("Gemm", parts[-2], weights, bias), output="speech")
    add.graph.input.append(floats("samples", "windows", yamnet.windows.length))
    for name in ("embedding", "features", "speech"):
        add.graph.output.append(floats(name, "windows", f"{name}_width"))
    return add.graph
