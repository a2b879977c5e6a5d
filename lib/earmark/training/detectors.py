"""A fold's model as a detector: its card, and its scores over whole recordings."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from earmark.data.clips import Clips
from earmark.evaluation import frame_scores
from earmark.inference.cards import Card, Detector, Network
from earmark.inference.decode import BLOCK_SAMPLES
from earmark.inference.ensemble import Ensemble
from earmark.inference.frames import frame_logits
from earmark.inference.graphs import Graph
from earmark.inference.logits import probabilities
from earmark.system import hardware

FRAMES_IN_SPAN = 16  # finer than its windows' steps, since an event's ends fall between those


def detector_card(classes: list[str], networks: list[Network], span: float) -> Card:
    """A card with default thresholds. A network without frames scores `span` seconds at a time."""
    counts = list(map(_frames_in_window, networks))
    pairs = list(zip(networks, counts, strict=True))
    step = min(own.seconds / count if count else span / FRAMES_IN_SPAN for own, count in pairs)
    networks = [replace(own, span=0 if count else span) for own, count in pairs]
    return Card(classes, True, networks, Detector(round(step, 9), [0.5] * len(classes)))


def _frames_in_window(network: Network) -> int:
    if network.windows is None or "frames" not in Graph(network.files[-1]).outputs:
        return 0
    values = {"samples": np.zeros((1, network.windows.length), np.float32)}
    for path in network.files:
        values = Graph(path)(values)
    return values["frames"].shape[1]


def score_recordings(card: Card, recordings: Clips, folder: Path, part: str) -> np.ndarray:
    """Save each frame's logits as a search gets them. Return each recording's top scores."""
    assert card.detector is not None
    ensemble, step = Ensemble(card, threads=hardware.threads(), trust_code=True), card.detector.step

    def runs(row: int) -> Iterator[np.ndarray]:
        waves = {rate: recordings.at_rate(rate).wave(row) for rate in ensemble.rates}
        seconds = BLOCK_SAMPLES // max(waves)
        parts = (
            {r: wave.normalised(at * r, (at + seconds) * r) for r, wave in waves.items()}
            for at in range(0, len(waves[max(waves)]) // max(waves) + 1, seconds)
        )
        return frame_logits(ensemble, parts, step)

    tracks = ((name, runs(row)) for row, name in enumerate(recordings.names))
    frame_scores.write(folder, part, step, tracks)
    best = [track.logits.max(axis=0) for track in frame_scores.read(folder, part).values()]
    return probabilities(np.array(best, float).reshape(-1, len(card.classes)), multilabel=True)
