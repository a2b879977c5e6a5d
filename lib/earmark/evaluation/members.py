"""A member: the same training on each fold, and the tables that its folds make together."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data import out_folder
from earmark.data.dataset import Dataset
from earmark.data.out_folder import PROVENANCE, are_whole, settings_of, table_name
from earmark.errors import EarmarkError, format_list
from earmark.evaluation import predictions
from earmark.evaluation.targets import target_of
from earmark.system.files import read_json


@dataclass
class Member:
    out: Path
    name: str
    folds: list[int]
    dataset: Dataset
    _tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """Each fold's provenance.json."""
        return [read_json(folder / PROVENANCE) for folder in self.folders("oof")]

    def folders(self, part: str) -> list[Path]:
        """The trainings that give its "oof" or its "test" predictions."""
        if part == "oof":
            return [out_folder.fold_folder(self.out, self.name, fold) for fold in self.folds]
        return out_folder.predicting_folders(self.out, self.name, self.folds)

    def table(self, part: str, pooling: str | None = None) -> pd.DataFrame:
        """The "oof" rows of all folds, or the "test" ones: the final fit's, or the folds' mean."""
        folders, name = self.folders(part), table_name(part, pooling)
        if not (folders[0] / name).exists():  # this member has one way to pool
            name = table_name(part, None)
        if name not in self._tables:
            parts = [predictions.read(folder / name) for folder in folders]
            if part == "oof":
                joined, order = pd.concat(parts), self.dataset.train.index
                self._tables[name] = joined.loc[order[order.isin(joined.index)]]
            else:
                equal = [1 / len(parts)] * len(parts)
                self._tables[name] = target_of(self.dataset).combine(parts, equal)
        return self._tables[name]


def training_seconds(members: Iterable[Member]) -> float:
    """The time of every fold, and of each pretraining once, however many folds share it."""
    records = [(member.name, record) for member in members for record in member.records]
    pretrainings = {
        record.get("pretraining") or name: record.get("pretraining_seconds") or 0
        for name, record in records
    }
    return float(sum(record["seconds"] for _, record in records) + sum(pretrainings.values()))


def gather(out: Path, dataset: Dataset, names: list[str], folds: list[int]) -> dict[str, Member]:
    """The members to analyse, with their tables written.

    With neither `names` nor `folds`, these are the members on the folds that they share.
    """
    found = names or sorted(path.name for path in out.glob("members/*") if path.is_dir())
    if not found:
        raise EarmarkError(f"{out} has no trained members yet.")
    current = {name: _current_folds(Member(out, name, dataset.folds, dataset)) for name in found}
    used = folds or (dataset.folds if names else _shared(current.values()) or dataset.folds)
    members = {name: Member(out, name, used, dataset) for name in found}
    whole = {k: own for k, own in members.items() if are_whole(own.records, dataset.fingerprint)}
    partial = ", ".join(name for name in members if name not in whole)
    if partial and (names or not whole):
        raise EarmarkError(
            f"Not every fold of {partial} has been trained on this data with the same code and "
            "parameters. Train the rest, or name the folds to use in `only_folds`."
        )
    if not folds and used != dataset.folds:
        print(f"Using {_listed(used)} of {len(dataset.folds)}, which the members have finished.")
    if partial:
        print(f"Left out, as their folds are incomplete or stale: {partial}")
    for name, member in whole.items():
        folder = out / "members" / name
        if (folder / "oof.csv").exists() and set(used) < set(current[name]):
            continue  # never swap a whole table for a part
        for part in ("oof", "test") if len(dataset.test) else ("oof",):
            predictions.write(folder / f"{part}.csv", member.table(part))
    return whole


def _current_folds(member: Member) -> list[int]:
    """The folds trained on this data. If their code or parameters differ, those with the newest."""
    data, records = member.dataset.fingerprint, zip(member.folds, member.records, strict=True)
    done = {fold: record for fold, record in records if record.get("data") == data}
    if not done or are_whole(list(done.values()), data):
        return list(done)
    newest = settings_of(max(done.values(), key=lambda record: record["date"]))
    current = [fold for fold, record in done.items() if settings_of(record) == newest]
    older = _listed([fold for fold in done if fold not in current])
    print(
        f"The code or parameters of {member.name} changed between the training of {older} and "
        f"of {_listed(current)}, so they are not one member. Train {older} again."
    )
    return current


def _shared(finished: Iterable[list[int]]) -> list[int]:
    """The folds that all members have, or failing that, those of the member with the most."""
    sets = [set(folds) for folds in finished if folds] or [set()]
    most = max(sets, key=len)
    return sorted(set.intersection(*sets) or most)


def _listed(folds: list[int]) -> str:
    return f"{'folds' if len(folds) > 1 else 'fold'} {format_list(folds)}"
