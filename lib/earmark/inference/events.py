"""When each sound occurs in a recording of any length, holding only minutes of it in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earmark.inference import tagging, timeline, waves
from earmark.inference.decode import Block, UnreadableAudioError
from earmark.inference.detection import detections
from earmark.inference.ensemble import Ensemble
from earmark.inference.frames import frame_logits
from earmark.inference.logits import probabilities

CLIP_THRESHOLD = 0.5
LOWEST_LEVEL = 0.05  # below it, events run together


class Event(NamedTuple):
    """Times are seconds from the start of the recording."""

    start: float
    end: float
    label: str
    score: float


def find_events(
    ensemble: Ensemble,
    recording: Path | np.ndarray,
    sample_rate: int | None = None,
    *,
    threshold: float | None = None,
    window: float = 2.0,
    hop: float | None = None,
    damage: set[str] | None = None,
) -> Iterator[Event]:
    """The recording's events, in order of their starts.

    A detector has a fitted threshold for each class, unless one is given. A model of clips scores
    a `window` every `hop`, and declines silent and unfamiliar ones. What is wrong with a file that
    still gave sound is added to `damage`.
    """
    damage = set() if damage is None else damage
    seconds = 0.0

    def counted() -> Iterator[Block]:
        nonlocal seconds
        for block in tagging.mono_blocks(
            recording, sample_rate, ensemble.level, bounded=False, damage=damage
        ):
            seconds += len(block.samples) / block.rate
            yield block
        if not seconds:
            raise UnreadableAudioError("it is empty")

    parts = waves.resampled(counted(), ensemble.rates, ensemble.level)
    if (detector := ensemble.card.detector) is None:
        least = CLIP_THRESHOLD if threshold is None else threshold
        yield from sorted(_runs_of_windows(ensemble, parts, least, window, hop or window))
        return
    if threshold is not None:
        level = min(detector.level, max(threshold, LOWEST_LEVEL))
        detector = replace(detector, thresholds=[threshold] * len(ensemble.classes), level=level)
    runs = frame_logits(ensemble, parts, detector.step)
    for found in detections((probabilities(run, multilabel=True) for run in runs), detector):
        for at, start, end, score in found.tolist():
            yield Event(start, min(end, round(seconds, 4)), ensemble.classes[int(at)], score)


def _runs_of_windows(
    ensemble: Ensemble,
    parts: Iterable[dict[int, np.ndarray]],
    threshold: float,
    window: float,
    hop: float,
) -> Iterator[Event]:
    """Windows of one class that touch are one event, with the best of their scores."""
    latest: dict[int, Event] = {}
    for spans, scores, decibels in timeline.scored_windows(ensemble, parts, window, hop):
        for row, at in np.argwhere(
            timeline.heard(scores, decibels, threshold, ensemble.card.multilabel)
        ):
            start, end = spans[row]
            event = Event(start, end, ensemble.classes[at], float(scores[row, at]))
            if (last := latest.get(at)) and last.end >= event.start:
                event = event._replace(start=last.start, score=max(last.score, event.score))
            elif last:
                yield last
            latest[at] = event
    yield from latest.values()
