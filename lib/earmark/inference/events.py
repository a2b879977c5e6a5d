"""When each sound occurs in a recording of any length.

Each stage takes blocks and gives blocks, so only a few minutes of audio are in memory:
decode, resample, cut, score, and merge runs of frames into events.
"""

from collections.abc import Iterator
from typing import NamedTuple

from earmark.inference import timeline
from earmark.inference.detection import detections
from earmark.inference.ensemble import Ensemble
from earmark.inference.frames import SHORTEST_SHARE, frame_logits
from earmark.inference.logits import probabilities
from earmark.inference.tagging import Recording


class Event(NamedTuple):
    """Times are seconds from the start of the recording."""

    start: float
    end: float
    label: str
    score: float


def find_events(
    ensemble: Ensemble,
    recording: Recording,
    *,
    threshold: float | None = None,
    window: float = timeline.WINDOW,
    hop: float | None = None,
) -> Iterator[Event]:
    """The recording's events, in order of their starts.

    A detector has a fitted threshold for each class, unless one is given. A model of clips scores
    a `window` every `hop` seconds, and declines silent and out-of-distribution ones.
    """
    classes, shortest = ensemble.classes, 0.0
    if detector := ensemble.card.detector:
        if threshold is not None:
            detector = detector.with_threshold(threshold)
        parts = recording.parts(ensemble.rates, ensemble.level)
        blocks = frame_logits(ensemble, parts, detector.step)
        arrays = detections((probabilities(block, multilabel=True) for block in blocks), detector)
    else:
        hop, shortest = hop or window, SHORTEST_SHARE * min(window, timeline.WINDOW)
        threshold = timeline.THRESHOLD if threshold is None else threshold
        batches = timeline.scored_windows(ensemble, recording, window, hop, threshold)
        arrays = timeline.window_detections(batches, recording, len(classes), window, hop)
    for found in arrays:
        if recording.seconds >= shortest:
            for at, start, end, score in found.tolist():
                yield Event(start, min(end, round(recording.seconds, 4)), classes[int(at)], score)
