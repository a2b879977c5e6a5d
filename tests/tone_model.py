"""A model that needs no training: it tells tones apart, and lies in a folder as an export does."""

import numpy as np
import onnx
from helpers import tone
from onnx import helper, numpy_helper

from earmark.inference.cards import CARD, Card, Network
from earmark.inference.windows import Windows
from earmark.readers.demo import write_wav

RATE, LENGTH = 8000, 2000
CLASSES = ("low", "mid", "high")


def tone_model(folder, classes=CLASSES, multilabel=False, sharpness=10.0):
    """Class n is a tone of 400 * 2**n Hz."""
    phases = 2j * np.pi * np.outer(np.arange(LENGTH) / RATE, 400 * 2 ** np.arange(len(classes)))
    waves = np.exp(phases) * 2 / LENGTH * sharpness**0.5
    constants = {"cos": waves.real, "sin": waves.imag, "bias": np.array(-3)}
    steps = [
        ("MatMul", "samples cos", "a"),
        ("MatMul", "samples sin", "b"),
        ("Mul", "a a", "aa"),
        ("Mul", "b b", "bb"),
        ("Sum", "aa bb bias", "logits"),
        ("Sigmoid" if multilabel else "Softmax", "logits", "scores"),
    ]
    graph = helper.make_graph(
        [helper.make_node(kind, given.split(), [made]) for kind, given, made in steps],
        "tones",
        [helper.make_tensor_value_info("samples", 1, ["windows", LENGTH])],
        [helper.make_tensor_value_info("scores", 1, ["windows", len(classes)])],
        [numpy_helper.from_array(value.astype("f"), name) for name, value in constants.items()],
    )
    folder.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "tones.onnx")
    network = Network((folder / "tones.onnx",), RATE, "robust", Windows(LENGTH))
    (folder / CARD).write_text(Card(list(classes), multilabel, [network]).text(folder))
    return folder


def record(path, *parts):
    """Each part is a class's number, or None for silence, and its seconds."""
    sounds = [
        np.zeros(int(seconds * RATE)) if n is None else tone(400 * 2**n, seconds, RATE)
        for n, seconds in parts
    ]
    write_wav(path, np.concatenate(sounds), RATE)
    return path
