"""A finished experiment's blend, or one member, as one card. It is quick to import."""

import json
import re
import shlex
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from earmark.data.out_folder import (
    BLEND,
    PROVENANCE,
    RECIPE,
    RUN,
    are_whole,
    predicting_folders,
    table_name,
)
from earmark.errors import EarmarkError, suggest
from earmark.inference.cards import CARD, FORMAT, Card, Detector, exported_card
from earmark.inference.listing import EXPERIMENT_MARKER, is_experiment
from earmark.inference.review import NextRound
from earmark.system.files import file_digest, read_json


def finished_card(out: Path, member: str | None = None) -> Card:
    """The first blend of an experiment, or one `member`. `out` may also be an exported folder."""
    out = out.expanduser().resolve()
    if member is None and (card := exported_card(out)):
        return card
    facts, blend = _facts(out), read_json(out / BLEND)
    if member is None and not blend:
        raise EarmarkError(f"{out} has no finished blend. Finish the run, or name a member.")
    weights, pooling = ({member: 1.0}, None) if member else (blend["powers"], blend["pooling"])
    fitted = blend.get("detectors", {}).get(member) if member else blend.get("detector")
    folders = {
        name: _fold_folders(out, name, blend.get("folds", {}).get(name, facts["folds"]), facts)
        for name in weights
    }
    if fitted or member is None:
        require_current_blend(out, member)
    cards = _cards(out, [folder for own in folders.values() for folder in own])
    networks = []
    for name, own in folders.items():
        for folder in own:
            has_choice = pooling and (folder / table_name("test", pooling)).exists()
            networks += [
                replace(
                    network,
                    power=network.power * weights[name] / len(own),
                    pooling=str(pooling) if has_choice else network.pooling,
                    python="" if network.windows else network.python or _python(folder),
                )
                for network in cards[folder].networks
            ]
    if len(levels := sorted({network.level for network in networks})) > 1:
        raise EarmarkError(
            f"These members scale audio in different ways ({' and '.join(levels)}), so they can't "
            "run as one model. Blend those of one `data.level`, or choose a --member."
        )
    unfitted = [card.detector for card in cards.values() if card.detector]
    detector = Detector(**fitted) if fitted else min(unfitted, key=lambda d: d.step, default=None)
    numbers = next(iter(cards.values())).numbers
    return Card(facts["classes"], facts["multilabel"], networks, detector, numbers)


def require_current_blend(out: Path, member: str | None = None) -> None:
    """Refuse blend weights, or a `member`'s thresholds, that were fitted to an earlier training."""
    blend = read_json(out / BLEND)
    for name in [member] if member else blend.get("powers", {}):
        for fold, known in blend.get("trainings", {}).get(name, {}).items():
            record = out / "members" / name / fold / PROVENANCE
            if not record.is_file() or file_digest(record) != known:
                notebook = "11_event_analysis" if blend.get("detector") else "05_ensemble"
                notebook = "16_number_analysis" if _facts(out).get("numeric") else notebook
                raise EarmarkError(
                    f"{fold} of {name} was trained again after the blend was made. "
                    f"Run the notebook {notebook} again, or finish the run."
                )


def next_round(out: Path) -> NextRound | None:
    """How to train this experiment again with further reviews. An export doesn't say."""
    from ruamel.yaml import YAML

    out = out.expanduser().resolve()
    if not (is_experiment(out) and (out / RECIPE).is_file()):
        return None
    data = read_json(out / RUN).get("data", "")
    if not data or (Path(data).is_absolute() and not Path(data).exists()):
        data = str((out / read_json(out / EXPERIMENT_MARKER)["root"]).resolve())
    earlier = YAML(typ="safe").load(out / RECIPE).get("data", {}).get("reviews", [])
    name = re.sub(r"-round\d+$", "", out.name)
    folders = (out.with_name(f"{name}-round{number}") for number in count(2))
    new = next(folder for folder in folders if not folder.exists())
    reviews = [(out / path).resolve() for path in earlier]
    names = ["verdicts.csv", *(f"verdicts-{n + 2}.csv" for n in range(len(reviews)))]
    table = next(name for name in names if name not in [path.name for path in reviews])
    change = "data.reviews=" + json.dumps([*map(str, reviews), table], ensure_ascii=False)
    words = ["earmark", "run", out / RECIPE, "--data", data, "--out", new, "--set", change]
    return NextRound(table, shlex.join(map(str, words)))


def _python(folder: Path) -> str:
    """The version that pickled this fold's model, such as "3.12". Format 2's cards lack it."""
    return read_json(folder / PROVENANCE)["libraries"]["python"].rpartition(".")[0]


def _facts(out: Path) -> dict[str, Any]:
    facts = read_json(out / EXPERIMENT_MARKER) if is_experiment(out) else {}
    if facts.get("format", 0) <= FORMAT and "fingerprint" in facts:
        return facts
    from earmark.data.dataset import Dataset  # slow to import; it explains what is wrong

    dataset = Dataset.load(out)
    return facts | {"fingerprint": dataset.fingerprint, "folds": dataset.folds}


def _fold_folders(out: Path, name: str, folds: list[int], facts: dict[str, Any]) -> list[Path]:
    known = [path.name for path in out.glob("members/*")]
    if name not in known:
        raise EarmarkError(f"{out.name} has no member {name!r}. {suggest(name, known)}")
    folders = predicting_folders(out, name, folds)
    if not are_whole([read_json(f / PROVENANCE) for f in folders], facts["fingerprint"]):
        raise EarmarkError(f"Not every fold of {name} is trained and current. Finish the run.")
    if not all((folder / CARD).exists() for folder in folders):
        record = read_json(folders[0] / PROVENANCE)
        why = record.get("no_model", "Its notebook gave `finish` predictions, as a stacker does.")
        raise EarmarkError(
            f"The member {name} has predictions but no model, so it can't score new audio, alone "
            f"or in a blend. {why} Put a blend without it first in the recipe, or choose another "
            "--member."
        )
    return folders


def _cards(out: Path, folders: list[Path]) -> dict[Path, Card]:
    """Each fold's card. Format 1 saved no graphs, so its folds are converted."""
    places = {folder: folder for folder in folders}
    if old := [folder for folder in folders if "kind" in read_json(folder / CARD)]:
        from earmark.migration.folds import converted

        places |= converted(out, old)
    return {folder: Card.read(place) for folder, place in places.items()}
