"""The stages of a model, such as a front end, a body and a head, and their conversion to ONNX.

A stage is a PyTorch module or Keras model behind its adapter, or any object with:

- `variables`, the weights that training moves;
- `__call__(inputs)`, from one NumPy array to another;
- `to_onnx(examples, opset)`, which returns a graph with one input. An axis in which the examples
  differ may have any size.
"""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from xxhash import xxh3_64_hexdigest

from earmark.backbones.onnx_file import floats
from earmark.errors import EarmarkError
from earmark.inference.graphs import Graph
from earmark.system.files import atomic_write, cache_path, digest

OPSET, IR_VERSION = 18, 10
TRIED = "earmark_converts"  # an attribute of each weight whose network passed `try_conversion`


class ConversionError(EarmarkError):
    def __init__(self, cause: object) -> None:
        super().__init__(
            "The network doesn't convert to ONNX. Change it, or train it with "
            "run.fit(..., check_conversion=False) and give run.finish a function in place of an "
            f"em.Model. The converter says: {' '.join(str(cause).split())[:400]}"
        )


def as_stage(given: Any, *, framewise: bool = False) -> Any:
    """A Keras model or PyTorch module behind its adapter. Only a framework in use is imported.

    If it returns (clipwise, framewise), the stage gives the first, or with `framewise` the second.
    """
    if (keras := sys.modules.get("keras")) and isinstance(given, keras.Layer):
        return import_module("earmark.training.keras_adapter").KerasStage(given, framewise)
    if (torch := sys.modules.get("torch")) and isinstance(given, torch.nn.Module):
        return import_module("earmark.training.torch_adapter").TorchStage(given, ["y"], framewise)
    if (sklearn := sys.modules.get("sklearn.base")) and isinstance(given, sklearn.BaseEstimator):
        return import_module("earmark.training.sklearn_adapter").SklearnStage(given)
    if not hasattr(given, "to_onnx") and not hasattr(given, "graph"):
        raise EarmarkError(
            f"A stage is a PyTorch module, a Keras model or a scikit-learn forest, not {given!r}."
        )
    return given


def chosen_outputs(result: Any, *, framewise: bool) -> tuple[Any, ...]:
    """What a network returned, as a tuple that begins with the output to use."""
    results = tuple(result) if isinstance(result, tuple | list) else (result,)
    if not hasattr(results[0], "shape"):
        raise EarmarkError(
            f"The network returns a {type(results[0]).__name__}. It should return one tensor, "
            "or the two tensors (clipwise, framewise)."
        )
    return results[1:] if framewise and len(results) > 1 else results


def common_shape(examples: list[np.ndarray]) -> list[int | None]:
    """The shape of the examples, with None for each axis in which they differ."""
    sizes = zip(*(example.shape for example in examples), strict=True)
    return [size[0] if len(set(size)) == 1 else None for size in sizes]


def converted(stage: Any, examples: list[np.ndarray]) -> onnx.ModelProto:
    try:
        return stage.to_onnx(examples, OPSET)
    except Exception as error:  # each converter has errors of its own
        raise ConversionError(error.__cause__ or error) from error


def try_conversion(stage: Any, examples: list[np.ndarray]) -> None:
    """Convert a network and run its graph, unless the same architecture has passed before."""
    passed = cache_path("fetched", f"converts-{stage.architecture(examples)}")
    if not passed.exists():
        graph = chained([converted(stage, examples)], "x", examples, {"y": (0, 0, "Identity")})
        try:
            Graph(graph.SerializeToString())({"x": examples[-1].astype(np.float32)})
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ConversionError(error.__cause__ or error) from error
        passed.touch()
    for variable in stage.variables:
        vars(variable)[TRIED] = True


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
    metadata_width: int = 0,
) -> onnx.ModelProto:
    """Join the graphs end to end, under an input named `source`.

    `outputs` maps each output's name to (the number of a graph, the number of one of its outputs,
    an operator to apply), as in {"scores": (-1, 0, "Softmax")}. With a `metadata_width`, a second
    input named "metadata" is appended to what the last graph reads.
    """
    nodes, weights, ends, previous = [], [], [], source
    for number, model in enumerate(graphs):
        if metadata_width and number == len(graphs) - 1:
            nodes.append(helper.make_node("Concat", [previous, "metadata"], ["joined"], axis=1))
            previous = "joined"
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
    shape = [size or f"axis{axis}" for axis, size in enumerate(common_shape(examples))]
    results = [
        floats(name, "axis0", f"{name}_width")
        if name in ("scores", "logits", "embedding")
        else helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in outputs
    ]
    inputs = [floats(source, *shape)]
    if metadata_width:
        inputs.append(floats("metadata", "axis0", metadata_width))
    whole = graph_of(nodes, inputs, results, weights)
    domains = {own.domain: own for model in graphs for own in model.opset_import if own.domain}
    whole.opset_import.extend(domains.values())
    return whole


def content_name(model: onnx.ModelProto) -> str:
    """A fingerprint of the operators, weights and wiring, whatever a converter named them."""
    ends = [str(end) for end in (*model.graph.input, *model.graph.output)]
    return digest(_output_hashes(model.graph, {}), ends)


def _output_hashes(graph: onnx.GraphProto, outer: dict[str, str]) -> list[str]:
    """Each tensor is known by its operator and, in order, the tensors that it was made from."""
    known = outer | {end.name: f"input {len(outer)} {n}" for n, end in enumerate(graph.input)}
    for weight in graph.initializer:
        values = onnx.numpy_helper.to_array(weight)
        known[weight.name] = f"{values.dtype} {values.shape} {xxh3_64_hexdigest(values.tobytes())}"
    for node in graph.node:
        settings = {
            a.name: _output_hashes(a.g, known)  # the body of a loop or a branch
            if a.HasField("g")
            else xxh3_64_hexdigest(a.SerializeToString())
            for a in node.attribute
        }
        made = digest(node.op_type, settings, [known.get(name) for name in node.input])
        known |= {name: f"{made} {n}" for n, name in enumerate(node.output) if name}
    return [known[end.name] for end in graph.output]


def save_graph(model: onnx.ModelProto, path: Path) -> Path:
    with atomic_write(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return path
