"""One member's training on one fold: the clips that it may see, and where its results go."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from earmark.data.partition import assign_folds
from earmark.data.split import Split
from earmark.errors import EarmarkError
from earmark.experiment import Experiment, by_hand
from earmark.parameters import safe_name
from earmark.scoring import predictions
from earmark.scoring.metrics import oof_scores
from earmark.store.out import CHECKPOINT, MODEL_CARD, PROVENANCE, fold_folder, set_aside, table_name
from earmark.system.files import write_json, write_text
from earmark.training.loop import History


class Saveable(Protocol):
    def save(self, folder: Path) -> dict[str, Any]:
        """Write the model into the fold's folder, and return how to load it."""


@dataclass(frozen=True)
class Fold:
    experiment: Experiment
    member: str
    number: int
    rate: int
    seed: int
    started: float = field(default_factory=time.monotonic)

    @property
    def folder(self) -> Path:
        return fold_folder(self.experiment.out, self.member, self.number)

    @property
    def classes(self) -> list[str]:
        return self.experiment.dataset.classes

    @property
    def multilabel(self) -> bool:
        return self.experiment.dataset.multilabel

    @cached_property
    def held_out(self) -> Split:
        dataset = self.experiment.dataset
        return dataset.split(dataset.train[dataset.train["fold"] == self.number], self.rate)

    @cached_property
    def train(self) -> Split:
        """The other folds, with the user's corrections, less any source of a held-out clip."""
        dataset = self.experiment.dataset
        rows = dataset.train
        rows = rows[~rows["source"].isin(self.held_out.sources) & (rows["excluded"] == 0)]
        if rows.empty:
            raise EarmarkError(
                f"Fold {self.number} has nothing to train on: all is excluded or of its sources."
            )
        corrected = rows["correction"] != ""
        label = rows["correction"].where(corrected, rows["label"])
        return dataset.split(
            rows.assign(label=label, verified=corrected | (rows["verified"] == 1)), self.rate
        )

    @cached_property
    def test(self) -> Split:
        """The test clips that have audio, without their labels."""
        dataset = self.experiment.dataset
        return dataset.split(dataset.test[dataset.test["audio_id"] != ""], self.rate)

    @property
    def priors(self) -> np.ndarray:
        """The share of training clips in each class."""
        return self.train.targets.mean(axis=0)

    def longest_held_out(self) -> int:
        return int(self.experiment.dataset.train["seconds"].loc[self.held_out.names].argmax())

    def summary(self, validation: Split | None = None) -> pd.DataFrame:
        parts = {
            "training folds": self.train,
            "of those, scored to pick the checkpoint": validation,
        }
        parts |= {f"held out (fold {self.number})": self.held_out, "test": self.test}
        rows = {name: (len(part), int(part.verified.sum())) for name, part in parts.items() if part}
        return pd.DataFrame.from_dict(rows, "index", columns=["clips", "verified"])

    def table(self, scores: np.ndarray) -> pd.DataFrame:
        return predictions.table(self.held_out.names, self.classes, scores)

    def scores(self, held_out: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """A row of scores for each named set of predictions."""
        dataset = self.experiment.dataset
        return pd.DataFrame({k: oof_scores(dataset, self.table(v)) for k, v in held_out.items()}).T

    def save_predictions(
        self, held_out: np.ndarray, test: np.ndarray, pooling: str | None = None
    ) -> None:
        """Write both tables. Test clips without audio get the priors."""
        dataset = self.experiment.dataset
        priors = np.tile(self.priors, (len(dataset.test), 1))
        rows = predictions.table(dataset.test.index, self.classes, priors)
        rows.loc[self.test.names] = predictions.table(self.test.names, self.classes, test)
        predictions.write(self.folder / table_name("oof", pooling), self.table(held_out))
        predictions.write(self.folder / table_name("test", pooling), rows)

    def finish(
        self,
        held_out: np.ndarray,
        test: np.ndarray,
        *,
        model: Saveable | None = None,
        history: History | None = None,
    ) -> Mapping[str, Any]:
        """Save the fold. Its provenance goes last, and marks it as whole."""
        self.save_predictions(held_out, test)
        if model is not None:
            card = {"sample_rate": self.rate, "priors": self.priors.tolist()}
            write_json(self.folder / MODEL_CARD, model.save(self.folder) | card)
        seconds = time.monotonic() - self.started
        if history is not None:
            write_text(self.folder / "history.csv", history.table().to_csv(index=False))
            seconds = max(seconds, history.seconds)
        record = self.experiment.provenance() | {"seconds": round(seconds, 1), "by_hand": by_hand()}
        record["resumed_at"] = history.resumed_at if history else []
        write_json(self.folder / PROVENANCE, record)
        if by_hand():
            (self.folder / CHECKPOINT).unlink(missing_ok=True)
        return record


def open_fold(
    experiment: Experiment, *, member: str, fold: int, sample_rate: int, seed: int
) -> Fold:
    """Begin a fold. By hand, this never touches the runner's work, and keeps earlier attempts."""
    if fold not in experiment.dataset.folds:
        raise EarmarkError(f"There is no fold {fold}: the folds are {experiment.dataset.folds}.")
    member = safe_name("member", member)
    if by_hand() and experiment.is_runners:
        member += "-by-hand"
        print(f"The runner's results are left as they are. This training is saved as {member}.")
    opened = Fold(experiment, member, fold, sample_rate, seed=(seed * 1009 + fold) % 2**32)
    if by_hand() and opened.folder.exists() and any(opened.folder.iterdir()):
        kept = set_aside(experiment.out, opened.folder).relative_to(experiment.out)
        for table in opened.folder.parent.glob("*.csv"):
            table.unlink()
        print(f"The earlier training of this fold was moved to {kept}.")
    opened.folder.mkdir(parents=True, exist_ok=True)
    return opened


def validation_slice(train: Split, share: float) -> tuple[Split, Split | None]:
    """Take `share` of the training clips, by source, to choose a checkpoint on.

    Only their verified clips are scored, where there are any. No class loses its last clip.
    """
    if not share:
        return train, None
    chosen = (
        assign_folds(train.targets, train.verified, train.sources, max(round(1 / share), 2)) == 1
    )
    emptied = train.targets[~chosen].sum(axis=0) == 0
    chosen &= ~np.isin(train.sources, train.sources[train.targets[:, emptied].any(axis=1)])
    if not chosen.any():
        return train, None
    return train[~chosen], train[chosen & (train.verified == train.verified[chosen].max())]
