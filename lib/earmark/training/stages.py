"""A stage: one step of a model, in any framework, that can run and can become an ONNX graph."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import helper

from earmark.backbones.onnx_file import floats
from earmark.errors import EarmarkError
from earmark.system.files import atomic_write, digest

OPSET, IR_VERSION = 18, 10


class Stage(Protocol):
    """`variables` are the weights that training moves."""

    variables: Sequence[Any]

    def __call__(self, inputs: np.ndarray) -> np.ndarray: ...

    def to_onnx(self, examples: list[np.ndarray], opset: int) -> onnx.ModelProto:
        """A graph with one input. An axis in which the examples differ may have any size."""


def as_stage(given: Any) -> Any:
    """A Keras model or PyTorch module behind its adapter. Only a framework in use is imported."""
    if (keras := sys.modules.get("keras")) and isinstance(given, keras.Layer):
        return importlib.import_module("earmark.training.keras_adapter").KerasStage(given)
    if (torch := sys.modules.get("torch")) and isinstance(given, torch.nn.Module):
        return importlib.import_module("earmark.training.torch_adapter").TorchStage(given)
    if not hasattr(given, "to_onnx") and not hasattr(given, "graph"):
        raise EarmarkError(f"A model's stages are Keras models or PyTorch modules, not {given!r}.")
    return given


def converted(stage: Stage, examples: list[np.ndarray]) -> onnx.ModelProto:
    try:
        return stage.to_onnx(examples, OPSET)
    except Exception as error:  # each converter has errors of its own
        reason = " ".join(str(error.__cause__ or error).split())[:400]
        raise EarmarkError(f"The model doesn't convert to ONNX: {reason}") from error


def graph_of(
    nodes: list[onnx.NodeProto], inputs: list[Any], outputs: list[Any], weights: list[Any]
) -> onnx.ModelProto:
    graph = helper.make_graph(nodes, "earmark", inputs, outputs, weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )


def chained(
    graphs: list[onnx.ModelProto],
    source: str,
    examples: list[np.ndarray],
    outputs: dict[str, tuple[int, int, str]],
) -> onnx.ModelProto:
    """The graphs end to end, from the input named `source`.

    Each of `outputs` is (graph, which of its outputs, operator): "Softmax" or "Identity", say.
    """
    nodes, weights, ends, previous = [], [], [], source
    for number, model in enumerate(graphs):
        graph = onnx.compose.add_prefix(model, f"{number}/", inplace=True).graph
        nodes += [helper.make_node("Identity", [previous], [graph.input[0].name]), *graph.node]
        weights += graph.initializer
        ends.append([output.name for output in graph.output])
        previous = ends[-1][0]
    for name, (at, n, operator) in outputs.items():
        if operator == "ReduceMean":  # over time
            weights.append(onnx.numpy_helper.from_array(np.array([1]), "time"))
            nodes.append(helper.make_node(operator, [ends[at][n], "time"], [name], keepdims=0))
        else:
            nodes.append(helper.make_node(operator, [ends[at][n]], [name]))
    sizes = enumerate(zip(*(example.shape for example in examples), strict=True))
    shape = [size[0] if len(set(size)) == 1 else f"axis{axis}" for axis, size in sizes]
    results = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs
    ]
    for result in results:
        if result.name in ("scores", "logits", "embedding"):
            result.CopyFrom(floats(result.name, "axis0", f"{result.name}_width"))
    return graph_of(nodes, [floats(source, *shape)], results, weights)


def content_name(model: onnx.ModelProto) -> str:
    """Equal for graphs of the same operators and weights, whatever a converter named them."""
    import xxhash

    weights = [
        xxhash.xxh3_64_hexdigest(onnx.numpy_helper.to_array(w).tobytes())
        for w in model.graph.initializer
    ]
    nodes = [
        xxhash.xxh3_64_hexdigest(
            node.op_type.encode() + b"".join(sorted(a.SerializeToString() for a in node.attribute))
        )
        for node in model.graph.node
    ]
    ends = [str(end) for end in (*model.graph.input, *model.graph.output)]
    return digest(sorted(weights), sorted(nodes), ends)


def save_graph(model: onnx.ModelProto, path: Path) -> Path:
    with atomic_write(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return path
