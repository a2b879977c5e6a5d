"""Training any PyTorch module, and making a graph of it."""

import copy
import io
import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from earmark.backbones.loading import save_weights
from earmark.errors import EarmarkError
from earmark.inference.graphs import Graph
from earmark.inference.windows import Windows
from earmark.system import hardware
from earmark.training.batches import Batch
from earmark.training.loop import Arrays, loss_extras
from earmark.training.stages import chosen_outputs


@cache
def device() -> torch.device:
    """The GPU if a convolution really runs on it, and otherwise the CPU."""
    hardware.keep_freed_memory()
    torch.set_num_threads(hardware.threads())
    with suppress(RuntimeError, AssertionError), warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():  # as it is on a card that this build has dropped
            ones = torch.ones(1, 1, 4, 4, device="cuda")
            nn.functional.conv2d(ones, ones).relu().item()
            hardware.record_device(torch.cuda.get_device_name())
            return torch.device("cuda")
    return torch.device("cpu")


def placed(module: nn.Module) -> nn.Module:
    """On the device, with the memory layout that its convolutions are fastest in."""
    for layer in module.to(device()).modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module


def _on_device(values: Any) -> Any:
    """An array or a tuple of arrays as tensors: float32, except for class numbers."""
    if isinstance(values, tuple | list):
        return tuple(map(_on_device, values))
    tensor = torch.as_tensor(values).to(device())
    return tensor if tensor.dtype == torch.int64 and tensor.ndim == 1 else tensor.float()


def output_width(module: nn.Module, windows: Windows) -> int:
    """The length of the vector that a trunk makes of a window."""
    shape = TorchStage(module)(np.zeros((2, windows.shortest or windows.length), np.float32)).shape
    if len(shape) != 2:
        raise EarmarkError(f"The trunk gives the shape {shape}, and not (windows, width).")
    return shape[1]


class TorchLearner:
    """`loss(outputs, targets)` gives each example's loss, or their mean.

    If it has the parameters `verified` or `done`, it gets the batch's flags and the share of the
    training that is over. The schedule sets the learning rate of the optimiser's first group, and
    other groups keep their ratio to it. `precision` "auto" is bfloat16 where that is native.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[..., torch.Tensor],
        optimiser: torch.optim.Optimizer,
        precision: str = "auto",
    ) -> None:
        self.model, self.optimiser = placed(model), optimiser
        self.loss = loss.to(device()) if isinstance(loss, nn.Module) else loss
        self.weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        self.variables = [*model.parameters(), *model.buffers()]
        if not set(map(id, self.weights)) & set(map(id, self.variables)):
            raise EarmarkError("The optimiser was made for another network. Make it again.")
        for group in optimiser.param_groups:
            group.setdefault("ratio", group["lr"] / optimiser.param_groups[0]["lr"])
        on_gpu = device().type == "cuda"
        native = torch.cuda.is_bf16_supported(False) if on_gpu else hardware.cpu_has_bf16()
        self.reduced = native if precision == "auto" else precision == "bfloat16"

    def step(self, batch: Batch, rate: float, done: float) -> tuple[float, np.ndarray]:
        inputs, targets = _on_device(batch.inputs), _on_device(batch.targets)
        extras = loss_extras(
            self.loss, verified=torch.as_tensor(batch.verified).to(device()), done=done
        )
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["ratio"]
        # An interrupt can leave autocast's cache of weights in place, to go stale.
        with torch.autocast(device().type, torch.bfloat16, self.reduced, cache_enabled=False):
            outputs = self.model.train()(inputs)
        losses = self.loss(_on_device(outputs), targets, **extras)
        self.optimiser.zero_grad()
        losses.mean().backward()
        self.optimiser.step()
        kept = (losses != 0).cpu().numpy() if losses.ndim == 1 else np.ones(len(inputs), bool)
        return losses.mean().item(), kept

    def state(self) -> tuple[Arrays, Arrays]:
        """The optimiser's state, whatever it holds, is serialised with the generators' states."""
        generators = [
            torch.get_rng_state(),
            *([torch.cuda.get_rng_state()] if device().type == "cuda" else []),
        ]
        torch.save((self.optimiser.state_dict(), generators), data := io.BytesIO())
        weights = [variable.detach().cpu().numpy().copy() for variable in self.variables]
        return weights, [np.frombuffer(data.getbuffer(), np.uint8)]

    def restore(self, weights: Arrays, optimiser: Arrays | None = None) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            variable.data.copy_(torch.tensor(value))
        if optimiser:
            state, generators = torch.load(io.BytesIO(optimiser[0].data), "cpu", weights_only=True)
            self.optimiser.load_state_dict(state)
            torch.set_rng_state(generators[0])
            if device().type == "cuda" and generators[1:]:
                torch.cuda.set_rng_state(generators[1])

    def reset_optimiser(self) -> None:
        start = vars(self.optimiser).setdefault("earmark_start", self.state()[1])
        self.restore(self.state()[0], start)


class _Chosen(nn.Module):
    """A module cut down to the outputs that a stage uses."""

    def __init__(self, inner: nn.Module, count: int, framewise: bool) -> None:
        super().__init__()
        self.inner, self.count, self.framewise = inner, count, framewise

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return chosen_outputs(self.inner(x), framewise=self.framewise)[: self.count]


class TorchStage:
    """A module as a stage of a `Model`. With `names`, it gives a tuple of those outputs."""

    def __init__(
        self, module: nn.Module, names: Sequence[str] = ("y",), framewise: bool = False
    ) -> None:
        self.module, self.names = _Chosen(module, len(names), framewise), list(names)
        self.variables = [weight for weight in module.parameters() if weight.requires_grad]

    def outputs(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        module = self.module.to(device()).eval()
        with torch.no_grad():
            results = module(torch.as_tensor(inputs).to(device()).float())
        return {name: x.float().cpu().numpy() for name, x in zip(self.names, results, strict=True)}

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.outputs(inputs)[self.names[0]]

    def to_onnx(self, examples: list[np.ndarray], opset: int) -> onnx.ModelProto:
        """Tracing takes a tenth of the time. torch.export is for what tracing gets wrong."""
        module = (
            self.module if device().type == "cpu" else copy.deepcopy(self.module).cpu()
        ).eval()
        sizes = enumerate(zip(*(example.shape for example in examples), strict=True))
        axes = {axis: f"axis{axis}" for axis, size in sizes if len(set(size)) > 1}
        given = (torch.as_tensor(examples[0]).float(),)
        named: dict[str, Any] = {
            "input_names": ["x"],
            "output_names": self.names,
            "opset_version": opset,
        }
        for noisy in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
            logging.getLogger(noisy).setLevel(logging.CRITICAL)
        chatter = io.StringIO()
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(chatter),
            redirect_stderr(chatter),
            torch.no_grad(),
        ):
            with suppress(Exception):
                data: Any = io.BytesIO()
                torch.onnx.export(
                    module, given, data, dynamo=False, dynamic_axes={"x": axes}, **named
                )
                traced = Graph(data.getvalue())({"x": examples[-1].astype(np.float32)})
                own = self(examples[-1])
                if np.abs(traced[self.names[0]] - own).max() <= 0.01 * np.abs(own).max():
                    return onnx.load_from_string(data.getvalue())
            shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)]
            program = torch.onnx.export(
                module, given, dynamic_shapes=shapes, verbose=False, **named
            )
        assert program is not None
        return program.model_proto

    def save_weights(self, folder: Path) -> None:
        save_weights(self.module.inner, folder)
