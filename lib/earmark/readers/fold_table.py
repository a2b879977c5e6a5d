"""The clip table's `fold` column: folds that came with the data, or new ones."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from earmark.data.dataset import PRESENT, Dataset
from earmark.data.folds import assign_folds, balanced_folds
from earmark.data.group_search import NO_GROUPS
from earmark.errors import EarmarkError, format_list

NEW_FOLDS = "--set data.columns.fold=''"


def given_folds(cells: pd.Series) -> pd.Series | None:
    """Folds that came with the data. Numbers are kept, and names are numbered in order."""
    if cells.isna().all():
        return None
    if cells.isna().any():
        raise EarmarkError(f"Only some tables have folds. Give all a fold, or use {NEW_FOLDS}")
    names = sorted(set(cells))
    digits = [re.fullmatch(r"(?i)(?:fold[ _-]?)?(\d{1,9})", name) for name in names]
    if any(digits) and not all(digits):
        odd = [name for name, number in zip(names, digits, strict=True) if not number]
        raise EarmarkError(f"The fold column has numbers, but also {format_list(map(repr, odd))}.")
    numbers = [int(d[1]) for d in digits if d] or range(1, len(names) + 1)
    if len(set(numbers)) < 2:
        raise EarmarkError(f"Every clip is in fold {names[0]}. For new folds, use {NEW_FOLDS}")
    return cells.map(dict(zip(names, numbers, strict=True)))


def with_folds(dataset: Dataset, count: int) -> Dataset:
    """The data set with `count` new folds, or fewer if few recordings have events."""
    train, groups = dataset.train, dataset.train["source"]
    what = f"groups by {dataset.grouped_by}" if dataset.grouped_by else "different recordings"
    remedy = f" To ignore the groups, use {NO_GROUPS}" if dataset.grouped_by else ""
    if dataset.events is None:
        if (found := groups.nunique()) < count:
            raise EarmarkError(
                f"{count} folds need {count} {what} to train on, and there are {found}. Add more, "
                f"or use fewer folds (--set folds={max(found, 2)}).{remedy}"
            )
        verified = train["verified"].to_numpy(bool)
        folds = assign_folds(dataset.targets(train["label"]), verified, groups, count)
    else:
        events = dataset.events[dataset.events["present"] == PRESENT]
        timed, has_events = train["annotated"] == "events", train.index.isin(events["fname"])
        if (found := groups[has_events].nunique()) < 2:
            raise EarmarkError(
                f"A detector is scored on audio that it was not trained on, so it needs events in "
                f"two {what} or more. Annotate another, or cut a long one into files.{remedy}"
            )
        if found < count:
            note = (
                f"Only {found} {what} have events, so there are {found} folds in place of {count}."
            )
            dataset = dataset.noting(note)
        amounts = [  # to spread evenly: each class's events and clips, and the annotated time
            pd.crosstab(events["fname"], events["label"]).reindex(train.index, fill_value=0),
            dataset.targets(train["label"].where(~timed, "")),
            train["seconds"] * timed,
        ]
        folds = balanced_folds(np.column_stack(amounts), has_events, groups, min(count, found))
    clips = dataset.clips.copy()
    clips.loc[clips["split"] == "train", "fold"] = folds
    return replace(dataset, clips=clips, folds_given=False)
