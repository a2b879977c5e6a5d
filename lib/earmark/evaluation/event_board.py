"""Detectors side by side: each member's and blend's detections, their scores, and metrics.json."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import format_list
from earmark.evaluation import frame_scores
from earmark.evaluation.event_fitting import Fitter, Shares, Tracks, as_table, detect, scored_truth
from earmark.evaluation.event_metrics import (
    EVENT_F1,
    FALSE_ALARMS,
    MACRO,
    MICRO,
    event_scores,
    f1_gain,
)
from earmark.evaluation.members import Member, training_seconds
from earmark.evaluation.verdict import BLEND
from earmark.inference.cards import Detector
from earmark.inference.detection import CLASS, SCORE
from earmark.system.files import write_json, write_text

EVENT_PRODUCTS = ("metrics.json", "ensemble", "events/oof.csv", "events/test.csv")
LEANINGS = (0.75, 1.0)  # shares that a fitted blend tries for each member, beside the recipe's


@dataclass(frozen=True)
class Detection:
    """A blend or one member, with the `powers` and the `detector` that all folds together choose.

    `candidates` are out of fold, each under settings that were fitted on the other folds, and are
    `kept` if they reach their threshold. `recordings` and `truth` are what they are scored on.
    """

    powers: dict[str, float]
    detector: Detector
    candidates: pd.DataFrame
    recordings: pd.DataFrame
    truth: pd.DataFrame

    @property
    def oof(self) -> pd.DataFrame:
        return self.candidates.query("kept").drop(columns="kept").reset_index(drop=True)

    def scores(self) -> tuple[pd.Series, pd.DataFrame]:
        return summary(self.oof, self.truth, self.recordings)


def summary(
    found: pd.DataFrame, truth: pd.DataFrame, recordings: pd.DataFrame
) -> tuple[pd.Series, pd.DataFrame]:
    """The overall scores, and a row of them for each class. `low` and `high` go with event F1."""
    overall, by_class = event_scores(found, truth, recordings["seconds"], recordings["source"])
    others = ["precision", "recall", "collar F1", "segment F1", FALSE_ALARMS]

    def rows(scores: pd.DataFrame) -> pd.DataFrame:
        first = pd.DataFrame(scores.loc[EVENT_F1]).rename(columns={"value": EVENT_F1})
        return first.join(scores["value"].unstack(0)[others]).rename_axis(None)

    averages = rows(overall)
    total = pd.Series(averages.loc[MICRO].to_dict() | {"macro F1": averages[EVENT_F1][MACRO]})
    if by_class.empty:
        return total, pd.DataFrame(columns=[*averages, "events"])
    classes = rows(by_class)
    return total, classes.assign(
        events=truth["label"].value_counts().reindex(classes.index, fill_value=0)
    )


def fold_detections(dataset: Dataset, folder: Path) -> pd.DataFrame:
    """One trained fold's held-out detections under plain settings, as nothing is fitted yet."""
    own = {name: [track] for name, track in frame_scores.read(folder, "oof").items()}
    plain = Detector(next(iter(own.values()))[0].step, [0.5] * len(dataset.classes))
    found = detect({"": own}, (1.0,), plain, list(own))
    return as_table(found, dataset.train["seconds"][list(own)], dataset.classes)


def fold_scores(dataset: Dataset, folder: Path) -> pd.Series:
    recordings, truth = scored_truth(dataset, pd.Index(frame_scores.read(folder, "oof")))
    if recordings.empty:
        return pd.Series({EVENT_F1: np.nan})
    return summary(fold_detections(dataset, folder), truth, recordings)[0]


def tracks_of(members: Mapping[str, Member], part: str) -> Tracks:
    """A recording has one track in "oof", and in "test" the final fit's or one from each fold."""
    tracks: dict[str, dict[str, list[frame_scores.Track]]] = {name: {} for name in members}
    for name, member in members.items():
        for folder in member.folders(part):
            for fname, own in frame_scores.read(folder, part).items():
                tracks[name].setdefault(fname, []).append(own)
    return tracks


def fit_detection(
    dataset: Dataset,
    members: Mapping[str, Member],
    weights: Mapping[str, float] | None = None,
    *,
    fitted: bool = True,
) -> Detection:
    """Blend the members that have `weights` over time. If `fitted`, those are only a start."""
    weights = weights or dict.fromkeys(members, 1.0)
    tracks = tracks_of({name: members[name] for name in weights}, "oof")
    recordings, truth = scored_truth(dataset, pd.Index(next(iter(tracks.values()))))
    step = min(own[0].step for member in tracks.values() for own in member.values())
    fitter = Fitter(tracks, recordings.index, truth, dataset.classes, step)
    options = _options(np.array(list(weights.values())), fitted)
    folds, parts = recordings["fold"].to_numpy(int), [np.zeros((0, 6))]
    for fold in np.unique(folds):
        shares, detector = fitter.fit(folds != fold, options)
        found, _ = fitter.candidates(shares, detector)
        found = found[folds[found[:, -1].astype(int)] == fold]
        kept = found[:, SCORE] >= np.array(detector.thresholds)[found[:, CLASS].astype(int)]
        parts.append(np.c_[found, kept])
    found = np.vstack(parts)
    found = found[np.argsort(found[:, -2], kind="stable")]
    table = as_table(found[:, :-1], recordings["seconds"], dataset.classes)
    shares, detector = fitter.fit(np.ones(len(folds), bool), options)
    powers = {name: share for name, share in zip(weights, shares, strict=True) if share}
    return Detection(powers, detector, table.assign(kept=found[:, -1] == 1), recordings, truth)


def _options(weights: np.ndarray, fitted: bool) -> list[Shares]:
    given = weights / weights.sum()
    leaning = [lean * own + (1 - lean) * given for lean in LEANINGS for own in np.eye(len(given))]
    return list(dict.fromkeys(tuple(x.round(6).tolist()) for x in [given, *leaning * fitted]))


def fit_all(
    dataset: Dataset, members: Mapping[str, Member], specs: Mapping[str, Mapping[str, Any]]
) -> dict[str, Detection]:
    """Each blend, under its name on the leaderboard, and then each member alone."""
    alone = {name: fit_detection(dataset, members, {name: 1.0}) for name in members}
    blends = {
        BLEND + name: alone[next(iter(spec["weights"]))]
        if len(spec["weights"]) == 1
        else fit_detection(dataset, members, spec["weights"], fitted=spec.get("fitted", False))
        for name, spec in specs.items()
    }
    return blends | alone


def gain(
    ours: pd.DataFrame, over: pd.DataFrame, truth: pd.DataFrame, recordings: pd.DataFrame
) -> dict[str, Any]:
    found = f1_gain(ours, over, truth, recordings["seconds"], recordings["source"])
    return {"gain": found.value, "low": found.low, "high": found.high, "verdict": found.verdict}


def detections_in_test(
    dataset: Dataset, members: Mapping[str, Member], made: Detection
) -> pd.DataFrame:
    tracks = tracks_of({name: members[name] for name in made.powers}, "test")
    names = list(next(iter(tracks.values())))
    found = detect(tracks, tuple(made.powers.values()), made.detector, names)
    return as_table(found, dataset.test["seconds"][names], dataset.classes)


def read_events(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype={"fname": str, "label": str}, keep_default_na=False)


def write_events(path: Path, events: pd.DataFrame) -> None:
    write_text(path, events.to_csv(index=False, lineterminator="\n"))


def publish(
    out: Path, dataset: Dataset, members: Mapping[str, Member], made: Mapping[str, Detection]
) -> None:
    """Write the first blend's detections and settings, and metrics.json."""
    name, first = next(iter(made.items()))
    tests = {key: detections_in_test(dataset, members, own) for key, own in made.items()}
    write_events(out / "events" / "oof.csv", first.oof)
    if len(dataset.test):
        write_events(out / "events" / "test.csv", tests[name])
    recipe: dict[str, Any] = {
        "name": name.removeprefix(BLEND),
        "powers": first.powers,
        "pooling": None,
    }
    recipe["folds"] = {member: members[member].folds for member in members}
    recipe["detector"] = asdict(first.detector)
    recipe["detectors"] = {member: asdict(made[member].detector) for member in members}
    write_json(out / "ensemble" / "blend.json", recipe)

    def row(key: str) -> dict[str, float]:
        seconds = training_seconds([members[member] for member in made[key].powers])
        return (
            made[key].scores()[0].to_dict() | _on_test(dataset, tests[key]) | {"seconds": seconds}
        )

    record = {
        "metric": EVENT_F1,
        "scored_on": f"{len(first.truth):,} events in {len(first.recordings):,} recordings",
        "members": {key: row(key) for key in members},
        "blends": {key.removeprefix(BLEND): row(key) for key in made if key not in members},
        "verdict": _verdict(first),
        "by_class": first.scores()[1].to_dict("index"),
    }
    write_json(out / "metrics.json", json.loads(json.dumps(record), parse_constant=lambda _: None))


def _on_test(dataset: Dataset, found: pd.DataFrame) -> dict[str, float]:
    assert dataset.events is not None
    rows = dataset.test.query("annotated == 'events' and scored == 1 and audio_id != ''")
    return (
        {
            "test": summary(found, dataset.events[dataset.events["fname"].isin(rows.index)], rows)[
                0
            ][EVENT_F1]
        }
        if len(rows)
        else {}
    )


def _verdict(made: Detection) -> dict[str, list[str]]:
    total, classes = made.scores()
    answer = [
        f"The detector finds {total['recall']:.0%} of the events, with {total[FALSE_ALARMS]:,.0f} "
        f"false alarms an hour: an event F1 of {total[EVENT_F1]:.3f} "
        f"({total['low']:.3f} to {total['high']:.3f})."
    ]
    warnings = []
    if made.recordings["fold"].nunique() < 2:
        warnings.append("With one fold, its detections have plain settings, and not fitted ones.")
    if unfound := list(classes.index[classes["recall"] == 0]):
        warnings.append(
            f"No event was found of: {format_list(unfound)}. Annotate more recordings of them."
        )
    return {"answer": answer, "warnings": warnings}
