"""The target of detection: when each sound starts and ends in a recording."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from earmark.data.dataset import PRESENT
from earmark.errors import format_list
from earmark.evaluation import event_metrics, frame_scores
from earmark.evaluation.event_fitting import Fitter, as_table, detect
from earmark.evaluation.event_metrics import EVENT_F1, FALSE_ALARMS, event_scores, matched
from earmark.evaluation.intervals import resampled
from earmark.evaluation.targets import Blend, Members, Target, Weights
from earmark.inference.cards import Detector
from earmark.system.files import read_json

OTHER_SCORES = ["precision", "recall", "collar F1", "segment F1", FALSE_ALARMS]
REVIEWS_ONLY = (
    "The scores cover only the reviewed spans. They tell nothing of calls that no search found, "
    "or of false alarms in the rest of the audio. For those, annotate some recordings in full."
)


@dataclass(frozen=True, kw_only=True)
class Detection(Blend):
    """A blend of detectors. `weights` and `detector` are fitted on all folds, for searching."""

    detector: Detector
    fitter: Fitter

    def search(self, threshold: float) -> pd.DataFrame:
        """What a search with `--threshold` would find in the out-of-fold frame scores."""
        shares = tuple(self.weights.get(name, 0.0) for name in self.fitter.tracks)
        return self.fitter.detections(shares, self.detector.with_threshold(threshold))


class Events(Target):
    """Predictions are tables of detections: fname, start, end, label and score."""

    kind = "events"
    eda, audit, ensemble = "10_event_eda", None, "11_event_analysis"
    compared = tuple(OTHER_SCORES)
    metric = EVENT_F1

    @cached_property
    def rows(self) -> pd.DataFrame:
        return _annotated(self.dataset.train[self.dataset.train.index.isin(self.names)])

    @cached_property
    def annotations(self) -> pd.DataFrame:
        """The events in `rows`, and the spans that are marked as unknown."""
        assert self.dataset.events is not None
        events = self.dataset.events[self.dataset.events["fname"].isin(self.rows.index)]
        if not self.dataset.has_only_reviews:
            return events
        unknown = event_metrics.unreviewed(events, self.rows["seconds"], self.dataset.classes)
        return pd.concat([events, unknown], ignore_index=True)

    @property
    def size(self) -> int:
        return int((self.annotations["present"] == PRESENT).sum())

    @property
    def hours(self) -> float:
        """The time that is scored."""
        return float(event_metrics.scored_hours(self.annotations, self.rows["seconds"]).sum())

    @property
    def scored_on(self) -> str:
        if self.dataset.has_only_reviews:
            return f"the reviewed spans alone, {self.size:,} of them confirmed"
        return f"{self.size:,} events in {len(self.rows):,} recordings"

    def matched(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The detections and the true events. `matched` is false for false alarms and misses."""
        return matched(table[table["fname"].isin(self.rows.index)], self.annotations)

    def resampled(self, table: pd.DataFrame) -> np.ndarray:
        found, truth = self.matched(table)
        hits, detected, true = (
            own["fname"].value_counts().reindex(self.rows.index, fill_value=0).to_numpy()[:, None]
            for own in (found[found["matched"]], found, truth)
        )
        return resampled((2 * hits, detected + true), self.rows["source"].to_numpy())

    def _scores(self, table: pd.DataFrame) -> list[pd.DataFrame]:
        """Scores by average, and by class. `low` and `high` belong to event F1."""
        parts = event_scores(table, self.annotations, self.rows["seconds"], self.rows["source"])
        return [
            part[part.index.get_level_values(0) == EVENT_F1]
            .droplevel(0)
            .rename(columns={"value": EVENT_F1})
            .join(part["value"].unstack(0).reindex(columns=OTHER_SCORES))
            for part in parts
        ]

    def scores(self, table: pd.DataFrame) -> dict[str, float]:
        averages = self._scores(table)[0]
        return averages.loc["micro"].to_dict() | {"macro F1": averages[EVENT_F1]["macro"]}

    def by_class(self, table: pd.DataFrame) -> pd.DataFrame:
        """The scores of each class, and its number of events."""
        scores, counts = self._scores(table)[1], self.matched(table)[1]["label"].value_counts()
        return scores.assign(events=counts.reindex(scores.index, fill_value=0))

    def test_scores(self, table: pd.DataFrame) -> dict[str, float]:
        rows = _annotated(self.dataset.test).query("audio_id != ''")
        if rows.empty or self.dataset.events is None:
            return {}
        overall, _ = event_scores(table, self.dataset.events, rows["seconds"])
        return {"test": overall["value"][EVENT_F1, "micro"]}

    def answers(self) -> set[tuple[str, ...]]:
        events = {name: own.to_csv(index=False) for name, own in self.annotations.groupby("fname")}
        return {(str(k), audio, events.get(k, "")) for k, audio in self.rows["audio_id"].items()}

    def blend(self, members: Members, weights: Weights, fitted: bool, pooling: str | None) -> Blend:
        """Average the members' logits over time, and fit the settings that turn them to events."""
        oofs, tests = (
            {name: frame_scores.read_all(members[name].folders(part), part) for name in weights}
            for part in ("oof", "test")
        )
        step = min(own[0].step for member in oofs.values() for own in member.values())
        fitter = Fitter(oofs, self.rows["seconds"], self.annotations, self.dataset.classes, step)
        given, folds, parts = tuple(weights.values()), self.rows["fold"].to_numpy(int), []
        for fold in self.folds.unique():
            found = fitter.detections(*fitter.fit(folds != fold, given, fitted))
            parts.append(found[found["fname"].isin(self.rows.index[folds == fold])])
        oof = pd.concat(parts).sort_values(["fname", "start"], ignore_index=True)
        shares, detector = fitter.fit(np.ones(len(folds), bool), given, fitted)
        seconds = self.dataset.test["seconds"][list(next(iter(tests.values())))]
        test = as_table(detect(tests, shares, detector, seconds), seconds, self.dataset.classes)
        kept = {name: share for name, share in zip(weights, shares, strict=True) if share}
        return Detection(kept, oof, test, detector=detector, fitter=fitter)

    def fold_predictions(self, folder: Path) -> dict[str, pd.DataFrame]:
        """These have default settings, since one fold has no others to fit on."""
        tracks, classes = frame_scores.read_all([folder], "oof"), self.dataset.classes
        detector = Detector(next(iter(tracks.values()))[0].step, [0.5] * len(classes))
        seconds = self.dataset.train["seconds"][list(tracks)]
        return {"": as_table(detect({"": tracks}, (1.0,), detector, seconds), seconds, classes)}

    def saved(self, out: Path) -> tuple[Self, pd.DataFrame]:
        folds = next(iter(read_json(out / "ensemble" / "blend.json")["folds"].values()))
        text = {"fname": str, "label": str}
        oof = pd.read_csv(out / "events" / "oof.csv", dtype=text, keep_default_na=False)
        return self.on(self.names[self.folds.isin(folds)]), oof

    def files(self, blends: Mapping[str, Blend]) -> dict[str, str]:
        first = next(iter(blends.values()))
        tables = {"events/oof.csv": first.oof}
        if len(self.dataset.test):
            tables["events/test.csv"] = first.test
        return {path: own.to_csv(index=False, lineterminator="\n") for path, own in tables.items()}

    def settings(self, first: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        detectors = {name: asdict(member.detector) for name, member in members.items()}
        return {"detector": asdict(first.detector), "detectors": detectors}

    def details(self, first: Blend) -> dict[str, Any]:
        total, by_class, warnings = self.scores(first.oof), self.by_class(first.oof), []
        answer = (
            f"The detector finds {total['recall']:.0%} of the events, "
            f"with {total[FALSE_ALARMS]:,.0f} false alarms an hour."
        )
        if self.dataset.has_only_reviews:
            answer = (
                f"Of the reviewed hits, the detector finds {total['recall']:.0%} of those that "
                f"were confirmed, with a precision of {total['precision']:.0%}."
            )
            warnings.append(REVIEWS_ONLY)
        if self.rows["fold"].nunique() < 2:
            warnings.append("With one fold, the detections have default settings, not fitted ones.")
        if unfound := format_list(by_class.index[by_class["recall"] == 0]):
            warnings.append(f"No event was found of: {unfound}. Annotate more recordings of them.")
        worst = [f"{k} ({f1:.2f})" for k, f1 in by_class[EVENT_F1].fillna(0).sort_values().items()]
        sections = {
            "The classes": f"the lowest event F1 is for {format_list(worst, 3)}.",
            "Choosing a threshold": "the recall and false alarms an hour of each --threshold.",
            "Misses": "events that were not found, to see and play.",
            "False alarms": "detections that match no event, to see and play.",
        }
        return {
            "by_class": by_class.to_dict("index"),
            "sections": {self.ensemble: sections},
            "verdict": {"answer": [answer], "warnings": warnings},
        }


def _annotated(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["annotated"].isin(["events", "reviewed"]) & (rows["scored"] == 1)]
