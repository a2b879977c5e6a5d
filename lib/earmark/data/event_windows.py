"""Annotated recordings cut into labelled windows, for notebooks that classify clips."""

from dataclasses import replace

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import PRESENT, UNKNOWN, Dataset
from earmark.inference.ensemble import STEPS_IN_SPAN

SHORTEST_SPAN, LONGEST_SPAN = 1.0, 8.0  # seconds
MOST_WINDOWS = 2000  # with events, and as many without


def span_for(events: pd.DataFrame) -> float:
    """A window's seconds: a power of two, and no longer than the median event if possible."""
    lengths = (events["end"] - events["start"])[events["present"] != UNKNOWN]
    usual = np.clip(lengths.median(), SHORTEST_SPAN, LONGEST_SPAN)
    return float(2 ** np.floor(np.log2(usual)))


def as_windows(dataset: Dataset, recordings: Clips, span: float) -> Clips:
    """Windows of `span` seconds that overlap by half, each labelled with the events at its middle.

    Of many windows a random part is kept, which is mostly the same in every fold. A recording
    with clip labels stays whole, and a reviewed one gives a window around each reviewed span.
    """
    assert dataset.events is not None
    events, parts = dict(iter(dataset.events.groupby("fname"))), []
    for row, (name, kind) in enumerate(zip(recordings.names, recordings.annotated, strict=True)):
        if kind == "clip":
            cuts = np.array([[recordings.starts[row], recordings.ends[row]]])
            targets = recordings.targets[[row]]
        else:
            own = events.get(name, dataset.events[:0])
            cuts, targets = _windows(own, kind, recordings.seconds[row], span, dataset.classes)
            if dataset.has_only_reviews:
                quiet = _unreviewed(cuts, recordings.seconds[row], span)
                cuts, targets = np.r_[cuts, quiet], np.pad(targets, ((0, len(quiet)), (0, 0)))
        lots = np.zeros(len(cuts))  # the lowest are kept
        if kind == "events":
            lots = np.random.default_rng(int(recordings.audio_ids[row], 16)).random(len(cuts))
        parts.append((np.full(len(cuts), row), cuts, targets, lots))
    rows, cuts, targets, lots = map(np.concatenate, zip(*parts, strict=True))
    kept = np.zeros(len(rows), bool)
    for alike in filter(np.any, (targets.any(axis=1), ~targets.any(axis=1))):
        kept |= alike & (lots <= np.sort(lots[alike])[:MOST_WINDOWS][-1])
    windows = recordings[rows[kept]].relabelled(targets[kept])
    seconds = np.where(windows.annotated == "clip", windows.seconds, windows.seconds.clip(0, span))
    annotated = np.full(len(windows), "clip", object)
    starts, ends = cuts[kept].T
    return replace(windows, starts=starts, ends=ends, seconds=seconds, annotated=annotated)


def _unreviewed(cuts: np.ndarray, seconds: float, span: float) -> np.ndarray:
    """A few windows away from the reviewed `cuts`, to stand for background where none is known."""
    starts = np.arange(0, seconds - span, span)
    starts = starts[(np.abs(starts[:, None] - cuts[:, 0]) >= span).all(axis=1)]
    starts = np.random.default_rng(0).permutation(starts)[: len(cuts) // 2 + 1]
    return np.c_[starts, starts + span]


def _windows(
    events: pd.DataFrame, kind: str, seconds: float, span: float, classes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """One recording's (windows, 2) starts and ends, and their (windows, classes) targets.

    A window is dropped if its middle lies where a class is unknown, unless it is also marked there.
    """
    last_start = max(seconds - span, 0)
    starts = np.arange(0, last_start + 1e-9, span / 2)
    if kind == "reviewed":
        starts = ((events["start"] + events["end"] - span) / 2).clip(0, last_start).to_numpy()
    middles, reach = starts + min(span, seconds) / 2, span / STEPS_IN_SPAN / 2
    marked = {state: np.zeros((len(starts), len(classes)), bool) for state in (PRESENT, UNKNOWN)}
    for start, end, label, state in events[["start", "end", "label", "present"]].to_numpy():
        if state in marked:
            inside = (middles > start - reach) & (middles < end + reach)
            marked[state][inside, classes.index(label) if label else slice(None)] = True
    known = ~(marked[UNKNOWN] & ~marked[PRESENT]).any(axis=1)
    return np.c_[starts, starts + span][known], marked[PRESENT][known]
