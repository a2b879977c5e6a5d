"""One member's training on one fold: the clips that it may see, and where its results go."""

import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark.backbones.weights import NotFetchedError
from earmark.data.clips import Clips
from earmark.data.event_windows import as_windows, span_for
from earmark.data.folds import assign_folds
from earmark.data.out_folder import (
    PROVENANCE,
    final_fold,
    pretraining_of,
    set_aside,
    table_name,
    training_folder,
)
from earmark.data.pseudo import with_pseudo_labels
from earmark.errors import EarmarkError
from earmark.evaluation import predictions
from earmark.evaluation.event_board import fold_scores
from earmark.evaluation.scores import headline_score, oof_scores
from earmark.experiment import Experiment, is_interactive
from earmark.parameters import safe_name
from earmark.system.files import write_json, write_text
from earmark.training import loop, reruns, saving
from earmark.training.batches import Batches
from earmark.training.finishing import Finishing
from earmark.training.frozen import Frozen
from earmark.training.loop import History
from earmark.training.model import Model
from earmark.training.pretrained import frozen_trunk
from earmark.training.schedule import Schedule
from earmark.training.stages import as_stage


@dataclass(frozen=True)
class Fold:
    experiment: Experiment
    member: str
    number: int
    rate: int
    seed: int
    started: float = field(default_factory=time.monotonic)
    went_without: dict[str, str] = field(default_factory=dict)  # by trunk, why

    @property
    def folder(self) -> Path:
        return training_folder(
            self.experiment.out, self.member, self.number, self.experiment.dataset.folds
        )

    @property
    def is_final(self) -> bool:
        """Whether this is the fit on all the training clips, which has no score of its own."""
        return self.number not in self.experiment.dataset.folds

    @property
    def classes(self) -> list[str]:
        return self.experiment.dataset.classes

    @property
    def multilabel(self) -> bool:
        return self.experiment.dataset.multilabel

    @cached_property
    def events(self) -> pd.DataFrame | None:
        """The annotations of the training recordings, or None for clip data."""
        events = self.experiment.dataset.events
        if events is None:
            return None
        if (events := events[events["fname"].isin(self.recordings.names)]).empty:
            raise EarmarkError(f"Fold {self.number} has no event to train on: it holds them all.")
        return events

    @cached_property
    def held_out(self) -> Clips:
        return self._as_clips(self.held_out_recordings)

    @cached_property
    def train(self) -> Clips:
        return self._as_clips(self.recordings)

    def _as_clips(self, recordings: Clips) -> Clips:
        """Clips as they are, and annotated recordings as windows."""
        if self.events is None:
            return recordings
        return as_windows(self.experiment.dataset, recordings, span_for(self.events))

    @cached_property
    def held_out_recordings(self) -> Clips:
        """For a final fit, a few training clips stand in: to look at, and to check the graph."""
        dataset = self.experiment.dataset
        rows = dataset.train[dataset.train["fold"] == self.number]
        return dataset.split(dataset.train[:8] if self.is_final else rows, self.rate)

    @cached_property
    def recordings(self) -> Clips:
        """The other folds, with the user's corrections, less any source of a held-out clip.

        A student also gets the clips that this fold's teachers have labelled.
        """
        dataset = self.experiment.dataset
        rows = dataset.train
        held_out = rows["source"][rows["fold"] == self.number]
        rows = rows[~rows["source"].isin(held_out) & (rows["excluded"] == 0)]
        if rows.empty:
            raise EarmarkError(
                f"Fold {self.number} has nothing to train on: all is excluded or of its sources."
            )
        corrected = rows["correction"] != ""
        label = rows["correction"].where(corrected, rows["label"])
        rows = rows.assign(label=label, verified=corrected | (rows["verified"] == 1))
        if table := self.experiment.cells.current().get("pseudo_labels"):
            return with_pseudo_labels(dataset.split(rows, self.rate), dataset, Path(table))
        return dataset.split(rows, self.rate)

    @cached_property
    def test(self) -> Clips:
        """The test clips that have audio, without their labels."""
        dataset = self.experiment.dataset
        return dataset.split(dataset.test[dataset.test["audio_id"] != ""], self.rate)

    def longest_held_out(self) -> int:
        return int(self.experiment.dataset.train["seconds"].loc[self.held_out.names].argmax())

    def summary(self, validation: Clips | None = None) -> pd.DataFrame:
        parts = {
            "training folds": self.train,
            "of those, scored to pick the checkpoint": validation,
        }
        parts |= {} if self.is_final else {f"held out (fold {self.number})": self.held_out}
        parts |= {"test": self.test}
        rows = {name: (len(part), int(part.verified.sum())) for name, part in parts.items() if part}
        return pd.DataFrame.from_dict(rows, "index", columns=["clips", "verified"])

    def table(self, scores: np.ndarray) -> pd.DataFrame:
        return predictions.table(self.held_out.names, self.classes, scores)

    def scores(self, held_out: Mapping[str, np.ndarray] | None = None) -> pd.DataFrame:
        """A row of scores for each named set of predictions, or for those that `finish` saved."""
        if self.is_final:
            return pd.DataFrame()
        if self.events is not None and held_out is None:
            return (
                fold_scores(self.experiment.dataset, self.folder).rename(self.member).to_frame().T
            )
        tables = {name: self.table(scores) for name, scores in (held_out or {}).items()}
        for path in sorted(self.folder.glob("oof*.csv")) if held_out is None else ():
            tables[path.stem.partition("-")[2] or self.member] = predictions.read(path)
        dataset = self.experiment.dataset
        return pd.DataFrame({name: oof_scores(dataset, own) for name, own in tables.items()}).T

    def score(self, targets: np.ndarray, scores: np.ndarray) -> float:
        """The experiment's metric, signed so that higher is better."""
        hard = self.train[:0].relabelled(targets).hard_targets
        return headline_score(self.experiment.dataset, hard, scores)

    headline = score

    def validation_split(self, share: float) -> tuple[Clips, Clips | None]:
        return validation_slice(self.train, share)

    def fit(
        self,
        learner: loop.Learner,
        examples: Batches,
        schedule: Schedule,
        *,
        stage: str = "",
        **settings: Any,
    ) -> History:
        """Train. The runner resumes from a checkpoint; by hand, each call starts over.

        To go on from an earlier call's weights, name a new `stage`. `settings` go to `loop.train`.
        """
        from earmark.plots.progress import progress_bar

        if reruns.has_begun(learner, stage):
            advice = "To go on from the trained ones, give this call a `stage` name of its own."
            if not is_interactive():
                raise EarmarkError(f"This network was already trained. {advice}")
            print(f"Starting again from the first weights. {advice}")
        with reruns.from_the_start(learner, stage, remember=is_interactive()):
            history = loop.train(
                learner,
                examples,
                schedule,
                seed=self.seed,
                folder=None if is_interactive() else self.folder,
                stage=stage and safe_name("stage", stage),
                progress=progress_bar(schedule.steps) if is_interactive() else None,
                **settings,
            )
        reruns.mark_trained(learner, history)
        return history

    def optional_trunk(self, name: str, sample_rate: int) -> Frozen | None:
        """A trunk to do without if it can't be had. The runner trains again once it can."""
        try:
            return frozen_trunk(name, sample_rate)
        except NotFetchedError as error:
            self.went_without[name] = str(error)
            return None

    def finish(
        self,
        model: Model | Sequence[Model] | saving.Function | np.ndarray,
        test: np.ndarray | None = None,
        *,
        history: History | None = None,
        both_poolings: bool = False,
        weights: Mapping[str, Any] | None = None,
    ) -> Mapping[str, Any]:
        """Score the held-out and test clips, and save the fold. Gives its record.

        `model` is a `Model`, several that share the vote, or a function from a list of clips'
        samples to their probabilities. For a member that `predict` needn't run, give the held-out
        and the `test` probabilities instead. `weights` are modules to keep in their framework's
        own form too, by folder.
        """
        record = self.experiment.provenance()
        with self._new_folder() as folder:
            splits = (self.train, self.held_out, self.held_out_recordings, self.test)
            dataset, out = self.experiment.dataset, self.experiment.out
            files = Finishing(
                dataset, out, self.member, folder, self.is_final, *splits, self.events
            )
            if isinstance(model, np.ndarray) and self.events is not None:
                raise EarmarkError("To score recordings over time, `finish` needs the model.")
            if isinstance(model, np.ndarray):
                files.write_tables(model, np.asarray(test))
            elif callable(model):
                files.save_function(model)
            else:
                models = [model] if isinstance(model, Model) else list(model)
                if history and is_interactive():
                    stages = [stage for own in models for stage in own.stages]
                    reruns.require_trained(
                        (v for stage in stages for v in stage.variables), history
                    )
                files.save_models(models, both_poolings)
            for name, module in (weights or {}).items():
                as_stage(module).save_weights(folder / name)
            seconds = time.monotonic() - self.started
            if history is not None:
                write_text(folder / "history.csv", history.table().to_csv(index=False))
                seconds = max(seconds, history.seconds)
            record |= {"seconds": round(seconds, 1), "by_hand": is_interactive()}
            record["resumed_at"] = history.resumed_at if history else []
            record |= pretraining_of(record["parameters"].get("weights"))
            record |= {"went_without": sorted(self.went_without)} if self.went_without else {}
            write_json(folder / PROVENANCE, record)  # last: it marks the fold as whole
        print(
            f"Saved in {self.folder if is_interactive() else self.folder.relative_to(self.experiment.out)}"
        )
        return record

    @contextmanager
    def _new_folder(self) -> Iterator[Path]:
        """By hand, an earlier training stays in place until this one is whole, then moves aside."""
        out = self.experiment.out
        if not is_interactive():
            yield self.folder
            return
        scratch = self.folder.with_name(f".{uuid.uuid4().hex[:12]}.partial")
        scratch.mkdir(parents=True)
        try:
            yield scratch
            if self.folder.exists():
                print(f"The earlier training of this fold is kept in {set_aside(out, self.folder)}")
            for part in ("oof", "test"):
                (self.folder.parent / table_name(part, None)).unlink(missing_ok=True)
            scratch.rename(self.folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            if not any(self.folder.parent.iterdir()):
                self.folder.parent.rmdir()


def open_fold(
    experiment: Experiment, *, member: str, fold: int, sample_rate: int, seed: int
) -> Fold:
    """Begin a fold. By hand, this never touches the runner's work."""
    folds = experiment.dataset.folds
    if fold not in folds and (fold != final_fold(folds) or not experiment.is_runners):
        raise EarmarkError(f"There is no fold {fold}: the folds are {folds}.")
    member = safe_name("member", member)
    if is_interactive() and experiment.is_runners:
        member += "-by-hand"
        print(f"The runner's results are left as they are. This training is saved as {member}.")
    return Fold(experiment, member, fold, sample_rate, seed=(seed * 1009 + fold) % 2**32)


def validation_slice(train: Clips, share: float) -> tuple[Clips, Clips | None]:
    """Take `share` of the training clips, by source, to choose a checkpoint on.

    Only their verified clips are scored, where there are any. No class loses its last clip.
    """
    if not share:
        return train, None
    chosen = (
        assign_folds(train.hard_targets, train.verified, train.groups, max(round(1 / share), 2))
        == 1
    )
    chosen &= (train.targets == train.hard_targets).all(axis=1)  # no pseudo-label is scored
    emptied = train.targets[~chosen].sum(axis=0) == 0
    chosen &= ~np.isin(train.groups, train.groups[train.targets[:, emptied].any(axis=1)])
    if not chosen.any():
        return train, None
    return train[~chosen], train[chosen & (train.verified == train.verified[chosen].max())]
