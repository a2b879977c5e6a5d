"""A long recording, window by window, holding only a few minutes of it in memory."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earmark.errors import EarmarkError
from earmark.runtime import tagging, waves
from earmark.runtime.decode import UnreadableAudioError
from earmark.runtime.ensemble import Clip, Ensemble
from earmark.runtime.windows import in_threads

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


def labels_of(
    scores: np.ndarray, decibels: np.ndarray, classes: list[str], threshold: float, multilabel: bool
) -> list[str]:
    """Each window's classes that reach `threshold`. Whether it is silent depends on it alone."""
    sure = (scores >= threshold) & (decibels >= SILENT_DBFS)[:, None]
    if not multilabel:
        return [
            classes[row.argmax()] if ok.any() else "" for row, ok in zip(scores, sure, strict=True)
        ]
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
    pieces = cut(waves.resampled(mono, ensemble.rates, level), window, hop or window)
    batches = tagging.batched((span, Clip.of(samples, level)) for span, samples in pieces)

    def score(batch: tuple[list[Span], list[Clip]]) -> tuple[list[Span], np.ndarray, list[float]]:
        spans, clips = batch
        return spans, ensemble.scores(clips, closed_set=closed_set), [c.decibels for c in clips]

    try:  # the next minutes are decoded while these are scored
        results = list(in_threads(score, batches, min(ensemble.threads, 2)))
    except UnreadableAudioError as error:
        raise UnreadableAudioError(f"{name} is unreadable: {error}") from error
    if not results:
        raise UnreadableAudioError(f"{name} is empty.")
    if damage:
        warn(tagging.damage_note(name, damage))
    spans, scores, decibels = (np.concatenate(part) for part in zip(*results, strict=True))
    labels = labels_of(scores, decibels, ensemble.classes, threshold, ensemble.card.multilabel)
    return Timeline(list(map(tuple, spans.tolist())), labels, scores)
