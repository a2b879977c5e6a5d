"""A model that needs no training: it tells tones apart, and lies in a folder as an export does."""

import numpy as np
import onnx
from helpers import tone
from onnx import helper, numpy_helper

from earmark.inference.cards import CARD, Card, Detector, Network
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
    network = _network(folder, steps, constants, "scores", [len(classes)])
    (folder / CARD).write_text(Card(list(classes), multilabel, [network]).text(folder))
    return folder


def loudness_detector(folder):
    """It fires on frames far louder than the mean of their window, as trained detectors do."""
    frames, size = 20, LENGTH // 20
    constants = {
        "pool": np.eye(frames).repeat(size, axis=0) / size,
        "floor": np.array(1e-9),
        "centre": np.eye(frames) - 1 / frames,
        "bias": np.array(-2),
        "shape": np.array([-1, frames, 1]),
    }
    steps = [
        ("Mul", "samples samples", "squares"),
        ("MatMul", "squares pool", "power"),
        ("Add", "power floor", "raised"),
        ("Log", "raised", "levels"),
        ("MatMul", "levels centre", "contrast"),
        ("Add", "contrast bias", "logits"),
        ("Reshape", "logits shape", "frames"),
    ]
    network = _network(folder, steps, constants, "frames", [frames, 1])
    card = Card(["loud"], True, [network], Detector(size / RATE, [0.5]))
    (folder / CARD).write_text(card.text(folder))
    return folder


def _network(folder, steps, constants, output, shape):
    graph = helper.make_graph(
        [helper.make_node(kind, given.split(), [made]) for kind, given, made in steps],
        "tones",
        [helper.make_tensor_value_info("samples", 1, ["windows", LENGTH])],
        [helper.make_tensor_value_info(output, 1, ["windows", *shape])],
        [
            numpy_helper.from_array(value.astype("int64" if name == "shape" else "f"), name)
            for name, value in constants.items()
        ],
    )
    folder.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "tones.onnx")
    return Network((folder / "tones.onnx",), RATE, "robust", Windows(LENGTH))


def record(path, *parts):
    """Each part is a class's number, or None for silence, and its seconds."""
    sounds = [
        np.zeros(int(seconds * RATE)) if n is None else tone(400 * 2**n, seconds, RATE)
        for n, seconds in parts
    ]
    write_wav(path, np.concatenate(sounds), RATE)
    return path
