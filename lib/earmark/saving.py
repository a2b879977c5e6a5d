"""Saving a fold: its predictions, its model as graphs or a pickle, and the model's card."""

import math
import pickletools
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import metadata
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from earmark.data.clips import Clips
from earmark.data.event_windows import span_for
from earmark.data.metadata import Metadata
from earmark.data.out_folder import set_aside, table_name
from earmark.errors import EarmarkError
from earmark.evaluation import frame_scores, predictions
from earmark.evaluation.competition import numbers_of
from earmark.experiment import is_interactive, last_trained_note
from earmark.inference.cards import CARD, Card, Detector, Network
from earmark.inference.decode import BLOCK_SAMPLES
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.frames import frame_logits
from earmark.inference.graphs import Graph
from earmark.inference.logits import combine, probabilities
from earmark.inference.windows import Outputs
from earmark.system import hardware
from earmark.system.files import atomic_write, write_json, write_text
from earmark.training import stages
from earmark.training.model import CLIPS_AT_ONCE, POOLINGS, Model
from earmark.training.ood import with_familiarity

if TYPE_CHECKING:
    from earmark.fold import Fold

BLEND_OUTPUTS = ("ensemble", "submissions", "submission.csv", "metrics.json")
CLIPS_CHECKED, TOLERANCE = 4, 0.01  # how a saved model is compared with the notebook's
LATENCY_SECONDS = 1.6  # the longest that a detector's frame should wait for its window
FRAMES_IN_SPAN = 16  # finer than its windows' steps, since an event's ends fall between those
Function = Callable[[list[np.ndarray]], np.ndarray]


@contextmanager
def new_folder(run: Fold) -> Iterator[Path]:
    """The folder to write into. By hand, an earlier training stays until this one is complete."""
    if not is_interactive():
        yield run.folder
        return
    member = run.folder.parent
    (scratch := member / f".{uuid.uuid4().hex[:12]}.partial").mkdir(parents=True)
    try:
        yield scratch
        if run.folder.exists():
            _set_earlier_work_aside(run)
        for part in ("oof", "test"):
            (member / table_name(part, None)).unlink(missing_ok=True)
        scratch.rename(run.folder)
        write_json(last_trained_note(), {"out": str(run.experiment.out)})
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if not any(member.iterdir()):
            member.rmdir()


def _set_earlier_work_aside(run: Fold) -> None:
    """The fold's last training, and the blend and submissions that were made from it."""
    out = run.experiment.out
    print(f"The earlier training of this fold is kept in {set_aside(out, run.folder)}")
    results = out / "by-hand" if run.experiment.is_runners else out
    if stale := [results / name for name in BLEND_OUTPUTS if (results / name).exists()]:
        for path in stale:
            set_aside(out, path)
        print(
            f"The blend is out of date, so {', '.join(path.name for path in stale)} moved to "
            f"{out / 'replaced'}. Run notebook 05 again, or 11 for events and 16 for numbers."
        )


def save_models(run: Fold, folder: Path, models: list[Model], both_poolings: bool) -> None:
    """Save the models as graphs, with their joint predictions."""
    if run.events is not None:
        models = [model.framewise() for model in models]
    held_out, test = ([model.summarised(part) for model in models] for part in _to_score(run))
    weights = [model.blend_weight for model in models]
    if run.numeric:
        weights, both_poolings = [weight / sum(weights) for weight in weights], False

    def joined(results: list[Outputs], pooling: str | None = None) -> np.ndarray:
        own = [result[pooling or m.pooling] for m, result in zip(models, results, strict=True)]
        if weights == [1]:
            return own[0]
        return combine(own, weights, multilabel=run.multilabel, numeric=run.numeric)

    networks = []
    cards = sorted(run.folder.parent.glob(f"fold*/{CARD}")) if run.is_final else []
    for number, (model, own) in enumerate(zip(models, held_out, strict=True), 1):
        path = folder / ("model.onnx" if len(models) == 1 else f"model-{number}.onnx")
        network = save_model(model, run.train, path, run.experiment.out / "trunks")
        if "embedding" in own and run.events is None and not run.numeric:
            unseen = Card.read(cards[0].parent) if cards else own["embedding"]
            network = with_familiarity(network, model, run.train, unseen)
        networks.append(replace(network, power=weights[number - 1]))
    _write_results(run, folder, networks, joined(held_out), joined(test))
    if both_poolings and run.events is None:
        for pooling in POOLINGS:
            write_tables(run, folder, joined(held_out, pooling), joined(test, pooling), pooling)


def save_function(run: Fold, folder: Path, predict: Function) -> None:
    """Pickle a function of clips, with the versions of Python and of the packages it names."""
    import cloudpickle

    def apply(clips: Clips) -> np.ndarray:
        batches = batched(
            (wave.normalised() for wave in clips.waves()), CLIPS_AT_ONCE, strict=False
        )
        return np.concatenate([predict(list(batch)) for batch in batches] or [clips.targets])

    held_out, test = map(apply, _to_score(run))
    try:
        content = cloudpickle.dumps(predict)
    except Exception as error:  # whatever an object's own pickling raises
        raise EarmarkError(f"The function can't be saved: {error!r}") from error
    (path := folder / "model.pkl").write_bytes(content)
    words = (argument for _, argument, _ in pickletools.genops(content))
    named = {text.partition(".")[0] for text in words if isinstance(text, str)}
    installed = metadata.packages_distributions()
    packages = sorted({installed[module][0] for module in named & set(installed)} - {"earmark"})
    requires = [f"{package}=={metadata.version(package)}" for package in packages]
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    network = Network((path,), run.rate, run.train.level, None, requires=requires, python=python)
    _write_results(run, folder, [network], held_out, test)


def _to_score(run: Fold) -> tuple[Clips, Clips]:
    """Whole recordings are scored by the saved model, so a few windows suffice to check that."""
    if run.events is None:
        return run.held_out, run.test
    return run.held_out[:: len(run.held_out) // CLIPS_CHECKED + 1], run.test[:0]


def _write_results(
    run: Fold, folder: Path, networks: list[Network], held_out: np.ndarray, test: np.ndarray
) -> None:
    """Write the predictions and the card, if the saved networks agree with `held_out`."""
    card = Card(run.classes, run.multilabel, networks, numbers=numbers_of(run.dataset))
    checked = _to_score(run)[0]
    table = predictions.table(checked.names, run.classes, held_out, numeric=run.numeric)
    unit = run.train.targets.std(axis=0) + 1e-12 if run.numeric else 1.0
    require_agreement(card, checked, table.to_numpy(), unit, run.metadata(card.metadata))
    if run.events is not None:
        card = _as_detector(card, span_for(run.events))
        held_out = _score_recordings(card, run.held_out_recordings, folder, "oof")
        test = _score_recordings(card, run.test, folder, "test")
    write_tables(run, folder, held_out, test)
    write_text(folder / CARD, card.text(folder))


def write_tables(
    run: Fold, folder: Path, held_out: np.ndarray, test: np.ndarray, pooling: str | None = None
) -> None:
    """A test clip without audio gets the training clips' mean targets."""
    names, table = run.dataset.test.index, partial(predictions.table, numeric=run.numeric)
    priors = np.tile(run.train.targets.mean(axis=0), (len(names), 1))
    rows = table(names, run.classes, priors)
    rows.loc[run.test.names] = table(run.test.names, run.classes, test)
    if not run.is_final:
        oof = table(run.held_out_recordings.names, run.classes, held_out)
        predictions.write(folder / table_name("oof", pooling), oof)
    predictions.write(folder / table_name("test", pooling), rows)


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
    has_logits, width = model.logits and not like.numeric, 0
    activation = ("Sigmoid" if like.multilabel else "Softmax") if has_logits else "Identity"
    outputs = {"scores": (-1, 0, activation)}
    if examples[-1][0].ndim == 3:
        outputs = {"frames": (-1, 0, "Identity")}
    elif has_logits:
        outputs["logits"] = (-1, 0, "Identity")
    if len(graphs) > 1 and model.has_embedding(last_input := examples[-2][0]):
        outputs["embedding"] = (-2, 0, "Identity" if last_input.ndim == 2 else "ReduceMean")
    inputs = examples[len(shared)]
    if model.metadata:
        width = model.metadata.width
        inputs = [x[:, :-width] for x in inputs] if len(graphs) == 1 else inputs
    stages.save_graph(stages.chained(graphs, source, inputs, outputs, width), path)
    return Network(
        files=(*shared, path),
        sample_rate=model.sample_rate or like.rate,
        level=like.level,
        windows=model.windows,
        pooling=model.pooling,
        pool_logits=model.pool_logits and has_logits,
        metadata=model.metadata.columns if model.metadata else [],
        power=model.blend_weight,
    )


def require_agreement(
    card: Card,
    clips: Clips,
    expected: np.ndarray,
    unit: np.ndarray | float = 1.0,
    columns: Metadata | None = None,
) -> None:
    """Run what was saved on a few clips, as `predict` will, and compare it with `expected`."""
    rows = np.unique(np.linspace(0, len(clips) - 1, CLIPS_CHECKED).astype(int))
    ensemble = Ensemble(card, threads=hardware.threads(), trust_code=True)
    cells = columns.rows(clips) if columns else [{}] * len(clips)
    given = [
        Clip({r: clips.at_rate(r).wave(row) for r in ensemble.rates}, 0, cells[row]) for row in rows
    ]
    try:
        gap = np.abs((ensemble.scores(given, closed_set=True) - expected[rows]) / unit).max()
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise EarmarkError(f"The saved model doesn't run: {str(error)[:400]}") from error
    if not gap <= TOLERANCE:
        raise DisagreementError(
            f"The saved model's scores differ from the notebook's by up to {gap:.3f}. A clip's "
            "scores must not depend on chance, or on the other clips in its batch."
        )


def _as_detector(card: Card, span: float) -> Card:
    """With default thresholds. A network without frames scores `span` seconds at a time."""
    networks, steps = [], []
    for network in card.networks:
        values = {}
        if network.windows:
            values = {"samples": np.zeros((1, network.windows.length), np.float32)}
            for path in network.files:
                values = Graph(path)(values)
        frames = values["frames"].shape[1] if "frames" in values else 0
        networks.append(_low_latency(network, frames) if frames else replace(network, span=span))
        steps.append(networks[-1].seconds / (frames or FRAMES_IN_SPAN))
    detector = Detector(round(min(steps), 9), [0.5] * len(card.classes))
    return Card(card.classes, True, networks, detector)


def _low_latency(network: Network, frames: int) -> Network:
    """With windows that let a stream report within 2 s, if that at most triples the work.

    They come more often, and give the frames near their ends, all but the last twelfth.
    """
    assert network.windows
    windows, rate, step = network.windows, network.sample_rate, network.seconds / frames
    hop, context = (windows.hop or windows.length // 2) / rate, math.ceil(frames / 12) * step
    shorter = (LATENCY_SECONDS - context + 1e-9) // step * step
    if (network.seconds + hop) / 2 <= LATENCY_SECONDS + 2 * step or not hop / 3 <= shorter <= hop:
        return network
    shift = round((network.seconds - shorter) / 2 - context, 9)
    return replace(network, windows=replace(windows, hop=round(shorter * rate)), shift=shift)


def _score_recordings(card: Card, recordings: Clips, folder: Path, part: str) -> np.ndarray:
    """Save each frame's logits as a search gets them. Return each recording's top scores."""
    assert card.detector is not None
    ensemble, step = Ensemble(card, threads=hardware.threads(), trust_code=True), card.detector.step

    def runs(row: int) -> Iterator[np.ndarray]:
        waves = {rate: recordings.at_rate(rate).wave(row) for rate in ensemble.rates}
        seconds = BLOCK_SAMPLES // max(waves)
        parts = (
            {r: wave.normalised(at * r, (at + seconds) * r) for r, wave in waves.items()}
            for at in range(0, len(waves[max(waves)]) // max(waves) + 1, seconds)
        )
        return frame_logits(ensemble, parts, step)

    tracks = ((name, runs(row)) for row, name in enumerate(recordings.names))
    frame_scores.write(folder, part, step, tracks)
    best = [track.logits.max(axis=0) for track in frame_scores.read(folder, part).values()]
    return probabilities(np.array(best, float).reshape(-1, len(card.classes)), multilabel=True)
