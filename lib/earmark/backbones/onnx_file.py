"""Any embedding model in an ONNX file, given the names that Earmark's trunks have."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from earmark.errors import EarmarkError
from earmark.inference.graphs import Graph


def floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def wrapped(path: Path, length: int, peak: float | None = None) -> onnx.ModelProto:
    """From (windows, `length`) "samples", each scaled to `peak`, to "embedding" and "features".

    The embedding is the output of that name, or else the first. One over time is averaged.
    """
    try:
        own = Graph(path)
        name = next((n for n in own.outputs if n.lower().startswith("embedding")), own.outputs[0])
        shape = own({own.input: np.zeros((1, length), np.float32)})[name].shape
    except EarmarkError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise EarmarkError(
            f"{path.name} doesn't embed a batch of windows of {length:,} samples. Check "
            f"sample_rate and chunk_seconds. {' '.join(str(error).split())[:300]}"
        ) from error
    if len(shape) not in (2, 3):
        raise EarmarkError(f"{path.name} gives the shape {shape}, and not a vector for a window.")
    model = onnx.compose.add_prefix(onnx.load(path), "own/")
    graph, node = model.graph, helper.make_node
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    constants = {"axis": np.array([1]), "peak": np.float32(peak or 1), "tiny": np.float32(1e-12)}

    def reduced(kind: str, source: str, target: str, keepdims: int) -> onnx.NodeProto:
        if opset >= 18:
            return node(kind, [source, "axis"], [target], keepdims=keepdims)
        return node(kind, [source], [target], axes=[1], keepdims=keepdims)

    before = [node("Identity", ["samples"], [f"own/{own.input}"])]
    if peak:
        before = [
            node("Abs", ["samples"], ["sizes"]),
            reduced("ReduceMax", "sizes", "largest", 1),
            node("Add", ["largest", "tiny"], ["divisor"]),
            node("Div", ["peak", "divisor"], ["gain"]),
            node("Mul", ["samples", "gain"], [f"own/{own.input}"]),
        ]
    pooled = node("Identity", [f"own/{name}"], ["embedding"])
    after = [reduced("ReduceMean", f"own/{name}", "embedding", 0) if len(shape) == 3 else pooled]
    batch = 1 if own.one_at_a_time else "windows"
    model.graph.CopyFrom(
        helper.make_graph(
            [*before, *graph.node, *after, node("Identity", ["embedding"], ["features"])],
            "trunk",
            [floats("samples", batch, length)],
            [floats(output, batch, shape[-1]) for output in ("embedding", "features")],
            [
                *graph.initializer,
                *(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()),
            ],
        )
    )
    return model
