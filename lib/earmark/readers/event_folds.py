"""Annotated recordings in the clip table: their events, and folds that spread them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from earmark.data.dataset import EVENT_COLUMNS, Dataset
from earmark.data.folds import balanced_folds
from earmark.data.groups import NO_GROUPS
from earmark.errors import EarmarkError
from earmark.readers.cuts import clipped_end
from earmark.readers.problems import Problems
from earmark.readers.spans import Span


def event_table(spans: list[Span], clips: pd.DataFrame) -> pd.DataFrame:
    """The spans of the recordings in `clips` that have audio, each held within its recording."""
    decoded = clips[clips["audio_id"] != ""]
    recordings = {path: rest for path, *rest in decoded[["path", "fname", "seconds"]].to_numpy()}
    problems, rows = Problems(), []
    for span in (span for span in spans if span.name in recordings):
        name, seconds = recordings[span.name]
        written = (span.start, span.end if span.point is None else span.point)
        clipped_end(span.where, name, written, seconds, problems)
        rows.append((name, span.start, min(span.end, seconds), span.label, int(span.present)))
    problems.raise_if_any("the annotations")
    return pd.DataFrame(sorted(rows), columns=list(EVENT_COLUMNS)).astype(EVENT_COLUMNS)


def with_event_folds(dataset: Dataset, count: int) -> Dataset:
    """New folds with a like share of each class's events; fewer than `count` if need be."""
    assert dataset.events is not None
    train = dataset.train
    timed = (train["annotated"] == "events").to_numpy()
    has_events = train.index.isin(dataset.events["fname"])
    found = train["source"][has_events].nunique()
    what = f"groups by {dataset.grouped_by}" if dataset.grouped_by else "recordings"
    if found < 2:
        raise EarmarkError(
            f"A detector is scored on audio that it has not met, so it needs events in two {what} "
            "or more. Annotate another, or cut a long recording into several files."
            + f" To ignore the groups, use {NO_GROUPS}"
            * bool(dataset.grouped_by)
        )
    note = f"Only {found} {what} have events, so there are {found} folds in place of {count}."
    counts = pd.crosstab(dataset.events["fname"], dataset.events["label"])
    amounts = [
        counts.reindex(train.index, fill_value=0).to_numpy(),
        dataset.targets(train["label"].where(~timed, "")),
        train["seconds"].to_numpy() * timed,
    ]
    clips = dataset.clips.copy()
    clips.loc[clips["split"] == "train", "fold"] = balanced_folds(
        np.column_stack(amounts), has_events, train["source"], min(count, found)
    )
    notes = dataset.notes + [note] * (found < count)
    return replace(dataset, clips=clips, folds_given=False, notes=notes)
