"""A long recording, window by window, holding only a few minutes of it in memory."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference import tagging, waves
from earmark.inference.decode import UnreadableAudioError
from earmark.inference.ensemble import Clip, Ensemble
from earmark.inference.windows import in_threads

SILENT_DBFS = -70
Span = tuple[float, float]


@dataclass(frozen=True)
class Timeline:
    """For each window: its start and end in seconds, its label or "", and its scores."""

    spans: list[Span]
    labels: list[str]
    scores: np.ndarray

    def events(self) -> list[tuple[float, float, str]]:
        """Runs of windows with one label, as (start, end, label)."""
        runs: list[tuple[float, float, str]] = []
        for (start, end), label in zip(self.spans, self.labels, strict=True):
            if runs and runs[-1][2] == label:
                start = runs.pop()[0]
            runs.append((start, end, label))
        return [run for run in runs if run[2]]


def cut(
    parts: Iterable[dict[int, np.ndarray]], window: float, hop: float
) -> Iterator[tuple[Span, dict[int, np.ndarray]]]:
    """Each window at every rate. The last one is moved back to end with the recording."""
    if not (0.01 <= hop <= window <= 600):
        raise EarmarkError("A timeline needs 0.01 <= hop <= window <= 600, in seconds.")
    held: dict[int, np.ndarray] = {}
    dropped: dict[int, int] = {}
    count, known, covered = 0, 0.0, 0.0

    def at(start: float) -> tuple[Span, dict[int, np.ndarray]]:
        own = {r: x[round(start * r) - dropped[r] :][: round(window * r)] for r, x in held.items()}
        return (round(start, 3), round(min(start + window, known), 3)), own

    for part in parts:
        for rate, samples in part.items():
            spent = max(int((known - window) * rate) - 1 - dropped.setdefault(rate, 0), 0)
            held[rate] = np.concatenate([held.get(rate, samples[:0])[spent:], samples])
            dropped[rate] += spent
        known = min((dropped[rate] + len(samples)) / rate for rate, samples in held.items())
        while count * hop + window <= known + 1e-9:
            yield at(count * hop)
            count, covered = count + 1, count * hop + window
    if covered < known - 1e-9:
        yield at(max(known - window, 0))


def scored_windows(
    ensemble: Ensemble,
    parts: Iterable[dict[int, np.ndarray]],
    window: float,
    hop: float,
    *,
    closed_set: bool = False,
) -> Iterator[tuple[list[Span], np.ndarray, np.ndarray]]:
    """A few minutes at a time: windows, their scores as clips of their own, and their dBFS."""
    pieces = cut(parts, window, hop)
    batches = tagging.batched((span, Clip.of(samples, ensemble.level)) for span, samples in pieces)

    def score(batch: tuple[list[Span], list[Clip]]) -> tuple[list[Span], np.ndarray, np.ndarray]:
        spans, clips = batch
        decibels = np.array([clip.decibels for clip in clips])
        return spans, ensemble.scores(clips, closed_set=closed_set), decibels

    return in_threads(score, batches, min(ensemble.threads, 2))  # decoding goes on meanwhile


def heard(
    scores: np.ndarray, decibels: np.ndarray, threshold: float, multilabel: bool
) -> np.ndarray:
    """(windows, classes): which reach `threshold`. A window is silent by its own level."""
    sure = (scores >= threshold) & (decibels >= SILENT_DBFS)[:, None]
    return sure if multilabel else sure & (np.arange(sure.shape[1]) == scores.argmax(1)[:, None])


def labels_of(
    scores: np.ndarray, decibels: np.ndarray, classes: list[str], threshold: float, multilabel: bool
) -> list[str]:
    """Each window's classes that reach `threshold`."""
    sure = heard(scores, decibels, threshold, multilabel)
    if not multilabel:
        return [classes[row.argmax()] if row.any() else "" for row in sure]
    cells = []
    for row in sure:
        csv.writer(text := io.StringIO(), lineterminator="").writerow(np.array(classes)[row])
        cells.append(text.getvalue())
    return cells


def timeline(
    ensemble: Ensemble,
    name: str,
    recording: Path | np.ndarray,
    sample_rate: int | None = None,
    *,
    window: float = 2.0,
    hop: float | None = None,
    threshold: float = 0.5,
    closed_set: bool = False,
    warn: tagging.Warn = print,
) -> Timeline:
    """Each window is scored as a clip of its own."""
    level, damage = ensemble.level, set[str]()
    mono = tagging.mono_blocks(recording, sample_rate, level, bounded=False, damage=damage)
    parts = waves.resampled(mono, ensemble.rates, level)
    try:
        results = list(
            scored_windows(ensemble, parts, window, hop or window, closed_set=closed_set)
        )
    except UnreadableAudioError as error:
        raise UnreadableAudioError(f"{name} is unreadable: {error}") from error
    if not results:
        raise UnreadableAudioError(f"{name} is empty.")
    if damage:
        warn(tagging.damage_note(name, damage))
    spans, scores, decibels = (np.concatenate(part) for part in zip(*results, strict=True))
    labels = labels_of(scores, decibels, ensemble.classes, threshold, ensemble.card.multilabel)
    return Timeline(list(map(tuple, spans.tolist())), labels, scores)
