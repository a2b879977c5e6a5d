"""What `run.finish` writes into a fold's folder: predictions, graphs and the model's card."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from earmark.data.clips import Clips
from earmark.data.event_windows import span_for
from earmark.data.out_folder import set_aside, table_name
from earmark.evaluation import predictions
from earmark.experiment import is_interactive, last_trained_note
from earmark.inference.cards import CARD, Card, Network
from earmark.inference.logits import combine
from earmark.inference.windows import Outputs
from earmark.system.files import write_json, write_text
from earmark.training import detectors, saving
from earmark.training.model import POOLINGS, Model
from earmark.training.ood import with_familiarity

if TYPE_CHECKING:
    from earmark.fold import Fold

BLEND_OUTPUTS = ("ensemble", "submissions", "submission.csv", "metrics.json")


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
            f"{out / 'replaced'}. Run notebook 05 again, or 11 for events."
        )


def save_models(run: Fold, folder: Path, models: list[Model], both_poolings: bool) -> None:
    """Save the models as graphs, with their joint predictions."""
    if run.events is not None:
        models = [model.framewise() for model in models]
    held_out, test = ([model.summarised(part) for model in models] for part in _to_score(run))
    weights = [model.blend_weight for model in models]

    def joined(results: list[Outputs], pooling: str | None = None) -> np.ndarray:
        own = [result[pooling or m.pooling] for m, result in zip(models, results, strict=True)]
        return own[0] if weights == [1] else combine(own, weights, multilabel=run.multilabel)

    networks = []
    for number, (model, own) in enumerate(zip(models, held_out, strict=True), 1):
        path = folder / ("model.onnx" if len(models) == 1 else f"model-{number}.onnx")
        network = saving.save_model(model, run.train, path, run.experiment.out / "trunks")
        if "embedding" in own and run.events is None:
            network = with_familiarity(network, model, run.train, _unseen(run, own["embedding"]))
        networks.append(network)
    _write_results(run, folder, networks, joined(held_out), joined(test))
    if both_poolings and run.events is None:
        for pooling in POOLINGS:
            write_tables(run, folder, joined(held_out, pooling), joined(test, pooling), pooling)


def save_function(run: Fold, folder: Path, predict: saving.Function) -> None:
    held_out, test = (saving.apply(predict, part) for part in _to_score(run))
    network = saving.save_function(predict, run.train, folder / "model.pkl")
    _write_results(run, folder, [network], held_out, test)


def _unseen(run: Fold, embeddings: np.ndarray) -> np.ndarray | Card:
    """The held-out clips' embeddings. A final fit has none, and uses a fold's card."""
    cards = sorted(run.folder.parent.glob(f"fold*/{CARD}")) if run.is_final else []
    return Card.read(cards[0].parent) if cards else embeddings


def _to_score(run: Fold) -> tuple[Clips, Clips]:
    """Whole recordings are scored by the saved model, so a few windows suffice to check that."""
    if run.events is None:
        return run.held_out, run.test
    return run.held_out[:: len(run.held_out) // saving.CLIPS_CHECKED + 1], run.test[:0]


def _write_results(
    run: Fold, folder: Path, networks: list[Network], held_out: np.ndarray, test: np.ndarray
) -> None:
    """Write the predictions and the card, if the saved networks agree with `held_out`."""
    card, checked = Card(run.classes, run.multilabel, networks), _to_score(run)[0]
    predictions.table(checked.names, run.classes, held_out)  # names a NaN or a wrong shape
    saving.require_agreement(card, checked, held_out)
    if run.events is not None:
        card = detectors.detector_card(run.classes, networks, span_for(run.events))
        held_out = detectors.score_recordings(card, run.held_out_recordings, folder, "oof")
        test = detectors.score_recordings(card, run.test, folder, "test")
    write_tables(run, folder, held_out, test)
    write_text(folder / CARD, card.text(folder))


def write_tables(
    run: Fold, folder: Path, held_out: np.ndarray, test: np.ndarray, pooling: str | None = None
) -> None:
    """A test clip without audio gets the share of training clips in each class."""
    names = run.experiment.dataset.test.index
    priors = np.tile(run.train.targets.mean(axis=0), (len(names), 1))
    rows = predictions.table(names, run.classes, priors)
    rows.loc[run.test.names] = predictions.table(run.test.names, run.classes, test)
    if not run.is_final:
        oof = predictions.table(run.held_out_recordings.names, run.classes, held_out)
        predictions.write(folder / table_name("oof", pooling), oof)
    predictions.write(folder / table_name("test", pooling), rows)
