"""Any embedding model in an ONNX file, cut to its embedding and given a trunk's names."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from earmark.errors import EarmarkError, suggest
from earmark.inference.graphs import Graph


def floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def cut_to_embedding(path: Path, tensor: str = "") -> tuple[onnx.ModelProto, str]:
    """The graph up to `tensor`, and a sentence that says which tensor was taken.

    By default that is the output named embedding, or else the first output.
    """
    try:
        model = onnx.load(path)
        graph, outputs = model.graph, [output.name for output in model.graph.output]
        named = [name for name in outputs if name.lower().startswith("embedding")]
        taken = tensor or [*named, *outputs][0]
    except Exception as error:  # protobuf's, or an empty graph's
        raise EarmarkError(f"{path} is not an ONNX graph: {error}") from error
    tensors = {name for node in graph.node for name in node.output}
    if taken not in tensors:
        raise EarmarkError(f"{path.name} has no tensor {taken!r}. {suggest(taken, tensors)}")
    if taken not in outputs:  # the Extractor needs a declared type
        graph.value_info.append(helper.make_tensor_value_info(taken, onnx.TensorProto.FLOAT, None))
    weights = {weight.name for weight in graph.initializer}
    inputs = [given.name for given in graph.input if given.name not in weights]
    model = onnx.utils.Extractor(model).extract_model(inputs, [taken])
    note = f"The embedding is the tensor {taken!r} of {path.name}."
    linear = [node for node in model.graph.node if node.op_type in ("Gemm", "MatMul")]
    if linear and not (tensor or named):
        note += (
            " If that holds class scores, as BirdNET's does, the input of the last linear layer "
            f"is a better one: --set 'embedding_tensor={linear[-1].input[0]}'"
        )
    return model, note


def as_trunk(model: onnx.ModelProto, length: int, peak: float | None = None) -> onnx.ModelProto:
    """From (windows, `length`) "samples", each scaled to `peak`, to "embedding" and "features".

    An embedding over time is averaged.
    """
    own = Graph(model.SerializeToString())
    try:
        shape = own({own.input: np.zeros((1, length), np.float32)})[own.outputs[0]].shape
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise EarmarkError(
            f"The trunk doesn't embed a batch of windows of {length:,} samples. Check "
            f"sample_rate and chunk_seconds. {' '.join(str(error).split())[:300]}"
        ) from error
    if len(shape) not in (2, 3):
        raise EarmarkError(f"The trunk gives the shape {shape}, and not a vector for each window.")
    graph, node = onnx.compose.add_prefix(model, "own/", inplace=True).graph, helper.make_node
    first, last = graph.input[0].name, graph.output[0].name
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    constants = {"axis": np.array([1]), "peak": np.float32(peak or 1), "tiny": np.float32(1e-12)}

    def reduced(kind: str, source: str, target: str, keepdims: int) -> onnx.NodeProto:
        if opset >= 18:
            return node(kind, [source, "axis"], [target], keepdims=keepdims)
        return node(kind, [source], [target], axes=[1], keepdims=keepdims)

    before = [node("Identity", ["samples"], [first])]
    if peak:
        before = [
            node("Abs", ["samples"], ["sizes"]),
            reduced("ReduceMax", "sizes", "largest", 1),
            node("Add", ["largest", "tiny"], ["divisor"]),
            node("Div", ["peak", "divisor"], ["gain"]),
            node("Mul", ["samples", "gain"], [first]),
        ]
    pooled = node("Identity", [last], ["embedding"])
    if len(shape) == 3:
        pooled = reduced("ReduceMean", last, "embedding", 0)
    nodes = [*before, *graph.node, pooled, node("Identity", ["embedding"], ["features"])]
    batch = 1 if own.one_at_a_time else "windows"
    outputs = [floats(name, batch, shape[-1]) for name in ("embedding", "features")]
    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()]
    inputs = [floats("samples", batch, length)]
    graph.CopyFrom(
        helper.make_graph(nodes, "trunk", inputs, outputs, [*graph.initializer, *weights])
    )
    return model
