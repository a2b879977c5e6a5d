"""Kinds of target: all that scoring, blending and reporting need to know about a task.

`target_of(dataset)` chooses the kind once. To add a kind, subclass `Target` and name it there.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.evaluation import predictions
from earmark.evaluation.competition import chosen_metric, submission
from earmark.evaluation.intervals import Estimate, estimate
from earmark.evaluation.metrics import LOSSES
from earmark.inference import logits
from earmark.system.terminal import heading

if TYPE_CHECKING:
    from earmark.evaluation.members import Member

type Members = Mapping[str, Member]
type Weights = Mapping[str, float]
EVENT_TABLES = ("events/oof.csv", "events/test.csv")
RESULTS = ("metrics.json", "ensemble", "submission.csv", "submissions", *EVENT_TABLES)  # in OUT


@dataclass(frozen=True)
class Blend:
    """A blend's predictions, or one member's.

    `weights` make the `test` predictions. Fitted weights don't make `oof`: each fold's rows have
    weights of their own, which were fitted on the other folds.
    """

    weights: dict[str, float]
    oof: pd.DataFrame
    test: pd.DataFrame
    pooling: str | None = None


@dataclass(frozen=True)
class Target(ABC):
    """The right answers for the training clips in `names`, to score predictions against.

    The methods that are not abstract suit predictions with one row per clip.
    """

    dataset: Dataset
    names: pd.Index

    kind: ClassVar[str]
    eda: ClassVar[str] = "01_eda"  # the notebooks that a run executes
    audit: ClassVar[str | None] = "04_oof_analysis"
    ensemble: ClassVar[str] = "05_ensemble"
    compared: ClassVar[tuple[str, ...]] = ()  # what `compare` shows beside the metric

    def on(self, names: Iterable[str]) -> Self:
        """The same target for these training clips alone."""
        return replace(self, names=pd.Index(list(names), dtype=str))

    # Scoring

    @property
    @abstractmethod
    def rows(self) -> pd.DataFrame:
        """The rows of the clip table that are scored."""

    @cached_property
    def metric(self) -> str:
        """The metric's key in metrics.json, such as "map3"."""
        return chosen_metric(self.dataset)

    @property
    def scored_on(self) -> str:
        """What is scored, such as "240 verified clips"."""
        is_subset = self.rows["verified"].any() and not self.dataset.train["verified"].all()
        return f"{len(self.rows):,} {'verified clips' if is_subset else 'clips'}"

    @abstractmethod
    def resampled(self, table: pd.DataFrame) -> np.ndarray:
        """The metric, and then its value on each bootstrap resample of the groups."""

    @abstractmethod
    def scores(self, table: pd.DataFrame) -> dict[str, float]:
        """A row of the leaderboard: the metric, its `low` and `high`, and other scores."""

    @abstractmethod
    def test_scores(self, table: pd.DataFrame) -> dict[str, float]:
        """The metric on the test clips that have answers."""

    @property
    def metric_title(self) -> str:
        """The metric's name for people, such as "MAP@3"."""
        return heading(self.metric)

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and -1 if a lower one is."""
        return -1 if self.metric in LOSSES else 1

    @property
    def highest(self) -> float:
        """The largest value that the metric can have."""
        return np.inf if self.metric in LOSSES else 1.0

    @property
    def lowest(self) -> float:
        return 0.0

    @property
    def size(self) -> int:
        """The number of things that can each be right or wrong."""
        return len(self.rows)

    def score(self, table: pd.DataFrame) -> float:
        """The metric of these out-of-fold predictions."""
        return round(float(self.resampled(table)[0]), 12)

    def interval(self, table: pd.DataFrame) -> Estimate:
        """The score as `value`, with `low` and `high` of its 95% interval."""
        return estimate(self.resampled(table), self.size, self.lowest, self.highest)

    def gain(self, table: pd.DataFrame, over: pd.DataFrame) -> dict[str, Any]:
        """How much better `table` scores: `gain`, `low`, `high`, and a `verdict` in words."""
        gains = self.sign * (self.resampled(table) - self.resampled(over))
        span = self.highest - self.lowest
        gain, low, high = estimate(gains, self.size, -span, span)
        verdict = "more than noise" if low > 0 or high < 0 else "within noise"
        return {"gain": gain, "low": low, "high": high, "verdict": verdict}

    def answered_tests(self) -> dict[str, pd.DataFrame]:
        """The test clips that have answers: all as "test", and any "public" and "private" ones."""
        rows = self.dataset.test[self.dataset.test["label"] != ""]
        usages = {usage.lower(): rows[rows["usage"] == usage] for usage in ("Public", "Private")}
        return {key: part for key, part in ({"test": rows} | usages).items() if len(part)}

    def constant_guess(self) -> pd.DataFrame | None:
        """Predictions that ignore the audio, if this kind has such."""
        return None

    def constant_scores(self) -> dict[str, float]:
        guess = self.constant_guess()
        return {} if guess is None else self.scores(guess)

    def answers(self) -> set[tuple[str, ...]]:
        """Each scored clip's name, audio and answer. Experiments compare on those they share."""
        classes = repr(self.dataset.classes)
        return {(*row, classes) for row in self.rows[["audio_id", "label"]].itertuples()}

    # Blending

    def combine(self, tables: Sequence[pd.DataFrame], weights: Sequence[float]) -> pd.DataFrame:
        """The weighted geometric mean of tables of probabilities, or the mean of numbers."""
        first = tables[0]
        arrays = [table.loc[first.index, first.columns].to_numpy() for table in tables]
        kind = {"multilabel": self.dataset.multilabel, "numeric": self.dataset.numeric}
        blended = logits.combine(arrays, weights, **kind)
        return pd.DataFrame(blended, first.index, first.columns)

    def fit_weights(self, tables: Sequence[pd.DataFrame]) -> list[float]:
        """A weight for each out-of-fold table, fitted on `rows`."""
        raise NotImplementedError

    def blend(self, members: Members, weights: Weights, fitted: bool, pooling: str | None) -> Blend:
        """Blend the members with `weights` that sum to 1, or with `fitted` ones."""
        oofs = [members[name].table("oof", pooling) for name in weights]
        tests = [members[name].table("test", pooling) for name in weights]
        if len(weights) == 1:
            return Blend(dict(weights), oofs[0], tests[0], pooling)
        chosen = list(weights.values())
        oof = self.combine(oofs, chosen)
        if fitted and self.rows["fold"].nunique() > 1:
            for fold in self.folds.unique():
                held_out = self.names[self.folds == fold]
                own = self.on(self.names[self.folds != fold]).fit_weights(oofs)
                oof.loc[held_out] = self.combine([table.loc[held_out] for table in oofs], own)
            chosen = self.fit_weights(oofs)
        test = self.combine(tests, chosen)
        return Blend(dict(zip(weights, chosen, strict=True)), oof, test, pooling)

    @cached_property
    def folds(self) -> pd.Series:
        """The fold of each of `names`."""
        return self.dataset.train["fold"].loc[self.names].astype(int)

    # Reading and writing

    def fold_predictions(self, folder: Path) -> dict[str, pd.DataFrame]:
        """One trained fold's held-out predictions under "", and under each other pooling's name."""
        paths = sorted(folder.glob("oof*.csv"), key=lambda path: path.stem)
        return {path.stem.partition("-")[2]: predictions.read(path) for path in paths}

    def saved(self, out: Path) -> tuple[Self, pd.DataFrame]:
        """The target on the folds that a finished experiment's first blend has, and its `oof`."""
        oof = predictions.read(out / "ensemble" / "oof.csv")
        return self.on(oof.index), oof

    def files(self, blends: Mapping[str, Blend]) -> dict[str, str]:
        """The text of each table that is written for these blends, by its path in OUT."""
        name, first = next(iter(blends.items()))
        files = {"ensemble/oof.csv": predictions.text(first.oof)}
        if len(self.dataset.test) or self.dataset.submission_rows:  # rows of a hidden test set
            files["ensemble/test.csv"] = predictions.text(first.test)
            for other, blend in blends.items():
                table = submission(self.dataset, blend.test)
                files[f"submissions/{other}.csv"] = table.to_csv(index=False, lineterminator="\n")
            files["submission.csv"] = files[f"submissions/{name}.csv"]
        return files

    def settings(self, first: Blend, members: Mapping[str, Blend]) -> dict[str, Any]:
        """What `predict` needs in blend.json, beside the weights."""
        return {}

    def details(self, first: Blend) -> dict[str, Any]:
        """More for metrics.json.

        Its `verdict` has the sentences that open the report's answer, and its `sections` link the
        report to headings of the notebooks.
        """
        return {"verdict": {"answer": [], "warnings": []}}


def target_kind(*, events: bool, numeric: bool = False) -> type[Target]:
    from earmark.evaluation.classes import Classes
    from earmark.evaluation.events import Events
    from earmark.evaluation.numbers import Numbers

    if numeric:
        return Numbers
    return Events if events else Classes


def target_of(dataset: Dataset) -> Target:
    """The data set's kind of target, on all of its training clips."""
    kind = target_kind(events=dataset.events is not None, numeric=dataset.numeric)
    return kind(dataset, dataset.train.index)
