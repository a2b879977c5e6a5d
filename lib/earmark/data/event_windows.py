"""Annotated recordings as clips, for a notebook that knows nothing of time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.split import Split
from earmark.runtime.ensemble import STEPS_IN_SPAN

SHORTEST_SPAN, LONGEST_SPAN = 1.0, 8.0  # seconds
MOST_WINDOWS = 2000  # with events, and as many without


def span_for(events: pd.DataFrame) -> float:
    """A window's seconds: a power of two, and no longer than the usual event if that can be."""
    lengths = events["end"] - events["start"]
    usual = np.clip(lengths.median() if len(lengths) else 0, SHORTEST_SPAN, LONGEST_SPAN)
    return float(2 ** np.floor(np.log2(usual)))


def as_windows(dataset: Dataset, recordings: Split, span: float) -> Split:
    """Windows that overlap by half, each labelled with the events at its middle.

    Of many, a random part is kept, which is mostly the same in every fold. A recording with clip
    labels stays whole, and one with reviews gives only those.
    """
    assert dataset.events is not None
    facts = dataset.train.loc[recordings.names]
    events, parts = dict(iter(dataset.events.groupby("fname"))), []
    for row, (name, kind, seconds) in enumerate(facts[["annotated", "seconds"]].itertuples()):
        own = events.get(name, dataset.events[:0])
        starts = (
            np.arange(0, max(seconds - span, 0) + 1e-9, span / 2) if kind == "events" else [0.0]
        )
        if kind == "reviewed":
            starts = ((own["start"] + own["end"] - span) / 2).clip(0, max(seconds - span, 0))
        starts = np.asarray(starts)
        targets = np.tile(recordings.targets[row] > 0, (len(starts), 1)) & (kind == "clip")
        reach = span / STEPS_IN_SPAN / 2
        for start, end, label in own.loc[own["present"] == 1, ["start", "end", "label"]].to_numpy():
            middles = starts + min(span, seconds) / 2
            targets[
                (middles > start - reach) & (middles < end + reach), dataset.classes.index(label)
            ] = 1
        luck = np.random.default_rng(int(recordings.audio_ids[row], 16)).random(len(starts))
        starts = starts + (np.nan if kind == "clip" else 0)
        parts.append((np.full(len(starts), row), starts, targets, luck * (kind == "events")))
    rows, starts, targets, luck = map(np.concatenate, zip(*parts, strict=True))
    kept = np.zeros(len(rows), bool)
    for group in filter(np.any, (targets.any(axis=1), ~targets.any(axis=1))):
        kept |= group & (luck <= np.sort(luck[group])[:MOST_WINDOWS][-1])
    cuts = replace(recordings[rows[kept]], starts=starts[kept], ends=starts[kept] + span)
    return cuts.relabelled(targets[kept])
