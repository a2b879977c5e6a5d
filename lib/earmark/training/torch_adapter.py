"""Training a PyTorch module, running it, and converting it to ONNX."""

import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from torch import nn
from torch.utils.weak import WeakTensorKeyDictionary
from xxhash import xxh3_64_hexdigest

from earmark.backbones.loading import save_weights
from earmark.errors import EarmarkError
from earmark.system import hardware
from earmark.system.files import cache_path, code_digest, digest
from earmark.training import stages
from earmark.training.batches import Batch
from earmark.training.loop import Arrays, loss_extras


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


def _on_device(values: Any) -> Any:
    """An array or a tuple of arrays as tensors: float32, except for class numbers."""
    if isinstance(values, tuple | list):
        return tuple(map(_on_device, values))
    tensor = torch.as_tensor(values).to(device())
    return tensor if tensor.dtype == torch.int64 and tensor.ndim == 1 else tensor.float()


class TorchLearner:
    """A PyTorch network with its loss and optimiser, for `run.fit` to train.

    Args:
        model: Any module. It is moved to the GPU if there is one.
        loss: `loss(outputs, targets)` returns the mean loss, or one for each example. `outputs` is
            a tuple if the network returns one. A loss with a parameter named `verified` gets the
            (batch,) flags of verified labels, and one named `done` gets the progress, 0 to 1.
        optimiser: The schedule sets the learning rate of its first parameter group. Other groups
            keep their ratio to that one.
        precision: "float32", "bfloat16", or "auto" for bfloat16 where the hardware has it.

    Example:
        optimiser = torch.optim.AdamW(network.parameters())
        learner = em.TorchLearner(network, nn.CrossEntropyLoss(), optimiser)
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[..., torch.Tensor],
        optimiser: torch.optim.Optimizer,
        precision: str = "auto",
    ) -> None:
        self.model, self.parts, self.optimiser = model.to(device()), [model], optimiser
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):  # the layout in which convolutions are fastest
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.loss = loss.to(device()) if isinstance(loss, nn.Module) else loss
        optimised = {id(weight) for group in optimiser.param_groups for weight in group["params"]}
        self.variables = [*model.parameters(), *model.buffers()]
        if optimised.isdisjoint(map(id, self.variables)):
            raise EarmarkError("The optimiser was made for another network. Make it again.")
        for group in optimiser.param_groups:
            group.setdefault("ratio", group["lr"] / optimiser.param_groups[0]["lr"])
        on_gpu = device().type == "cuda"
        native = torch.cuda.is_bf16_supported(False) if on_gpu else hardware.cpu_has_bf16()
        self.reduced = native if precision == "auto" else precision == "bfloat16"

    def step(self, batch: Batch, rate: float, done: float) -> tuple[float, np.ndarray]:
        inputs, targets = _on_device(batch.inputs), _on_device(batch.targets)
        verified = torch.as_tensor(batch.verified).to(device())
        extras = loss_extras(self.loss, verified=verified, done=done)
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
        generators = [torch.get_rng_state()]
        if device().type == "cuda":
            generators.append(torch.cuda.get_rng_state())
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

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)


class _Chosen(nn.Module):
    """A module cut down to the outputs that a stage uses."""

    def __init__(self, inner: nn.Module, count: int, framewise: bool) -> None:
        super().__init__()
        self.inner, self.count, self.framewise = inner, count, framewise

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return stages.chosen_outputs(self.inner(x), framewise=self.framewise)[: self.count]


class _Recorder(torch.overrides.TorchFunctionMode):
    """Lists the torch calls that are made, and their arguments. `known` tensors appear by name."""

    def __init__(self, known: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.names = WeakTensorKeyDictionary()
        for name, tensor in known.items():
            self.names[tensor] = f"{name} {tensor.shape} {tensor.dtype}"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = torch.overrides.resolve_name(func) or func.__qualname__
        self.calls.append(self.describe([name, *args, *(kwargs or {}).items()]))
        result = func(*args, **(kwargs or {}))
        for number, value in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(value, torch.Tensor):
                self.names[value] = f"result {len(self.calls)} {number}"
        return result

    def describe(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self.describe(item) for item in value]
        if isinstance(value, torch.Tensor):
            return self.names.get(value) or self.describe(value.numpy(force=True))
        if isinstance(value, np.ndarray):
            return f"{value.shape} {value.dtype} {xxh3_64_hexdigest(value.tobytes())}"
        return repr(value)


class TorchStage:
    """A module as a stage of a `Model`. With several `names`, it returns a tuple of that many."""

    def __init__(
        self, module: nn.Module, names: Sequence[str] = ("y",), framewise: bool = False
    ) -> None:
        self.module, self.names = _Chosen(module, len(names), framewise), list(names)
        self.variables = [weight for weight in module.parameters() if weight.requires_grad]

    @contextmanager
    def _evaluating(self) -> Iterator[nn.Module]:
        """Each layer gets its mode back, since this may be called inside a training loop."""
        modes = [(layer, layer.training) for layer in self.module.modules()]
        try:
            with torch.no_grad():
                yield self.module.to(device()).eval()
        finally:
            for layer, mode in modes:
                layer.training = mode

    def _weights(self) -> dict[str, torch.Tensor]:
        kinds = (self.module.named_parameters, self.module.named_buffers)
        return {name: x for named in kinds for name, x in named(remove_duplicate=False)}

    def outputs(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        with self._evaluating() as module:
            results = module(_on_device(inputs))
        return {name: x.float().cpu().numpy() for name, x in zip(self.names, results, strict=True)}

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.outputs(inputs)[self.names[0]]

    def architecture(self, examples: list[np.ndarray]) -> str:
        """A fingerprint of all that the module computes, but not of its weights' values."""
        with self._evaluating() as module:
            given = {f"input {n}": _on_device(x) for n, x in enumerate(examples)}
            with _Recorder(self._weights() | given) as recorder:
                results = [module(x) for x in given.values()]
        code = [torch.__version__, code_digest(__file__), stages.OPSET]
        return digest(recorder.calls, recorder.describe(results), self.names, code)

    def to_onnx(self, examples: list[np.ndarray], opset: int) -> onnx.ModelProto:
        """Exporting takes seconds, so folds share one graph and each puts in its own weights."""
        path = cache_path("fetched", f"architecture-{self.architecture(examples)}.onnx")
        graph, weights = onnx.ModelProto(), self._weights()
        with suppress(OSError, DecodeError):
            graph.ParseFromString(path.read_bytes())
        if not graph.opset_import:  # the last field of a whole file
            stages.save_graph(graph := self._export(examples, opset), path)
        for end in graph.graph.input[1:]:
            values = weights[end.name].numpy(force=True)
            graph.graph.initializer.append(onnx.numpy_helper.from_array(values, end.name))
        del graph.graph.input[1:]
        return graph

    def _export(self, examples: list[np.ndarray], opset: int) -> onnx.ModelProto:
        """The graph with its weights as further inputs, so that optimising can't fold them in."""
        sizes = enumerate(stages.common_shape(examples))
        torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no fused transformer layer
        with self._evaluating() as module, _silence():
            program: Any = torch.onnx.export(
                module if device().type == "cpu" else copy.deepcopy(module).cpu(),
                (torch.as_tensor(examples[0]).float(),),
                dynamic_shapes=[{n: torch.export.Dim.DYNAMIC for n, size in sizes if not size}],
                output_names=self.names,
                opset_version=opset,
                optimize=False,
            )
            graph = program.model.graph
            for name in sorted(graph.initializers.keys() & self._weights().keys()):
                graph.inputs.append(weight := graph.initializers.pop(name))
                weight.const_value = None
            _optimise(program)
        for node in graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with the paths of this machine
        return program.model_proto

    def save_weights(self, folder: Path) -> None:
        save_weights(self.module.inner, folder)


def _optimise(program: Any) -> None:
    """Without onnxscript's rules for no-ops, which take `x + 1e-8` for `x`, and so make log(0)."""
    from onnxscript import rewriter

    rules = [rule for rule in rewriter._DEFAULT_REWRITE_RULES if rule not in rewriter._no_op.rules]
    with mock.patch.object(rewriter, "_DEFAULT_REWRITE_RULES", rules):
        program.optimize()


@contextmanager
def _silence() -> Iterator[None]:
    sink, before = io.StringIO(), logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(before)
