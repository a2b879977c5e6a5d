"""From what `--data` names to a clip table with folds."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from earmark.data import labels
from earmark.data.dataset import COLUMNS, Dataset
from earmark.data.folds import assign_folds
from earmark.data.groups import NO_GROUPS, with_groups
from earmark.data.options import DataOptions
from earmark.data.scan_audio import Progress, scan_audio
from earmark.errors import EarmarkError, format_list
from earmark.readers import event_folds
from earmark.readers.corpus import overlap
from earmark.readers.corrections import with_corrections
from earmark.readers.cuts import with_cuts, with_test_windows
from earmark.readers.layout import Layout
from earmark.readers.published import locate
from earmark.readers.recognition import recognise
from earmark.readers.reviews import with_reviews

MAX_CLASSES = 2_000
MAX_TRAINING_CLIPS = 100_000
SOURCE_FOLDS = 10


def read_layout(data: str, options: DataOptions) -> Layout:
    """What the tables and folders say, before any audio is decoded."""
    place, only = locate(data)
    layout = recognise(place, options, only)
    _classes([row.label for row in layout.listings if row.split == "train"], layout)
    return layout


def read_dataset(
    layout: Layout,
    options: DataOptions,
    *,
    fold_count: int = 5,
    rates: Sequence[int] = (),
    progress: Progress | None = None,
) -> Dataset:
    """Decode every clip, caching it at `rates`, and settle groups and folds."""
    listings = sorted(layout.listings, key=lambda row: row.name if row.split == "train" else "")
    listings.sort(key=lambda row: row.split == "test")
    facts = scan_audio(
        layout.root,
        [row.path for row in listings],
        rates,
        progress,
        level=options.level,
        bounded=layout.events is None,
    )
    clips = pd.DataFrame([vars(row) | fact for row, fact in zip(listings, facts, strict=True)])
    clips = clips.rename(columns={"name": "fname"}).fillna({"usage": "", "group": ""})
    clips["verified"] = [
        row.split == "train" and (not options.noisy if row.verified is None else row.verified)
        for row in listings
    ]
    lost = (clips["split"] == "train") & (clips["audio_id"] == "")
    left_out = dict(zip(clips["fname"][lost], clips["problem"][lost], strict=True))
    clips = with_cuts(clips[~lost].reset_index(drop=True))
    clips = with_test_windows(clips, layout.submission_window, layout.submission_rows)
    train = clips[clips["split"] == "train"]
    if train.empty:
        raise EarmarkError(
            f"No training clip has readable audio: {format_list(left_out.items(), 3)}"
        )
    classes = _classes(train["label"].tolist(), layout)
    _check_submission_header(layout.submission_header, classes)

    given = _given_folds(train["fold"])
    clips = clips.assign(fold=given, source=0, correction="", excluded=0)[list(COLUMNS)].astype(
        COLUMNS
    )
    dataset = Dataset(
        clips=clips,
        root=layout.root,
        classes=classes,
        multilabel=layout.multilabel,
        description=layout.description,
        folds_given=given is not None,
        submission_header=layout.submission_header,
        left_out=left_out,
        notes=layout.notes,
        level=options.level,
        grouped_by=layout.grouped_by,
        extras=pd.DataFrame(
            [row.extras for row in listings], [row.path for row in listings], dtype=str
        )
        .fillna("")
        .pipe(lambda table: table[~table.index.duplicated()]),
        events=None if layout.events is None else event_folds.event_table(layout.events, clips),
        submission_rows=layout.submission_rows,
        submission_window=layout.submission_window,
        submission_cells=getattr(layout, "submission_cells", None),
        unlabelled=layout.unlabelled,
    )
    dataset, count = with_groups(dataset, options, fold_count)
    dataset = with_corrections(
        dataset if dataset.folds_given else _scorable(dataset, count), options
    )
    return with_reviews(dataset, options, rates)


def with_folds(dataset: Dataset, count: int) -> Dataset:
    """The data set with `count` new folds."""
    if dataset.events is not None:
        return event_folds.with_event_folds(dataset, count)
    train = dataset.train
    if (found := train["source"].nunique()) < count:
        what = f"groups by {dataset.grouped_by}" if dataset.grouped_by else "different clips"
        raise EarmarkError(
            f"{count} folds need {count} {what} to train on, and there are {found}. Add more, or "
            f"use fewer folds (--set folds={max(found, 2)})."
            + f" To ignore the groups, use {NO_GROUPS}"
            * bool(dataset.grouped_by)
        )
    clips = dataset.clips.copy()
    clips.loc[clips["split"] == "train", "fold"] = assign_folds(
        dataset.targets(train["label"]), train["verified"].to_numpy(bool), train["source"], count
    )
    return replace(dataset, clips=clips, folds_given=False)


def as_source(corpus: Dataset, target: Dataset) -> Dataset:
    """A corpus to pretrain on: its training clips, less any that share audio or a group with a
    clip of the target data."""
    corpus = replace(corpus, clips=corpus.train.reset_index(drop=True), submission_header=[])
    clips, shared = corpus.clips, overlap(corpus, target)
    sources = {source for mask in shared.values() for source in clips["source"][mask]}
    kept = clips[~clips["source"].isin(sources)].reset_index(drop=True)
    note = (
        f"{len(clips) - len(kept):,} of the pretraining corpus's {len(clips):,} clips are left "
        f"out, since they share their {' or '.join(shared)} with the data."
    )
    if named := [what for what in shared if what != "audio"]:
        note += (
            f" If equal values of {named[0]} mean different things in the two, "
            "make them differ, as with a prefix in one."
        )
    if len(kept) < SOURCE_FOLDS or kept["source"].nunique() < 2:
        raise EarmarkError(
            f"The pretraining corpus needs {SOURCE_FOLDS} clips, of two groups or more, that are "
            "not in the data itself: pretraining on held-out clips would inflate every score."
            + f" {note}"
            * bool(shared)
        )
    corpus = replace(corpus, clips=kept, notes=[note] * bool(shared))
    return with_folds(corpus, min(SOURCE_FOLDS, kept["source"].nunique()))


def _scorable(dataset: Dataset, count: int) -> Dataset:
    """With new folds, unless no model could be scored on a class that it had trained on."""
    spread = dataset.train.groupby("label")["source"].nunique()
    if dataset.grouped_by and not dataset.multilabel and spread.max() == 1:
        raise EarmarkError(
            f"Each class has only one {dataset.grouped_by}, so none can be scored on a new one. "
            f"Add clips from others. For scores within the same {dataset.grouped_by}, "
            f"which will be too high, use {NO_GROUPS}"
        )
    return with_folds(dataset, count)


def _classes(cells: list[str], layout: Layout) -> list[str]:
    classes = sorted({p for c in set(cells) for p in labels.parts(c, multilabel=layout.multilabel)})
    if layout.events is not None and not classes:
        raise EarmarkError("The annotations of the training recordings hold no event.")
    if layout.events is None and len(classes) < 2:
        raise EarmarkError(
            f"Training needs two classes or more; found {format_list(classes) or 'none'}."
        )
    classes = sorted({*classes, *map(labels.speller(classes), layout.classes)})
    if len(cells) > MAX_TRAINING_CLIPS:
        raise EarmarkError(
            f"There are {len(cells):,} training clips; the limit is {MAX_TRAINING_CLIPS:,}. "
            "Name a table that lists a part of them."
        )
    if len(classes) > MAX_CLASSES:
        raise EarmarkError(
            f"There are {len(classes):,} classes ({format_list(classes, 3)}); the limit is "
            f"{MAX_CLASSES:,}. If that is the wrong column, use --set data.columns.label=NAME."
        )
    return classes


def _given_folds(cells: pd.Series) -> pd.Series | None:
    """Folds that came with the data. Numbers are kept, and names are numbered in order."""
    if cells.isna().all():
        return None
    if cells.isna().any():
        raise EarmarkError(
            "Only some tables have folds. Give all a fold, or --set data.columns.fold=''"
        )
    names = sorted(set(cells))
    digits = [re.fullmatch(r"(?i)(?:fold[ _-]?)?(\d{1,9})", name) for name in names]
    if any(digits) and not all(digits):
        odd = [name for name, number in zip(names, digits, strict=True) if not number]
        raise EarmarkError(f"The fold column has numbers, but also {format_list(map(repr, odd))}.")
    numbers = [int(d[1]) for d in digits if d] if all(digits) else range(1, len(names) + 1)
    if len(set(numbers)) < 2:
        raise EarmarkError(
            f"Every clip is in fold {names[0]}. For new folds, use --set data.columns.fold=''"
        )
    return cells.map(dict(zip(names, numbers, strict=True)))


def _check_submission_header(header: list[str], classes: list[str]) -> None:
    asked = {labels.normalise_label(name) for name in header[1:]}
    if len(header) > 2 and (odd := asked ^ {labels.normalise_label(name) for name in classes}):
        raise EarmarkError(
            f"The sample submission's columns and the classes differ: {format_list(sorted(odd))}"
        )
