"""When each sound occurs in a recording of any length.

Each stage takes blocks and gives blocks, so only a few minutes of audio are in memory:
decode, resample, cut, score, and merge runs of frames into events. No stage's results depend on
where its blocks end, so a file and a live stream go through the same code to the same events.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference import text
from earmark.inference.cards import Detector
from earmark.inference.detection import CLASS, END, detections, lookahead
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.frames import CELL_SECONDS, FADE_SECONDS, SHORTEST_SHARE, frame_logits
from earmark.inference.logits import probabilities
from earmark.inference.tagging import SECONDS_AT_ONCE, Recording, batched
from earmark.inference.windows import cut_stream, in_threads

SILENT_DBFS = -70
THRESHOLD, WINDOW = 0.5, 2.0  # the defaults
Span = tuple[float, float]
# Windows' spans in seconds, their (windows, classes) scores, and which of those are detections.
Scored = tuple[list[Span], np.ndarray, np.ndarray]


class Event(NamedTuple):
    """Times are seconds from the start of the recording."""

    start: float
    end: float
    label: str
    score: float


class Timeline(NamedTuple):
    """Each window's start and end in seconds, its label or "" and its scores; and the events."""

    spans: list[Span]
    labels: list[str]
    scores: np.ndarray
    events: list[Event]


def find_events(ensemble: Ensemble, recording: Recording, **settings: Any) -> list[Event]:
    """The recording's events, in order of their starts."""
    return _by_start(events_as_they_end(ensemble, recording, **settings))


def _by_start(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start, event.label))


def _by_end(arrays: Iterable[np.ndarray]) -> Iterator[list[float]]:
    for found in arrays:
        yield from found[np.lexsort((found[:, CLASS], found[:, END]))].tolist()


def events_as_they_end(
    ensemble: Ensemble,
    recording: Recording,
    *,
    threshold: float | None = None,
    window: float = WINDOW,
    hop: float | None = None,
) -> Iterator[Event]:
    """The recording's events, each as soon as it is certain.

    A detector has a fitted threshold for each class, unless one is given. A model of clips scores
    a `window` every `hop` seconds, and declines silent and out-of-distribution ones.
    """
    if (detector := ensemble.card.detector) is None:
        hop, threshold = hop or window, THRESHOLD if threshold is None else threshold
        batches = _scored_windows(ensemble, recording, window, hop, threshold, closed_set=False)
        return _window_events(batches, recording, ensemble.classes, window, hop)
    if threshold is not None:
        detector = detector.with_threshold(threshold)
    parts = recording.steady_parts(ensemble.rates, ensemble.level)
    blocks = frame_logits(ensemble, parts, detector.step)
    found = detections((probabilities(block, multilabel=True) for block in blocks), detector)
    return (
        Event(start, min(end, round(recording.seconds, 4)), ensemble.classes[int(at)], score)
        for at, start, end, score in _by_end(found)
    )


def delay(ensemble: Ensemble) -> float:
    """The most seconds of audio past an event's end that a stream needs, with default settings."""
    if (detector := ensemble.card.detector) is None:
        return WINDOW
    waits = [
        term.seconds / 2 - term.shift + (term.hop / 2 if term.has_frames else term.hop)
        for term in ensemble.terms()
    ]
    frames = lookahead(detector) + 0.5 - detector.margin
    return max(waits) + FADE_SECONDS + CELL_SECONDS + frames * detector.step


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
    batches = list(_scored_windows(ensemble, recording, window, hop, threshold, closed_set))
    spans, scores, detected = (np.concatenate(part) for part in zip(*batches, strict=True))
    join = text.join if ensemble.card.multilabel else "".join
    labels = [join(classes[row]) for row in detected]
    events = _by_start(_window_events(batches, recording, ensemble.classes, window, hop))
    return Timeline(list(map(tuple, spans.tolist())), labels, scores, events)


def _scored_windows(
    ensemble: Ensemble,
    recording: Recording,
    window: float,
    hop: float,
    threshold: float,
    closed_set: bool,
) -> Iterator[Scored]:
    """Score each window as a clip of its own. A silent window has no detections."""
    if ensemble.card.numbers:
        raise EarmarkError("This model gives a number for each clip, so it has no events.")
    if not (0.01 <= hop <= window <= 600):
        raise EarmarkError("A timeline needs 0.01 <= hop <= window <= 600, in seconds.")

    def score(batch: tuple[list[Span], list[Clip]]) -> Scored:
        spans, clips = batch
        scores = ensemble.scores(clips, closed_set=closed_set)
        detected = (scores >= threshold) & [[clip.decibels >= SILENT_DBFS] for clip in clips]
        if not ensemble.card.multilabel:
            detected &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
        return spans, scores, detected

    parts = recording.steady_parts(ensemble.rates, ensemble.level)
    clips = (
        ((round(start, 3), round(end, 3)), Clip.of(samples, ensemble.level, recording.row))
        for start, end, samples in cut_stream(parts, window, hop, full_last=True)
    )
    threads = min(ensemble.threads, 2)  # so that decoding goes on meanwhile
    return in_threads(score, batched(clips, 0 if recording.is_live else SECONDS_AT_ONCE), threads)


def _window_events(
    batches: Iterable[Scored], recording: Recording, classes: list[str], window: float, hop: float
) -> Iterator[Event]:
    """Windows of one class that touch or overlap are one event, with the best of their scores."""
    gap = int(window / hop + 1e-9) - 1  # windows with so many between them still touch
    by_number = Detector(step=1, thresholds=[0] * len(classes), level=0, gap=gap, margin=0)
    blocks = (np.where(detected, scores, -1) for _, scores, detected in batches)
    for at, first, stop, score in _by_end(detections(blocks, by_number, peak=True)):
        start = min(first * hop, max(recording.seconds - window, 0))  # the last is moved back
        end = min((stop - 1) * hop + window, recording.seconds)
        if end - start >= SHORTEST_SHARE * min(window, WINDOW):
            yield Event(round(start, 3), round(end, 3), classes[int(at)], score)
