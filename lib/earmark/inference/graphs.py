"""Running ONNX graphs."""

from pathlib import Path

import numpy as np
import onnxruntime

from earmark.errors import EarmarkError
from earmark.inference.windows import Outputs

PROVIDERS = ["CPUExecutionProvider"]
if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
    PROVIDERS.insert(0, "CUDAExecutionProvider")
    onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed


class Graph:
    """An ONNX graph. It takes its inputs by name from earlier outputs, starting with "samples".

    A call uses one thread. Calls side by side use cores better, and never spin while they wait.
    """

    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self.session = onnxruntime.InferenceSession(model, options, PROVIDERS)
        except Exception as error:  # ONNX Runtime's errors share no base class
            name = model if isinstance(model, Path) else "The model"
            raise EarmarkError(f"{name} is not a graph that ONNX Runtime loads: {error}") from error
        self.inputs = [own.name for own in self.session.get_inputs()]
        self.input = self.inputs[0]
        self.one_at_a_time = self.session.get_inputs()[0].shape[:1] == [1]
        self.outputs = [output.name for output in self.session.get_outputs()]

    def __call__(self, values: Outputs) -> Outputs:
        """`values`, and this graph's outputs."""
        given = values[self.input]
        if self.one_at_a_time:
            each = [self.session.run(None, {self.input: row[None]}) for row in given]
            results = [np.concatenate(parts) for parts in zip(*each, strict=True)]
        else:
            results = self.session.run(None, {name: values[name] for name in self.inputs})
        return values | dict(zip(self.outputs, results, strict=True))
