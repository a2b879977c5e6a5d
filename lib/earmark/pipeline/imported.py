"""Members that a run doesn't train: those of earlier experiments, and anyone's predictions.

Each is copied into OUT as an ordinary member. Its out-of-fold rows are dealt to this experiment's
folds, and its test predictions and models stand where a final fit's would.
"""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.out_folder import BLEND, PROVENANCE, are_whole, fold_folder, set_aside, table_name
from earmark.errors import EarmarkError, format_list
from earmark.evaluation import frame_scores, predictions
from earmark.evaluation.members import Member, training_seconds
from earmark.evaluation.targets import target_of
from earmark.inference.cards import CARD, FORMAT, Card
from earmark.pipeline.finished import finished_card
from earmark.pipeline.recipe import ImportSpec, Recipe
from earmark.readers.prediction_tables import as_probabilities, read_predictions
from earmark.system.files import atomic_write, digest, read_json, write_json, write_text


@dataclass(frozen=True)
class Imported:
    """`record` becomes its provenance.json. `tables` are by part and pooling.

    `earlier` and `card` are set if it comes from an experiment, and if it has a model.
    """

    record: dict[str, Any]
    tables: dict[tuple[str, str | None], pd.DataFrame] = field(default_factory=dict)
    earlier: Member | None = None
    card: Card | None = None


def read_imports(
    recipe: Recipe, dataset: Dataset, out: Path, folds: list[int]
) -> dict[str, Imported]:
    """The recipe's imported members by name, checked against the clips of these `folds`."""
    clips = dataset.train.index[dataset.train["fold"].isin(folds)]
    found: dict[str, Imported] = {}
    for family, spec in recipe.imports.items():
        source = Path(spec.experiment or spec.oof)
        origin = {"family": family, "source": source.name, "data": dataset.fingerprint}
        origin |= {"folds": digest(folds)}
        copies = {k: own for k, own in _records(out).items() if origin.items() <= own.items()}
        try:
            if spec.experiment and copies and not source.exists():
                found |= {name: Imported(record) for name, record in copies.items()}
                continue
            read = _from_experiment if spec.experiment else _from_tables
            for name, own in read(family, spec, dataset, clips, out):
                rows = [int(pd.util.hash_pandas_object(t).sum()) for t in own.tables.values()]
                own.record.update(origin, imported=digest(own.record, origin, rows))
                found[name] = own
        except EarmarkError as error:
            raise EarmarkError(f"members.{family}: {error}") from None
    return found


def _records(out: Path) -> dict[str, dict[str, Any]]:
    """The records of the imported members that are in OUT now."""
    records = {p.parts[-3]: read_json(p) for p in sorted(out.glob(f"members/*/final/{PROVENANCE}"))}
    return {name: record for name, record in records.items() if "imported" in record}


def _from_tables(
    family: str, spec: ImportSpec, dataset: Dataset, clips: pd.Index, out: Path
) -> Iterator[tuple[str, Imported]]:
    kind, tests = target_of(dataset).kind, dataset.test.index
    if kind == "events":
        raise EarmarkError("Detectors are blended over time, which a table lacks. Use `from`.")
    if len(tests) and not spec.test:
        raise EarmarkError("The data has test clips, so name their predictions too, in `test`.")

    def read(path: Path, known: pd.Index, needed: pd.Index) -> tuple[pd.DataFrame, Any]:
        binary = kind == "classes" and len(dataset.classes) == 2 and not dataset.multilabel
        scores, folds = read_predictions(path, known, dataset.classes, needed, binary=binary)
        if kind == "classes":
            scores = as_probabilities(scores, path, multilabel=dataset.multilabel)
        return scores, folds

    oof, folds = read(Path(spec.oof), dataset.train.index, clips)
    if kind == "numbers" and np.allclose(oof, dataset.targets(dataset.train["label"][clips])):
        raise EarmarkError(
            f"{Path(spec.oof).name} has the true values under {dataset.classes[0]}. "
            f"Put the predictions there, or under pred_{dataset.classes[0]}."
        )
    test = read(Path(spec.test), tests, tests)[0] if len(tests) else oof[:0]
    record = {"parameters": {}, "seconds": 0, "warnings": _fold_warnings(family, folds, dataset)}
    record["no_model"] = f"It is a table of predictions, {Path(spec.oof).name}."
    yield family, Imported(record, {("oof", None): oof, ("test", None): test})


def _from_experiment(
    family: str, spec: ImportSpec, dataset: Dataset, clips: pd.Index, out: Path
) -> Iterator[tuple[str, Imported]]:
    home = Path(spec.experiment).resolve()
    earlier = Dataset.load(home)
    if home == out or not (finished := read_json(home / BLEND).get("folds")):
        raise EarmarkError(f"{home} must be a finished experiment, and not this run's own --out.")
    _require_same_task(earlier, dataset, clips, home.name)
    for name, folds in finished.items():
        member = Member(home, name, folds, earlier)
        if not are_whole(member.records, earlier.fingerprint):
            raise EarmarkError(f"Not every fold of {name} is trained and current in {home}.")
        if len(lacking := clips.difference(member.table("oof").index)):
            raise EarmarkError(
                f"{home.name} was run with only_folds={folds}, so it has no predictions for "
                f"{format_list(lacking, 3)}. Finish it, or use the same only_folds here."
            )
        folder = member.folders("oof")[0]
        poolings = [k for k in ("mean", "max") if (folder / table_name("oof", k)).exists()]
        tables = {
            (part, pooling): member.table(part, pooling).loc[rows]
            for part, rows in {"oof": clips, "test": dataset.test.index}.items()
            for pooling in [None, *poolings]
        }
        first, card = member.records[0], None
        warnings = _fold_warnings(family, earlier.train["fold"][clips], dataset)
        record = {"parameters": first["parameters"], "seconds": training_seconds([member])}
        record |= {"trained": first["date"], "warnings": first.get("warnings", []) + warnings}
        try:
            card = finished_card(home, name)
        except EarmarkError as error:
            record["no_model"] = f"When it was copied from {home.name}: {error}"
        yield f"{family}-{name}", Imported(record, tables, member, card)


def _require_same_task(earlier: Dataset, dataset: Dataset, clips: pd.Index, name: str) -> None:
    advice = "Use the same --data, and the same `data` settings."
    tasks = [(target_of(own).kind, own.multilabel, own.classes) for own in (earlier, dataset)]
    if tasks[0] != tasks[1]:
        names = format_list(sorted({*earlier.classes} ^ {*dataset.classes}), 5)
        odd = names or "their kind or order"
        raise EarmarkError(f"The targets of {name} and of this run differ in {odd}. {advice}")
    for theirs, ours in [(earlier.train, dataset.train.loc[clips]), (earlier.test, dataset.test)]:
        if len(odd := ours.index[theirs["audio_id"].reindex(ours.index) != ours["audio_id"]]):
            raise EarmarkError(
                f"{name} lacks these clips, or has other audio for them: {format_list(odd, 5)}. "
                + advice
            )


def _fold_warnings(name: str, folds: pd.Series | None, dataset: Dataset) -> list[str]:
    """What another split does to the score. Folds that are only numbered otherwise are the same."""
    if folds is None or folds.nunique() < min(2, dataset.train["fold"][folds.index].nunique()):
        return [
            f"The folds of {name} are unknown, as its table doesn't give them. If its models were "
            "trained on these clips or their groups, its score and its blends' are too high."
        ]
    rows = dataset.train.loc[folds.index]
    if split := (folds.groupby(rows["source"]).nunique() > 1).sum():
        return [
            f"The folds of {name} differ from this run's, and split {split:,} of its groups. So "
            f"the scores of {name} and its blends are too high, and a fitted blend favours it."
        ]
    pairs = set(zip(folds, rows["fold"], strict=True))
    if len(pairs) > min(folds.nunique(), rows["fold"].nunique()):
        return [
            f"The folds of {name} differ from this run's. Its own score is still out of fold. A "
            "fitted blend or a stacker may score a little too high, since each of its models "
            "predicted clips on both sides of this run's split."
        ]
    return []


def write_imports(imports: dict[str, Imported], dataset: Dataset, out: Path) -> list[str]:
    """Bring OUT's copies up to date. Returns a sentence on each that was moved aside."""
    keys = {name: own.record["imported"] for name, own in imports.items()}
    current = {name for name, own in _records(out).items() if own["imported"] == keys.get(name)}
    stale = [out / "members" / name for name in sorted({*_records(out), *imports} - current)]
    lines = [f"The earlier {k.name} is kept in {set_aside(out, k)}." for k in stale if k.exists()]
    for name in imports.keys() - current:
        _write(imports[name], dataset, out, name)
    return lines


def _write(member: Imported, dataset: Dataset, out: Path, name: str) -> None:
    folds = dataset.train["fold"][member.tables["oof", None].index]
    final = out / "members" / name / "final"
    places = [("oof", fold_folder(out, name, k), own.index) for k, own in folds.groupby(folds)]
    record = member.record | {"seconds": member.record["seconds"] / len(places), "by_hand": False}
    record["date"] = datetime.now(UTC).isoformat(timespec="seconds")
    if member.card:
        _copy_model(member.card, final, out / "trunks")
    for part, folder, rows in [*places, ("test", final, dataset.test.index)]:
        for pooling in {pooling for _, pooling in member.tables}:
            table = member.tables[part, pooling].loc[rows].rename_axis("fname")
            predictions.write(folder / table_name(part, pooling), table)
        if member.earlier and dataset.events is not None:
            tracks = frame_scores.read_all(member.earlier.folders(part), part)
            means = ((k, [np.mean([t.logits for t in tracks[k]], 0)]) for k in rows if k in tracks)
            frame_scores.write(folder, part, next((t[0].step for t in tracks.values()), 0), means)
        # The final one is last, and marks the copy as whole.
        write_json(folder / PROVENANCE, record)


def _copy_model(card: Card, folder: Path, trunks: Path) -> None:
    def copied(path: Path) -> str:
        """A fold's files have the same names in every fold. A trunk is named for its content."""
        is_own = path.name.startswith("model")
        copy = folder / f"model-{path.parent.name}-{path.name}" if is_own else trunks / path.name
        if not copy.exists():
            with atomic_write(copy) as scratch:
                shutil.copyfile(path, scratch)
        return copy.relative_to(folder, walk_up=True).as_posix()

    write_text(folder / CARD, json.dumps({"format": FORMAT} | asdict(card), default=copied))
