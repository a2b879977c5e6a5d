"""The clip table's `fold` column: folds that came with the data, new ones, or a corpus's."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from earmark.data.dataset import PRESENT, Dataset
from earmark.data.folds import assign_folds, quantile_strata
from earmark.data.group_search import NO_GROUPS
from earmark.data.groups import COUNTER, distinctive_audio, known
from earmark.errors import EarmarkError, format_list
from earmark.inference.text import column_key

NEW_FOLDS = "--set data.columns.fold=''"
CORPUS_FOLDS = 10
FREESOUND_COLUMNS = {"freesound", "srcfile", "fs"}  # as data sets name Freesound's own number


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
    train, targets = dataset.train, dataset.targets(dataset.train["label"])
    what = f"groups by {dataset.grouped_by}" if dataset.grouped_by else "different recordings"
    remedy = f" To ignore the groups, use {NO_GROUPS}" if dataset.grouped_by else ""
    if dataset.numeric:
        targets = quantile_strata(targets)
    if dataset.events is not None:
        events = dataset.events[dataset.events["present"] == PRESENT]
        counts = pd.crosstab(events["fname"], events["label"]).reindex(train.index, fill_value=0)
        has_events = counts.any(axis=1)
        if (found := train["source"][has_events].nunique()) < 2:
            raise EarmarkError(
                f"A detector is scored on audio that it was not trained on, so it needs events in "
                f"two {what} or more. Annotate another, or cut a long one into files.{remedy}"
            )
        if found < count:
            note = f"Only {found} {what} have events, giving {found} folds in place of {count}."
            dataset = dataset.noting(note)
        targets[has_events] = 0  # such a recording counts by its events
        count, targets = min(count, found), np.c_[counts, has_events, targets]
    if (found := train["source"].nunique()) < count:
        raise EarmarkError(
            f"{count} folds need {count} {what} to train on, and there are {found}. Add more, "
            f"or use fewer folds (--set folds={max(found, 2)}).{remedy}"
        )
    folds = assign_folds(targets, train["verified"].to_numpy(), train["source"], count)
    clips = dataset.clips.copy()
    clips.loc[clips["split"] == "train", "fold"] = folds
    return replace(dataset, clips=clips, folds_given=False)


def as_source(corpus: Dataset, target: Dataset) -> Dataset:
    """A corpus to pretrain on, less the clips that share audio or a group with the target data.

    The target's test clips count too. Groups are compared with groups, and with an unused column
    of the same kind. Under different names, a small number is each table's own counter.
    """
    corpus = replace(corpus, clips=corpus.train.reset_index(drop=True), submission_header=[])
    clips, audio = corpus.clips, distinctive_audio(corpus.clips)
    is_shared = (audio != "") & audio.isin(target.clips["audio_id"])
    kinds, reasons = {_kind(data.grouped_by) for data in (corpus, target)} - {""}, ["audio"]
    for name, ours in _identifiers(corpus, kinds).items():
        for other, theirs in _identifiers(target, kinds).items():
            are_groups = (name, other) == (corpus.grouped_by, target.grouped_by)
            is_alike = _kind(name) == _kind(other) or are_groups & ~ours.str.fullmatch(COUNTER)
            if (same := (ours != "") & ours.isin(theirs) & is_alike).any():
                is_shared, reasons = is_shared | same, [*reasons, name]
    kept = clips[~clips["source"].isin(clips["source"][is_shared])].reset_index(drop=True)
    note = (
        f"{len(clips) - len(kept):,} of the pretraining corpus's {len(clips):,} clips are left "
        f"out, since they share their {' or '.join(dict.fromkeys(reasons))} with the data."
    )
    if len(reasons) > 1:
        note += f" If equal values of {reasons[1]} mean different things, give one set a prefix."
    if len(kept) < CORPUS_FOLDS or kept["source"].nunique() < 2:
        raise EarmarkError(
            f"The pretraining corpus needs {CORPUS_FOLDS} clips, of two groups or more, that are "
            f"not in the data itself, or every score would be too high. {note}"
        )
    corpus = replace(corpus, clips=kept, notes=[note] if is_shared.any() else [])
    return with_folds(corpus, min(CORPUS_FOLDS, kept["source"].nunique()))


def _kind(header: str) -> str:
    name = column_key(header).removesuffix("id")
    return "freesound" if name in FREESOUND_COLUMNS else name


def _identifiers(data: Dataset, kinds: set[str]) -> dict[str, pd.Series]:
    columns = {name: data.column(name) for name in data.extras if _kind(name) in kinds}
    columns[data.grouped_by] = data.clips["group"]
    return {name: known(values) for name, values in columns.items()}
