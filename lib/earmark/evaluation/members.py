"""A member: the same training on each fold, and the tables that its folds make together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.out_folder import (
    PROVENANCE,
    are_whole,
    fold_folder,
    predicting_folders,
    settings_of,
    table_name,
)
from earmark.errors import EarmarkError, format_list
from earmark.evaluation import predictions
from earmark.evaluation.ensemble import geometric_mean
from earmark.system.files import read_json


@dataclass
class Member:
    out: Path
    name: str
    folds: list[int]
    dataset: Dataset
    _tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def records(self) -> list[dict[str, Any]]:
        return [
            read_json(fold_folder(self.out, self.name, fold) / PROVENANCE) for fold in self.folds
        ]

    @property
    def is_whole(self) -> bool:
        return are_whole(self.records, self.dataset.fingerprint)

    def folders(self, part: str) -> list[Path]:
        """The trainings that give its "oof" or its "test" predictions."""
        if part == "oof":
            return [fold_folder(self.out, self.name, fold) for fold in self.folds]
        return predicting_folders(self.out, self.name, self.folds)

    def table(self, part: str, pooling: str | None = None) -> pd.DataFrame:
        """The "oof" rows of all folds, or the "test" ones: the final fit's, or the folds' mean."""
        folders = self.folders(part)
        name = table_name(part, pooling)
        if not (folders[0] / name).exists():  # this member has one way to pool
            name = table_name(part, None)
        if name not in self._tables:
            parts = [predictions.read(folder / name) for folder in folders]
            if part == "oof":
                joined, order = pd.concat(parts), self.dataset.train.index
                self._tables[name] = joined.loc[order[order.isin(joined.index)]]
            else:
                self._tables[name] = geometric_mean(parts, multilabel=self.dataset.multilabel)
        return self._tables[name]

    def write_tables(self) -> None:
        for part in ("oof", "test") if len(self.dataset.test) else ("oof",):
            predictions.write(self.out / "members" / self.name / f"{part}.csv", self.table(part))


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
    finished = {name: _finished_folds(out, name, dataset) for name in found}
    used = folds or (not names and _shared(finished)) or dataset.folds
    members = {name: Member(out, name, used, dataset) for name in found}
    whole = {name: member for name, member in members.items() if member.is_whole}
    partial = [name for name in members if name not in whole]
    if partial and (names or not whole):
        raise EarmarkError(
            f"Not every fold of {', '.join(partial)} has been trained on this data with the same "
            "settings. Train the rest, or name the folds to use in `only_folds`."
        )
    if not whole:
        raise EarmarkError(f"{out} has no trained members yet.")
    if not folds and used != dataset.folds:
        print(
            f"Using fold{'s' * (len(used) > 1)} {format_list(used)} of {len(dataset.folds)}: "
            f"no other is finished for {'all of ' * (len(whole) > 1)}{', '.join(whole)}."
        )
    if partial:
        print(f"Left out, as their folds are incomplete or stale: {', '.join(partial)}")
    for name, member in whole.items():
        has_tables = (out / "members" / name / "oof.csv").exists()
        if not (has_tables and set(used) < set(finished[name])):  # never swap a whole for a part
            member.write_tables()
    return whole


def _finished_folds(out: Path, name: str, dataset: Dataset) -> list[int]:
    """The folds trained on this data. If their settings differ, those with the newest."""
    records = zip(dataset.folds, Member(out, name, dataset.folds, dataset).records, strict=True)
    done = {fold: record for fold, record in records if record.get("data") == dataset.fingerprint}
    if not done or Member(out, name, list(done), dataset).is_whole:
        return list(done)
    newest = settings_of(max(done.values(), key=lambda record: record["date"]))
    return [fold for fold, record in done.items() if settings_of(record) == newest]


def _shared(finished: Mapping[str, list[int]]) -> list[int]:
    """The folds that all members have, or failing that, the most members."""
    sets = [set(folds) for folds in finished.values() if folds]
    choices = [[own for own in sets if fold in own] for fold in sorted(set().union(*sets))]
    shared = [(len(choice), sorted(set.intersection(*choice))) for choice in choices]
    return max(shared, key=lambda found: (found[0], len(found[1])), default=(0, []))[1]
