"""Annotated recordings as clips, for a notebook that knows nothing of time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import Dataset
from earmark.inference.ensemble import STEPS_IN_SPAN

SHORTEST_SPAN, LONGEST_SPAN = 1.0, 8.0  # seconds
MOST_WINDOWS = 2000  # with events, and as many without
WHOLE = (np.nan, np.nan)


def span_for(events: pd.DataFrame) -> float:
    """A window's seconds: a power of two, and no longer than the usual event if that can be."""
    lengths = events["end"] - events["start"]
    usual = np.clip(lengths.median(), SHORTEST_SPAN, LONGEST_SPAN)
    return float(2 ** np.floor(np.log2(usual)))


def described(dataset: Dataset, recordings: Clips) -> pd.DataFrame:
    """Their `seconds`, `rate` and `annotated`. A pseudo-labelled clip has only clip labels."""
    facts = dataset.train.reindex(recordings.names)[["seconds", "rate", "annotated", "source"]]
    added = facts.pop("source").to_numpy() != recordings.groups
    spans = {row: recordings.span(row) for row in np.flatnonzero(added).tolist()}
    facts.loc[added, "seconds"] = [
        span[1] - span[0] if span else len(recordings.wave(row)) / recordings.rate
        for row, span in spans.items()
    ]
    return facts.assign(annotated=facts["annotated"].mask(added | (dataset.events is None), "clip"))


def as_windows(dataset: Dataset, recordings: Clips, span: float) -> Clips:
    """Windows that overlap by half, each labelled with the events at its middle.

    Of many, a random part is kept, which is mostly the same in every fold. A recording with clip
    labels stays whole, and one with reviews gives only those.
    """
    assert dataset.events is not None
    facts = described(dataset, recordings)
    events, parts = dict(iter(dataset.events.groupby("fname"))), []
    for row, (name, kind, seconds) in enumerate(facts[["annotated", "seconds"]].itertuples()):
        own = events[name] if name in events and kind != "clip" else dataset.events[:0]
        starts = (
            np.arange(0, max(seconds - span, 0) + 1e-9, span / 2) if kind == "events" else [0.0]
        )
        if kind == "reviewed":
            starts = ((own["start"] + own["end"] - span) / 2).clip(0, max(seconds - span, 0))
        starts = np.asarray(starts)
        targets = np.tile(recordings.targets[row], (len(starts), 1)) * (kind == "clip")
        reach = span / STEPS_IN_SPAN / 2
        for start, end, label in own.loc[own["present"] == 1, ["start", "end", "label"]].to_numpy():
            middles = starts + min(span, seconds) / 2
            targets[
                (middles > start - reach) & (middles < end + reach), dataset.classes.index(label)
            ] = 1
        luck = np.random.default_rng(int(recordings.audio_ids[row], 16)).random(len(starts))
        cuts = np.c_[starts, starts + span] if kind != "clip" else [recordings.span(row) or WHOLE]
        parts.append((np.full(len(starts), row), cuts, targets, luck * (kind == "events")))
    rows, cuts, targets, luck = map(np.concatenate, zip(*parts, strict=True))
    kept = np.zeros(len(rows), bool)
    for group in filter(np.any, (targets.any(axis=1), ~targets.any(axis=1))):
        kept |= group & (luck <= np.sort(luck[group])[:MOST_WINDOWS][-1])
    windows = replace(recordings[rows[kept]], starts=cuts[kept, 0], ends=cuts[kept, 1])
    return windows.relabelled(targets[kept])
