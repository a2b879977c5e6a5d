"""Fitting a blend's shares and a detector's settings on some of the annotated recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from earmark.evaluation.blend import fit_blend_weights
from earmark.evaluation.event_metrics import IGNORED, Annotations, inside
from earmark.evaluation.frame_scores import Track, blended
from earmark.inference.cards import Detector
from earmark.inference.detection import CLASS, END, SCORE, START, detections
from earmark.inference.frames import interpolated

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
SAMPLED_LOGITS = 50_000  # of each member, to fit the shares on
RECORDING = -1  # the column that `detect` adds
Tracks = Mapping[str, Mapping[str, Sequence[Track]]]  # by member, then by recording
Shares = tuple[float, ...]


def detect(tracks: Tracks, shares: Shares, detector: Detector, seconds: pd.Series) -> np.ndarray:
    """Detections in recordings of these lengths, with a last column for the recording's number."""
    found = [np.zeros((0, 5))]
    for number, (name, length) in enumerate(zip(seconds.index, seconds, strict=True)):
        terms = [
            (track, share / len(own[name]))
            for own, share in zip(tracks.values(), shares, strict=True)
            for track in own[name]
            if share
        ]
        for part in detections(blended(terms, detector.step), detector):
            part[:, END] = np.minimum(part[:, END], length)
            found.append(np.c_[part, np.full(len(part), number)])
    return np.vstack(found)


def as_table(found: np.ndarray, seconds: pd.Series, classes: list[str]) -> pd.DataFrame:
    """What `detect` gave for the recordings that `seconds` lists."""
    columns = {
        "fname": seconds.index[found[:, RECORDING].astype(int)],
        "start": found[:, START],
        "end": found[:, END],
        "label": pd.Index(classes)[found[:, CLASS].astype(int)],
        "score": found[:, SCORE],
    }
    return pd.DataFrame(columns)


class Fitter:
    """Fits on the out-of-fold `tracks` of the recordings whose lengths `seconds` gives."""

    def __init__(
        self,
        tracks: Tracks,
        seconds: pd.Series,
        events: pd.DataFrame,
        classes: list[str],
        step: float,
    ) -> None:
        self.tracks, self.seconds, self.classes, self.step = tracks, seconds, classes, step
        self.truth = Annotations(events, seconds.index, classes)
        self._recording, self._class = np.divmod(self.truth.true[:, 0].astype(int), len(classes))
        self._tried: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def fit(self, used: np.ndarray, shares: Shares, fitted: bool) -> tuple[Shares, Detector]:
        """The best event F1 on the recordings that `used` marks, trying one setting at a time.

        If `fitted`, the shares are fitted first. With no events to fit on, the defaults stay.
        """
        detector = Detector(self.step, [0.5] * len(self.classes))
        if not used[self._recording].any():
            return shares, detector
        if fitted:
            logits, targets, recordings = self._frames
            rows = used[recordings]
            own = fit_blend_weights(
                logits[:, rows], targets[rows], multilabel=True, least_share=0.1
            )
            tenths = np.round(10 * own / own.sum())  # so that folds mostly share their candidates
            shares = tuple((tenths / tenths.sum()).tolist())
        best, _ = self._merit(used, shares, detector)
        for name, values in [*CHOICES.items()] * ROUNDS:
            for value in values:
                tried = replace(detector, **{name: value})
                if (f1 := self._merit(used, shares, tried)[0]) > best + LEAST_GAIN:
                    best, detector = f1, tried
        return shares, replace(detector, thresholds=self._merit(used, shares, detector)[1])

    def detections(self, shares: Shares, detector: Detector) -> pd.DataFrame:
        found, _ = self._candidates(shares, detector)
        kept = found[:, SCORE] >= np.array(detector.thresholds)[found[:, CLASS].astype(int)]
        return as_table(found[kept], self.seconds, self.classes)

    @cached_property
    def _frames(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The logits, targets and recordings of random frames. Half are in or near an event."""
        classes, logits, points = len(self.classes), [], []
        half = max(SAMPLED_LOGITS // (2 * classes * len(self.seconds)), 4)
        for number, (name, length) in enumerate(zip(self.seconds.index, self.seconds, strict=True)):
            random = np.random.default_rng(number)
            times = random.uniform(0, length, 2 * half)
            if len(events := self.truth.true[self._recording == number]):
                _, start, end = random.choice(events, half).T
                times[:half] = random.uniform(2 * start - end, 2 * end - start).clip(0, length)
            tracks = [member[name][0] for member in self.tracks.values()]
            logits.append([interpolated(own.logits, times / own.step - 0.5) for own in tracks])
            points.append(
                np.broadcast_arrays(number * classes + np.arange(classes), times[:, None])
            )
        keys, times = np.concatenate(points, axis=1)
        known = ~inside(keys, times, self.truth.unknown).any(axis=1)
        targets, recordings = (
            inside(keys, times, self.truth.true),
            keys[:, 0].astype(int) // classes,
        )
        return np.concatenate(logits, axis=1)[:, known], targets[known], recordings[known]

    def _candidates(self, shares: Shares, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
        """What is detected before any threshold, and the true event that each matches."""
        detector = replace(detector, thresholds=[0.0] * len(self.classes))
        if (key := repr((shares, detector))) not in self._tried:
            found = detect(self.tracks, shares, detector, self.seconds)
            keys = found[:, RECORDING] * len(self.classes) + found[:, CLASS]
            self._tried[key] = found, self.truth.match(np.c_[keys, found[:, [START, END]]])
        return self._tried[key]

    def _merit(
        self, used: np.ndarray, shares: Shares, detector: Detector
    ) -> tuple[float, list[float]]:
        """F1 at the best common threshold, and each class's own threshold."""
        found, partners = self._candidates(shares, detector)
        rows = np.flatnonzero(used[found[:, RECORDING].astype(int)] & (partners != IGNORED))
        rows = rows[np.argsort(-found[rows, SCORE], kind="stable")]
        scores, classes, hit = found[rows, SCORE], found[rows, CLASS], partners[rows] >= 0
        true = np.bincount(self._class[used[self._recording]])
        curve = 2 * np.r_[0, hit.cumsum()] / (np.arange(len(hit) + 1) + true.sum())
        thresholds = [_cut(scores, curve) if curve.any() else 0.5] * len(self.classes)
        for at in np.flatnonzero(true >= OWN_THRESHOLD):
            if hit[own := classes == at].any():  # a hit raises F1 if its chance is over F1 / 2
                thresholds[at] = _cut(scores[own], np.r_[0, np.cumsum(hit[own] - curve.max() / 2)])
        return float(curve.max()), thresholds


def _cut(scores: np.ndarray, gains: np.ndarray) -> float:
    """Halfway between the last of these falling scores that is worth keeping and the next."""
    return round(float(np.r_[1, scores, 0][gains.argmax() :][:2].mean()), 4)
