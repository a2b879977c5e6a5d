"""A model leaves its notebook: as graphs, or as a pickled function. Either is checked first."""

import pickletools
import shutil
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np

from earmark.data.clips import Clips
from earmark.errors import EarmarkError
from earmark.inference import ood
from earmark.inference.cards import Card, Familiarity, Network
from earmark.inference.ensemble import Clip, Ensemble
from earmark.system import hardware
from earmark.system.files import atomic_write
from earmark.training import stages
from earmark.training.frozen import example_windows
from earmark.training.model import CLIPS_AT_ONCE, Model

TOLERANCE = 0.01
CLIPS_CHECKED = 4
KNOWN_KEPT = 0.95
MOST_EXAMPLES = 1000
Function = Callable[[list[np.ndarray]], np.ndarray]


class DisagreementError(EarmarkError):
    """A saved model gives other scores than it should."""


def save_model(model: Model, like: Clips, path: Path, trunks: Path | None) -> Network:
    """Write the graph at `path`. A first stage that doesn't learn goes into `trunks`, once.

    Without `trunks`, a frozen one stays where it is in the cache.
    """
    examples, source, shared = example_windows(model.windows), "samples", []
    first, *rest = model.stages
    if model.frozen:
        source, shared = (
            model.frozen.output,
            [(trunks or model.frozen.graph.parent) / model.frozen.graph.name],
        )
        if not shared[0].exists():
            with atomic_write(shared[0]) as scratch:
                shutil.copyfile(model.frozen.graph, scratch)
    elif trunks and rest and not first.variables:
        source, graphs = "features", [stages.converted(first, examples)]
        graph = stages.chained(graphs, "samples", examples, {source: (0, 0, "Identity")})
        shared = [stages.save_graph(graph, trunks / f"{stages.content_name(graph)}.onnx")]
    inputs = examples = [first(x) for x in examples] if shared else examples
    graphs = []
    for stage in rest if shared else model.stages:
        graphs.append(stages.converted(stage, examples))
        last_reads, examples = examples[0], [stage(x) for x in examples]
    activation = ("Sigmoid" if like.multilabel else "Softmax") if model.logits else "Identity"
    outputs = {"scores": (-1, 0, activation)} | (
        {"logits": (-1, 0, "Identity")} if model.logits else {}
    )
    if examples[0].ndim == 3:
        outputs = {"frames": (-1, 0, "Identity")}
    if len(graphs) > 1 and model.has_embedding(last_reads):
        outputs["embedding"] = (-2, 0, "Identity" if last_reads.ndim == 2 else "ReduceMean")
    stages.save_graph(stages.chained(graphs, source, inputs, outputs), path)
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
    named = {
        text.partition(".")[0]
        for _, text, _ in pickletools.genops(content)
        if isinstance(text, str)
    }
    installed = metadata.packages_distributions()
    packages = sorted({installed[module][0] for module in named & set(installed)} - {"earmark"})
    requires = [f"{package}=={metadata.version(package)}" for package in packages]
    return Network((path,), like.rate, like.level, None, requires=requires)


def with_familiarity(
    network: Network, model: Model, train: Clips, unseen: np.ndarray | Card
) -> Network:
    """Add embeddings of training clips, and the similarity to them that most known sounds reach.

    That is measured on `unseen`, the embeddings of held-out clips, whose labels play no part. A
    frozen trunk has met no clip, so its training clips count too, against other sources. A final
    fit that learnt holds nothing out, and takes the threshold from the card of one of its folds.
    """
    if len(train) > MOST_EXAMPLES:  # each class's first clip, then each one's second, and so on
        order = np.random.default_rng(0).permutation(len(train))
        turn = (train.targets[order] > 0.5).cumsum(axis=0, dtype=np.int32)
        place = turn[np.arange(len(train)), train.targets[order].argmax(axis=1)]
        train = train[
            order[np.argsort(place, kind="stable")][: max(MOST_EXAMPLES, 3 * turn.shape[1])]
        ]
    examples = ood.directions(model.embed(train))
    known = np.zeros(0)
    if isinstance(unseen, np.ndarray):
        known = ood.similarity(ood.directions(unseen) @ examples.T)
    if model.frozen and len(set(train.groups)) > ood.NEIGHBOURS:
        related = train.groups[:, None] == train.groups
        known = np.append(known, ood.similarity(np.where(related, 0, examples @ examples.T)))
    path = network.files[-1].with_suffix(".examples.npy")
    np.save(path, examples.astype(np.float16))
    if isinstance(unseen, Card) and not len(known):
        lent = unseen.networks[0].familiarity
        return replace(network, familiarity=lent and replace(lent, examples=path))
    threshold = float(np.quantile(known, 1 - KNOWN_KEPT, method="weibull"))
    return replace(network, familiarity=Familiarity(path, threshold, float(known.std()) + 1e-3))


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
