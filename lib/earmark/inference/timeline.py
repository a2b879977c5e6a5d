"""A model of clips over a long recording, window by window, with a few minutes in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference import tagging, text
from earmark.inference.cards import Detector
from earmark.inference.detection import END, START, detections
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.tagging import Recording
from earmark.inference.windows import cut_stream, in_threads

SILENT_DBFS = -70
THRESHOLD, WINDOW = 0.5, 2.0  # the defaults
Span = tuple[float, float]
# Windows' spans in seconds, their (windows, classes) scores, and which of those are detections.
Scored = tuple[list[Span], np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Timeline:
    """Each window's start and end in seconds, its label or "", and its scores."""

    spans: list[Span]
    labels: list[str]
    scores: np.ndarray
    classes: list[str]
    detections: np.ndarray

    def events(self) -> list[tuple[float, float, str]]:
        """The start, end and label of each run of windows with one class."""
        return [(a, b, self.classes[int(at)]) for at, a, b, _ in self.detections.tolist()]


def scored_windows(
    ensemble: Ensemble,
    recording: Recording,
    window: float,
    hop: float,
    threshold: float,
    closed_set: bool = False,
) -> Iterator[Scored]:
    """Score each window as a clip of its own. A silent window has no detections."""
    if not (0.01 <= hop <= window <= 600):
        raise EarmarkError("A timeline needs 0.01 <= hop <= window <= 600, in seconds.")

    def score(batch: tuple[list[Span], list[Clip]]) -> Scored:
        spans, clips = batch
        scores = ensemble.scores(clips, closed_set=closed_set)
        detected = (scores >= threshold) & [[clip.decibels >= SILENT_DBFS] for clip in clips]
        if not ensemble.card.multilabel:
            detected &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
        return spans, scores, detected

    parts = recording.parts(ensemble.rates, ensemble.level)
    clips = (
        ((round(piece.start, 3), round(piece.end, 3)), Clip.of(piece.samples, ensemble.level))
        for piece in cut_stream(parts, window, hop, full_last=True)
    )
    threads = min(ensemble.threads, 2)  # so that decoding goes on meanwhile
    return in_threads(score, tagging.batched(clips), threads)


def window_detections(
    batches: Iterable[Scored], recording: Recording, classes: int, window: float, hop: float
) -> Iterator[np.ndarray]:
    """Windows of one class that touch or overlap are one detection, with their best score."""
    gap = int(window / hop + 1e-9) - 1  # windows with so many between them still touch
    by_number = Detector(step=1, thresholds=[0] * classes, level=0, gap=gap, margin=0)
    blocks = (np.where(detected, scores, -1) for _, scores, detected in batches)
    for found in detections(blocks, by_number, peak=True):
        last_start = max(recording.seconds - window, 0)
        found[:, START] = np.minimum(found[:, START] * hop, last_start).round(3)
        found[:, END] = np.minimum((found[:, END] - 1) * hop + window, recording.seconds).round(3)
        yield found


def timeline(
    ensemble: Ensemble,
    recording: Recording,
    *,
    window: float = WINDOW,
    hop: float | None = None,
    threshold: float = THRESHOLD,
    closed_set: bool = False,
) -> Timeline:
    """A whole recording's windows. A label lists the classes that reach `threshold`."""
    hop, classes = hop or window, np.array(ensemble.classes, object)
    batches = list(scored_windows(ensemble, recording, window, hop, threshold, closed_set))
    spans, scores, detected = (np.concatenate(part) for part in zip(*batches, strict=True))
    join = text.join if ensemble.card.multilabel else "".join
    found = np.vstack(list(window_detections(batches, recording, len(classes), window, hop)))
    labels = [join(classes[row]) for row in detected]
    return Timeline(list(map(tuple, spans.tolist())), labels, scores, ensemble.classes, found)
