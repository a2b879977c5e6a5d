"""Which clips must stay in one fold: a given group, a group that was found, or identical audio."""

from dataclasses import replace

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.folds import group_numbers, linked
from earmark.data.group_candidates import candidates, known
from earmark.data.group_search import Leaks, Likeness, find_leaks
from earmark.data.options import GROUP_COLUMNS, DataOptions
from earmark.data.timbre import timbres
from earmark.errors import format_list
from earmark.inference.text import column_key

TIMBRE_RATE = 16000
PLACEHOLDER_GROUPS = 3  # audio that is identical in this many groups came from none of them
NO_GROUPS = "--set data.columns.group=''"


def with_groups(dataset: Dataset, options: DataOptions, folds: int) -> tuple[Dataset, int]:
    """The data set with `group` and `source` settled, and how many folds its groups allow."""
    if options.columns.group is None and dataset.grouped_by != "data.pattern":
        dataset = _with_usable_column(dataset)
        groups = dataset.train["group"]
        if not groups[groups != ""].duplicated().any():
            searched = _numbered(_with_found_groups(_numbered(dataset), folds))
            found = searched.grouped_by != dataset.grouped_by
            return searched, min(folds, searched.train["source"].nunique()) if found else folds
    return _numbered(dataset), folds


def recordings(clips: pd.DataFrame) -> pd.Series:
    """Each clip's `audio_id`, or "" where sharing it says nothing, as with digital silence."""
    groups = clips["group"].where(clips["group"] != "").groupby(clips["audio_id"])
    telling = (clips["problem"] != "silent") & (groups.transform("nunique") < PLACEHOLDER_GROUPS)
    return clips["audio_id"].where(telling, "")


def _numbered(dataset: Dataset) -> Dataset:
    clips = dataset.clips.assign(source=0)
    for _, part in clips.groupby("split"):
        clips.loc[part.index, "source"] = linked(part["group"], recordings(part), part["path"])
    return replace(dataset, clips=clips)


def _grouped(dataset: Dataset, name: str, values: pd.Series | str, *notes: str) -> Dataset:
    """Grouped anew. The column that it was grouped by joins the unused ones."""
    extras = dataset.extras.copy()
    if dataset.grouped_by:
        extras[dataset.grouped_by] = dataset.clips.groupby("path")["group"].first()
    clips = dataset.clips.assign(group=values).fillna({"group": ""})
    return replace(_noted(dataset, *notes), clips=clips, grouped_by=name, extras=extras.fillna(""))


def _noted(dataset: Dataset, *notes: str) -> Dataset:
    return replace(dataset, notes=[*dataset.notes, *notes])


def _with_usable_column(dataset: Dataset) -> Dataset:
    """Grouped by the first column with a group's name that can tell folds apart, if any."""
    headers = {column_key(header): header for header in dataset.extras}
    columns = {dataset.grouped_by: dataset.clips["group"]} if dataset.grouped_by else {}
    for header in filter(None, (headers.get(column_key(name)) for name in GROUP_COLUMNS)):
        columns[header] = dataset.column(header)
    training, notes = dataset.clips["split"] == "train", []
    unshared: dict[str, pd.Series] = {}  # these join no clips here, but may match a corpus's
    for header, values in columns.items():
        groups = group_numbers(values[training])
        count = len(set(groups))
        spread = pd.Series(groups).groupby(dataset.train["label"].to_numpy()).nunique()
        vague = column_key(header) in ("group", "groupid")
        if count == 1:
            notes.append(f"All clips have one {header}: the scores may not hold for another.")
        elif vague and count <= len(spread) and (spread == 1).mean() > 0.5:
            notes.append(
                f"The column {header} ({format_list(sorted(set(values) - {''}), 3)}) sorts whole classes "
                "into kinds, so the folds ignore it. If it does name recordings or speakers, "
                f"use --set data.columns.group={header}"
            )
        elif count < len(groups):
            return _grouped(dataset, header, values, *notes)
        elif (values != "").any():
            unshared[header] = values
    return _grouped(dataset, *next(iter(unshared.items()), ("", "")), *notes)


def _with_found_groups(dataset: Dataset, folds: int) -> Dataset:
    clips = dataset.clips
    train = clips[(clips["split"] == "train") & clips["start"].isna()]  # a cut's group is its file
    extras = dataset.extras.reindex(train["path"], fill_value="")
    if not (possible := candidates(train, extras)):
        return dataset
    audible = (train["problem"] != "silent").to_numpy()
    audio = replace(dataset, level="robust").split(train[audible], TIMBRE_RATE)
    leaks = find_leaks(
        {name: values[audible] for name, values in possible.items()},
        pd.factorize(train["label"][audible])[0],
        train["source"].to_numpy()[audible],
        lambda rows: timbres(audio[rows]),
        folds,
    )

    def describe(found: Likeness) -> str:
        examples = format_list(sorted(set(possible[found.name]) - {""}), 3)
        return (
            f"Clips that share {_with_article(found.name, extras)} ({examples}) sound alike: "
            f"{found.same:.0%} of nearest neighbours do, against {found.chance:.0%} by chance."
        )

    notes = [
        f"{describe(found)} That is too coarse to group by, so the scores may not hold for others."
        for found in leaks.others[:1]
    ]
    if not leaks.grouping:
        return _noted(dataset, *notes)
    name, values = _joined(leaks, possible)
    said = " ".join(map(describe, leaks.grouping))
    if dataset.folds_given and (train["fold"].groupby(values[values != ""]).nunique() > 1).any():
        note = (
            f"{said} The given folds split them and are kept, so the scores may be too high. "
            "For folds that keep them together, use --set data.columns.fold=''"
        )
        return _noted(dataset, note)
    note = f"{said} So each such group stays in one fold. To turn that off, use {NO_GROUPS}"
    everywhere = known(dataset.column(name)) if name in extras else values
    return _grouped(dataset, name, everywhere, note, *notes)


def _with_article(name: str, extras: pd.DataFrame) -> str:
    return f"their {name}" if name in extras or name.startswith("folder") else name


def _joined(leaks: Leaks, possible: dict[str, pd.Series]) -> tuple[str, pd.Series]:
    """One name and one value per clip. Linked groups take the first value among them."""
    names = [found.name for found in leaks.grouping]
    values = possible[names[0]]
    if len(names) > 1:
        numbers = linked(*(possible[name] for name in names))
        named = pd.Series(np.char.mod("group %d", numbers), values.index)
        values = values.where(values != "", named).groupby(numbers).transform("first")
    return " and ".join(names), values
