"""A member: the same training on each fold, and the tables that its folds make together."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.scoring import predictions
from earmark.scoring.blend import geometric_mean
from earmark.store.out import PROVENANCE, fold_folder, table_name
from earmark.system.files import digest, read_json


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
        """Whether every fold has finished, on this data and with the same settings.

        The runner's folds always agree, even if a path among their parameters has since moved.
        """
        records = self.records
        if any(record.get("data") != self.dataset.fingerprint for record in records):
            return False
        alike = {digest(r["parameters"] | {"fold": 0, "data": "", "out": ""}) for r in records}
        return len(alike) == 1 or not any(record["by_hand"] for record in records)

    @property
    def seconds(self) -> float:
        return float(sum(record["seconds"] for record in self.records))

    def table(self, part: str, pooling: str | None = None) -> pd.DataFrame:
        """The "oof" rows of all folds, or the geometric mean of their "test" predictions."""
        folders = [fold_folder(self.out, self.name, fold) for fold in self.folds]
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


def gather(out: Path, dataset: Dataset, names: list[str], folds: list[int]) -> dict[str, Member]:
    """The named members, or all that are whole, with their tables written."""
    found = names or sorted(path.name for path in out.glob("members/*"))
    members = {name: Member(out, name, folds or dataset.folds, dataset) for name in found}
    whole = {name: member for name, member in members.items() if member.is_whole}
    partial = [name for name in members if name not in whole]
    if partial and (names or not whole):
        raise EarmarkError(
            f"Not every fold of {', '.join(partial)} has been trained on this data with the same "
            "settings. Train the rest, or name the folds to use in `only_folds`."
        )
    if not whole:
        raise EarmarkError(f"{out} has no trained members yet.")
    if partial:
        print(f"Left out, as their folds are incomplete or stale: {', '.join(partial)}")
    for member in whole.values():
        member.write_tables()
    return whole
