"""One member's training on one fold: the clips that it may use, the loop, and saving the result."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark import saving
from earmark.backbones.weights import NotFetchedError
from earmark.data.clips import Clips
from earmark.data.dataset import PRESENT, Dataset
from earmark.data.event_windows import as_windows, span_for
from earmark.data.folds import assign_folds
from earmark.data.metadata import Metadata, checked_columns
from earmark.data.out_folder import PROVENANCE, final_fold, pretraining_of, training_folder
from earmark.data.pseudo import with_pseudo_labels
from earmark.errors import EarmarkError, format_list
from earmark.evaluation.competition import chosen_metric
from earmark.evaluation.metrics import signed_score
from earmark.experiment import Experiment, is_interactive
from earmark.inference.text import column_key
from earmark.parameters import safe_name
from earmark.system.files import write_json, write_text
from earmark.training import loop, stages
from earmark.training.frozen import Frozen
from earmark.training.model import Model
from earmark.training.pretrained import frozen_trunk
from earmark.training.provenance import code_key, provenance
from earmark.training.schedule import Schedule

FINAL_FIT_CHECKS = 8  # the training clips that stand in for a final fit's held-out ones


@dataclass(frozen=True)
class Fold:
    """What `em.open_fold` returns. `seed` differs from fold to fold: seed your network with it."""

    experiment: Experiment
    member: str
    number: int
    rate: int
    seed: int
    started: float = field(default_factory=time.monotonic)
    went_without: dict[str, str] = field(default_factory=dict)  # by trunk, why

    @property
    def dataset(self) -> Dataset:
        return self.experiment.dataset

    @property
    def folder(self) -> Path:
        """Where the fold is saved: OUT/members/<member>/fold<k>."""
        return training_folder(self.experiment.out, self.member, self.number, self.dataset.folds)

    @property
    def is_final(self) -> bool:
        """Whether this is the fit on all the training clips, which has no score of its own."""
        return self.number not in self.dataset.folds

    @property
    def classes(self) -> list[str]:
        """The names of the classes or numeric targets, in the order of the columns of `targets`."""
        return self.dataset.classes

    @property
    def multilabel(self) -> bool:
        """Whether a clip may have several labels."""
        return self.dataset.multilabel

    @property
    def numeric(self) -> bool:
        """Whether the targets are numbers. They, and a model's outputs, are in their own units."""
        return self.dataset.numeric

    def metadata(self, columns: Sequence[str]) -> Metadata:
        """Columns of the data's tables, for training and test clips alike.

        Name them in a parameter `metadata: list[str] = []`. `earmark run` fills that from
        `data.metadata`, and trains the member again when those columns change.

        Returns:
            An object whose `table(clips)` has the cells, and whose `features(clips)` has them as
            (clips, width) numbers. `em.Model` and `em.linear_head` take it as `metadata`.

        Example:
            X = np.hstack([trunk.pooled(run.train), run.metadata(metadata).features(run.train)])
        """
        cells = checked_columns(self.dataset, columns)
        if columns and not is_interactive():
            declared = self.experiment.cells.values.get("metadata", [])
            if undeclared := {*map(column_key, columns)} - {*map(column_key, declared)}:
                raise EarmarkError(
                    f"Name {format_list(sorted(undeclared))} in the notebook's parameters, as in "
                    f"`metadata: list[str] = {list(columns)}`, so that a change in it is noticed."
                )
        cells.index = f"{self.dataset.root}/" + self.dataset.clips["path"]
        return Metadata(cells[~cells.index.duplicated()], self.train)

    @cached_property
    def train(self) -> Clips:
        """The clips to train on. Recordings with event times are cut into labelled windows."""
        return self._as_clips(self.recordings)

    @cached_property
    def held_out(self) -> Clips:
        """This fold's own clips. Choose no checkpoint on them: see `validation_split`."""
        return self._as_clips(self.held_out_recordings)

    @cached_property
    def test(self) -> Clips:
        """The test clips that have audio, without their labels."""
        return self.dataset.split(self.dataset.test.query("audio_id != ''"), self.rate)

    @cached_property
    def events(self) -> pd.DataFrame | None:
        """The annotations of the training recordings, or None for clip data."""
        if (events := self.dataset.events) is None:
            return None
        events = events[events["fname"].isin(self.recordings.names)]
        if not (events["present"] == PRESENT).any():
            raise EarmarkError(
                f"Fold {self.number} holds every event, so none is left to train on."
            )
        return events

    @cached_property
    def recordings(self) -> Clips:
        """The whole recordings behind `train`, with the user's corrections and any pseudo-labels.

        They are those of the other folds, except any that share a group with a held-out one.
        """
        rows = self.dataset.train
        held_out = rows["source"][rows["fold"] == self.number]
        rows = rows[~rows["source"].isin(held_out) & (rows["excluded"] == 0)]
        if rows.empty:
            raise EarmarkError(
                f"Fold {self.number} has nothing to train on: every other clip is excluded, or "
                "shares a group with one of its own."
            )
        corrected = rows["correction"] != ""
        label = rows["correction"].where(corrected, rows["label"])
        rows = rows.assign(label=label, verified=corrected | (rows["verified"] == 1))
        clips = self.dataset.split(rows, self.rate)
        if table := self.experiment.cells.current().get("pseudo_labels"):
            return with_pseudo_labels(clips, self.dataset, Path(table))
        return clips

    @cached_property
    def held_out_recordings(self) -> Clips:
        """The whole recordings behind `held_out`. In a final fit, a few training clips stand in."""
        rows = self.dataset.train
        rows = rows[:FINAL_FIT_CHECKS] if self.is_final else rows[rows["fold"] == self.number]
        return self.dataset.split(rows, self.rate)

    def _as_clips(self, recordings: Clips) -> Clips:
        if self.events is None:
            return recordings
        return as_windows(self.dataset, recordings, span_for(self.events))

    def validation_split(self, share: float) -> tuple[Clips, Clips | None]:
        """Split `train` into (train, validation), for early stopping or choosing a checkpoint.

        The validation part has about `share` of the clips, in whole groups, and only verified ones
        if there are any. No class loses its last clip. It is None if `share` is 0 or too small.
        """
        train = self.train
        if not share:
            return train, None
        parts = max(round(1 / share), 2)
        chosen = assign_folds(train.hard_targets, train.verified, train.groups, parts) == 1
        targets = train.hard_targets if self.numeric else train.targets
        chosen &= (targets == train.hard_targets).all(axis=1)  # no pseudo-label is scored
        emptied = targets[~chosen].sum(axis=0) == 0
        chosen &= ~np.isin(train.groups, train.groups[targets[:, emptied].any(axis=1)])
        if not chosen.any():
            return train, None
        return train[~chosen], train[chosen & (train.verified == train.verified[chosen].max())]

    def summary(self, validation: Clips | None = None) -> pd.DataFrame:
        """A table of how many clips each part has."""
        parts = {"training folds": self.train, "of those, for validation": validation}
        if not self.is_final:
            parts[f"held out (fold {self.number})"] = self.held_out
        parts["test"] = self.test
        rows = {name: (len(part), int(part.verified.sum())) for name, part in parts.items() if part}
        return pd.DataFrame.from_dict(rows, "index", columns=["clips", "verified"])

    def scores(self) -> pd.DataFrame:
        """The held-out scores of what `finish` saved. `low` and `high` bound a 95% interval."""
        if self.is_final:
            return pd.DataFrame()
        target, tables = self._saved()
        rows = {name or self.member: target.scores(table) for name, table in tables.items()}
        return pd.DataFrame(rows).T

    def predictions(self) -> pd.DataFrame:
        """What `finish` saved for the held-out audio: probabilities by clip, or detected events."""
        return self._saved()[1][""]

    def _saved(self) -> tuple[Any, Mapping[str, pd.DataFrame]]:
        from earmark.evaluation.targets import target_of

        if not (self.folder / PROVENANCE).exists():
            raise EarmarkError("This fold has no saved predictions yet. Call run.finish first.")
        target = target_of(self.dataset).on(self.held_out_recordings.names)
        return target, target.fold_predictions(self.folder)

    def score(self, targets: np.ndarray, scores: np.ndarray) -> float:
        """The experiment's metric for two (clips, classes) arrays, signed so higher is better."""
        hard = targets if self.numeric else self.train[:0].relabelled(targets).hard_targets
        return signed_score(hard, scores, chosen_metric(self.dataset), multilabel=self.multilabel)

    def fit(
        self,
        learner: loop.Learner,
        examples: loop.Examples,
        schedule: Schedule,
        *,
        validate: Callable[[], float] | None = None,
        validate_every: int = 1000,
        checkpoint_seconds: float = 20,
        stage: str = "",
        check_conversion: bool = True,
    ) -> loop.History:
        """Train a network. `earmark run` resumes from a checkpoint; by hand, a call starts over.

        Args:
            learner: An `em.TorchLearner` or `em.KerasLearner`.
            examples: A DataLoader of (inputs, targets), or a function that makes an `em.Batch`
                from a NumPy generator. With the function, a resumed run gets the same batches.
            schedule: The number of steps, and the learning rate of each.
            validate: Returns a score, where higher is better. The best weights are kept.
            validate_every: The steps between calls of `validate`.
            checkpoint_seconds: The least time between checkpoints.
            stage: A name for a further training of the same weights, such as "finetune".
            check_conversion: Whether to check first that the network converts to ONNX.

        Returns:
            The history, for `em.plot_history` and `run.finish`.

        Example:
            history = run.fit(learner, loader, em.Schedule(1000, 1e-3, "cosine"))
        """
        from earmark.plots.progress import progress_bar

        if loop.has_begun(learner, stage):
            advice = 'To continue from the trained weights, name a new stage: stage="finetune".'
            if not is_interactive():
                raise EarmarkError(f"This network was already trained. {advice}")
            print(f"Starting again from the initial weights. {advice}")
        if check_conversion:
            loop.try_conversion(learner, examples)
        with loop.from_the_start(learner, stage) if is_interactive() else nullcontext():
            learner.seed(self.seed)
            history = loop.train(
                learner,
                examples,
                schedule,
                seed=self.seed,
                folder=None if is_interactive() else self.folder,
                validate=validate,
                validate_every=validate_every,
                checkpoint_seconds=checkpoint_seconds,
                stage=safe_name("stage", stage) if stage else "",
                progress=progress_bar(schedule.steps) if is_interactive() else None,
            )
        loop.mark_trained(learner, stage, history)
        return history

    def optional_trunk(self, name: str, sample_rate: int) -> Frozen | None:
        """`em.frozen_trunk`, or None if it can't be fetched. `earmark run` retrains once it can."""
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
        history: Any = None,
        both_poolings: bool = False,
        weights: Mapping[str, Any] | None = None,
    ) -> Mapping[str, Any]:
        """Predict the held-out and test clips, and save the fold.

        Args:
            model: An `em.Model` or a list of them, saved as ONNX and checked against the notebook's
                own scores. Or a function from a list of clips' samples to (clips, classes)
                probabilities, which is pickled. Or the held-out probabilities themselves, for a
                member that `predict` and `export` can't use.
            test: With held-out probabilities, those of `run.test`.
            history: What `run.fit` or Keras's `model.fit` returned, or a DataFrame.
            both_poolings: Also save the predictions under both mean and max pooling.
            weights: Modules to save in their framework's own format too, by folder name.

        Returns:
            The fold's record, which is saved as provenance.json.

        Example:
            record = run.finish(model, history=history)
        """
        values, cells = self.experiment.cells.used()
        fitted = history if isinstance(history, loop.History) else loop.History()
        with saving.new_folder(self) as folder:
            self._save(folder, model, test, history, both_poolings)
            for name, module in (weights or {}).items():
                stages.as_stage(module).save_weights(folder / name)
            if history is not None:
                write_text(folder / "history.csv", loop.table_of(history).to_csv(index=False))
            write_text(folder / "cells.py", "".join(f"# %%\n{cell.source}\n\n" for cell in cells))
            spans = [(c.began, c.ended) for c in cells if is_interactive()] or [(0, float("inf"))]
            now = time.monotonic()
            seconds = sum(max(min(end, now) - max(start, self.started), 0) for start, end in spans)
            record = provenance(values, self.dataset.fingerprint, values.get("seed", 0)) | {
                "cells_key": code_key([code for cell in cells for code in cell.code]),
                "seconds": round(max(seconds, fitted.seconds), 1),
                "by_hand": is_interactive(),
                "resumed_at": fitted.resumed_at,
                **pretraining_of(values.get("weights")),
            }
            if self.went_without:
                record["went_without"] = sorted(self.went_without)
            write_json(folder / PROVENANCE, record)  # last, since it marks the fold as complete
        shown = self.folder if is_interactive() else self.folder.relative_to(self.experiment.out)
        print(f"Saved in {shown}")
        return record

    def _save(self, folder: Path, model: Any, test: Any, history: Any, both_poolings: bool) -> None:
        models = list(model) if isinstance(model, Sequence) else [model]
        if all(isinstance(own, Model) for own in models):
            if isinstance(history, loop.History) and is_interactive():
                parts = [stage for own in models for stage in own.stages]
                loop.require_trained((v for part in parts for v in part.variables), history)
            saving.save_models(self, folder, models, both_poolings)
        elif isinstance(model, np.ndarray) and self.events is None:
            saving.write_tables(self, folder, model, np.asarray(test))
        elif callable(model) and not hasattr(model, "state_dict") and not hasattr(model, "layers"):
            saving.save_function(self, folder, model)
        else:
            raise EarmarkError(
                f"run.finish can't save a {type(model).__name__} here. Give it a model, as in "
                "em.Model(network, windows=em.Windows(samples), logits=True)."
            )


def open_fold(
    experiment: Experiment, *, member: str, fold: int, sample_rate: int, seed: int
) -> Fold:
    """Begin training one member on one fold.

    Args:
        experiment: From `em.open_experiment`.
        member: The name that the results are saved under. By hand in a folder that `earmark run`
            made, "-by-hand" is added to it, so that nothing of that run is replaced.
        fold: The number of the fold to hold out.
        sample_rate: In Hz. All clips are resampled to it.
        seed: With the fold, it gives `run.seed`.

    Returns:
        The fold, with the clips `.train`, `.held_out` and `.test`, and `.fit` and `.finish`.

    Example:
        run = em.open_fold(experiment, member="mine", fold=1, sample_rate=16000, seed=0)
        samples, target = run.train.wave(0).normalised(), run.train.targets[0]
    """
    folds = experiment.dataset.folds
    if fold not in folds and (fold != final_fold(folds) or not experiment.is_runners):
        raise EarmarkError(f"There is no fold {fold}: the folds are {folds}.")
    member = safe_name("member", member)
    if is_interactive() and experiment.is_runners:
        member += "-by-hand"
        print(f"The results of `earmark run` stay as they are. This training is saved as {member}.")
    return Fold(experiment, member, fold, sample_rate, seed=(seed * 1009 + fold) % 2**32)
