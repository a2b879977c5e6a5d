"""Saving a model as ONNX graphs or as a pickled function, and checking what was saved."""

import pickletools
import shutil
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

from earmark.data.clips import Clips
from earmark.errors import EarmarkError
from earmark.inference.cards import Card, Network
from earmark.inference.ensemble import Clip, Ensemble
from earmark.system import hardware
from earmark.system.files import atomic_write
from earmark.training import stages
from earmark.training.model import CLIPS_AT_ONCE, Model

TOLERANCE = 0.01
CLIPS_CHECKED = 4
Function = Callable[[list[np.ndarray]], np.ndarray]


class DisagreementError(EarmarkError):
    """A saved model gives other scores than it should."""


def save_model(model: Model, like: Clips, path: Path, trunks: Path | None) -> Network:
    """Write the model's graph at `path`. `like` are clips of the kind that it was trained on.

    A first stage without trainable weights goes into the folder `trunks`, where all folds share it.
    Without `trunks`, a frozen trunk stays where it is in the cache.
    """
    examples, source, shared = model.examples, "samples", []
    if model.frozen:
        source = model.frozen.output
        shared = [(trunks or model.frozen.graph.parent) / model.frozen.graph.name]
        if not shared[0].exists():
            with atomic_write(shared[0]) as scratch:
                shutil.copyfile(model.frozen.graph, scratch)
    elif trunks and len(model.stages) > 1 and not model.stages[0].variables:
        source, graphs = "features", [stages.converted(model.stages[0], examples[0])]
        graph = stages.chained(graphs, "samples", examples[0], {source: (0, 0, "Identity")})
        shared = [stages.save_graph(graph, trunks / f"{stages.content_name(graph)}.onnx")]
    own = range(len(shared), len(model.stages))
    graphs = [stages.converted(model.stages[number], examples[number]) for number in own]
    activation = ("Sigmoid" if like.multilabel else "Softmax") if model.logits else "Identity"
    outputs = {"scores": (-1, 0, activation)}
    if examples[-1][0].ndim == 3:
        outputs = {"frames": (-1, 0, "Identity")}
    elif model.logits:
        outputs["logits"] = (-1, 0, "Identity")
    if len(graphs) > 1 and model.has_embedding(last_input := examples[-2][0]):
        outputs["embedding"] = (-2, 0, "Identity" if last_input.ndim == 2 else "ReduceMean")
    stages.save_graph(stages.chained(graphs, source, examples[len(shared)], outputs), path)
    return Network(
        files=(*shared, path),
        sample_rate=model.sample_rate or like.rate,
        level=like.level,
        windows=model.windows,
        pooling=model.pooling,
        pool_logits=model.pool_logits,
        power=model.blend_weight,
    )


def apply(predict: Function, clips: Clips) -> np.ndarray:
    parts = [clips[start : start + CLIPS_AT_ONCE] for start in range(0, len(clips), CLIPS_AT_ONCE)]
    scores = [predict([wave.normalised() for wave in part.waves()]) for part in parts]
    return np.vstack(scores) if scores else clips.targets


def save_function(predict: Function, like: Clips, path: Path) -> Network:
    import cloudpickle

    try:
        content = cloudpickle.dumps(predict)
    except Exception as error:  # whatever an object's own pickling raises
        raise EarmarkError(f"The function can't be saved: {error!r}") from error
    path.write_bytes(content)
    words = (argument for _, argument, _ in pickletools.genops(content))
    named = {text.partition(".")[0] for text in words if isinstance(text, str)}
    installed = metadata.packages_distributions()
    packages = sorted({installed[module][0] for module in named & set(installed)} - {"earmark"})
    requires = [f"{package}=={metadata.version(package)}" for package in packages]
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return Network((path,), like.rate, like.level, None, requires=requires, python=python)


def require_agreement(card: Card, clips: Clips, expected: np.ndarray) -> None:
    """Run what was saved on a few clips, as `predict` will, and compare it with `expected`."""
    rows = np.unique(np.linspace(0, len(clips) - 1, CLIPS_CHECKED).astype(int))
    ensemble = Ensemble(card, threads=hardware.threads(), trust_code=True)
    given = [Clip({r: clips.at_rate(r).wave(row) for r in ensemble.rates}, 0) for row in rows]
    try:
        gap = np.abs(ensemble.scores(given, closed_set=True) - expected[rows]).max()
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise EarmarkError(f"The saved model doesn't run: {str(error)[:400]}") from error
    if not gap <= TOLERANCE:
        raise DisagreementError(
            f"The saved model's scores differ from the notebook's by up to {gap:.3f}. A clip's "
            "scores must not depend on chance, or on the other clips in its batch."
        )
