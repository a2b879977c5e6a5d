"""Choosing a blend's shares and a detector's settings, each fold's on the other folds alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.evaluation.event_matching import match
from earmark.evaluation.event_metrics import as_array
from earmark.evaluation.frame_scores import Track, blended
from earmark.inference.cards import Detector
from earmark.inference.detection import CLASS, END, SCORE, START, detections

CHOICES: dict[str, tuple[Any, ...]] = {
    "exclusive": (False, True),
    "level": (0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8),
    "smoothing": (1, 3, 5, 9, 17),
    "gap": (0, 1, 2, 4, 8, 16),
    "shortest": (1, 2, 3, 5),
    "margin": (0.0, 0.5, 1.0, 2.0),
}
ROUNDS = 2
LEAST_GAIN = 0.001  # of F1, for a setting to move
OWN_THRESHOLD = 30  # true events that a class needs, to have a threshold of its own
COLUMNS = ["fname", "start", "end", "label", "score"]
Tracks = Mapping[str, Mapping[str, Sequence[Track]]]  # by member, then by recording
Shares = tuple[float, ...]


def scored_truth(dataset: Dataset, names: pd.Index) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Those of these training recordings that are scored for events, and their true events."""
    if dataset.events is None:
        raise EarmarkError("This data has labels for whole clips, and no event times.")
    rows = dataset.train[dataset.train.index.isin(names)]
    rows = rows[(rows["annotated"] == "events") & (rows["scored"] == 1)]
    return rows, dataset.events[dataset.events["fname"].isin(rows.index)].query("present == 1")


def detect(tracks: Tracks, shares: Shares, detector: Detector, names: Sequence[str]) -> np.ndarray:
    """Detections, with a last column for their recording's place in `names`."""
    found = [np.zeros((0, 5))]
    for at, name in enumerate(names):
        terms = [
            (track, share / len(own[name]))
            for own, share in zip(tracks.values(), shares, strict=True)
            for track in own[name]
            if share
        ]
        for part in detections(blended(terms, detector.step), detector):
            found.append(np.c_[part, np.full(len(part), at)])
    return np.vstack(found)


def as_table(found: np.ndarray, seconds: pd.Series, classes: list[str]) -> pd.DataFrame:
    """What `detect` gave for the recordings that `seconds` lists."""
    rows, labels = found[:, -1].astype(int), np.array(classes, object)[found[:, CLASS].astype(int)]
    ends = np.minimum(found[:, END], seconds.to_numpy()[rows])
    values = [seconds.index[rows], found[:, START], ends, labels, found[:, SCORE]]
    return pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))


@dataclass
class Fitter:
    """`names` are the recordings that are scored, and `truth` their events."""

    tracks: Tracks
    names: pd.Index
    truth: pd.DataFrame
    classes: list[str]
    step: float
    _tried: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._true = as_array(self.truth, self.names)
        self._true_class = pd.Index(self.classes).get_indexer(pd.Index(self.truth["label"]))

    def fit(self, used: np.ndarray, options: Sequence[Shares]) -> tuple[Shares, Detector]:
        """The best event F1 on the recordings that `used` marks, one setting at a time.

        The first of `options` is the one to beat. With no events to fit on, it stays, with plain
        settings.
        """
        shares, detector = options[0], Detector(self.step, [0.5] * len(self.classes))
        if not used[self._true[:, 0].astype(int)].any():
            return shares, detector
        best, _ = self._merit(used, shares, detector)
        for name, values in [*CHOICES.items(), ("shares", options)] * ROUNDS:
            for value in values:
                tried = (
                    (value, detector)
                    if name == "shares"
                    else (shares, replace(detector, **{name: value}))
                )
                if (f1 := self._merit(used, *tried)[0]) > best + LEAST_GAIN:
                    best, (shares, detector) = f1, tried
        return shares, replace(detector, thresholds=self._merit(used, shares, detector)[1])

    def candidates(self, shares: Shares, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
        """What is detected before any threshold, and whether each matches a true event."""
        detector = replace(detector, thresholds=[0.0] * len(self.classes))
        if (key := repr((shares, detector))) not in self._tried:
            found = detect(self.tracks, shares, detector, list(self.names))
            ours, theirs = found[:, [-1, START, END]], self._true.copy()
            ours[:, 0] += len(self.names) * found[:, CLASS]  # each class as recordings of its own
            theirs[:, 0] += len(self.names) * self._true_class
            self._tried[key] = found, match(ours, theirs) >= 0
        return self._tried[key]

    def _merit(
        self, used: np.ndarray, shares: Shares, detector: Detector
    ) -> tuple[float, list[float]]:
        """F1 at the best common threshold, and each class's own threshold."""
        found, hit = self.candidates(shares, detector)
        rows = np.flatnonzero(used[found[:, -1].astype(int)])
        rows = rows[np.argsort(-found[rows, SCORE], kind="stable")]
        scores, classes, hit = found[rows, SCORE], found[rows, CLASS], hit[rows]
        true = np.bincount(self._true_class[used[self._true[:, 0].astype(int)]])
        curve = 2 * np.r_[0, hit.cumsum()] / (np.arange(len(hit) + 1) + true.sum())
        thresholds = [_cut(scores, curve) if curve.any() else 0.5] * len(self.classes)
        for at in np.flatnonzero(true >= OWN_THRESHOLD):
            if hit[own := classes == at].any():  # a hit raises F1 if its chance is over F1 / 2
                thresholds[at] = _cut(scores[own], np.r_[0, np.cumsum(hit[own] - curve.max() / 2)])
        return float(curve.max()), thresholds


def _cut(scores: np.ndarray, gains: np.ndarray) -> float:
    """Halfway between the last of these falling scores that is worth keeping and the next."""
    return round(float(np.r_[1, scores, 0][gains.argmax() :][:2].mean()), 4)
