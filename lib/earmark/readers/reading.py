"""From what `--data` names to a clip table with folds."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from earmark.data import labels
from earmark.data.dataset import COLUMNS, Dataset
from earmark.data.group_search import NO_GROUPS, with_groups
from earmark.data.options import DataOptions
from earmark.data.scan_audio import Progress, scan_audio
from earmark.errors import EarmarkError, format_list
from earmark.readers.corpus import overlap
from earmark.readers.corrections import with_corrections
from earmark.readers.cuts import event_table, with_cuts, with_test_windows
from earmark.readers.fold_table import given_folds, with_folds
from earmark.readers.layout import Layout
from earmark.readers.pattern import NamePattern
from earmark.readers.published import locate
from earmark.readers.recognition import recognise
from earmark.readers.reviews import with_reviews

MAX_CLASSES = 2_000
MAX_TRAINING_CLIPS = 100_000
CORPUS_FOLDS = 10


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
    paths, bounded = [row.path for row in listings], layout.events is None
    facts = scan_audio(layout.root, paths, rates, progress, level=options.level, bounded=bounded)
    clips = pd.DataFrame([vars(row) | fact for row, fact in zip(listings, facts, strict=True)])
    clips = clips.rename(columns={"name": "fname"}).fillna({"usage": "", "group": ""})
    clips["verified"] = [
        row.split == "train" and (not options.noisy if row.verified is None else row.verified)
        for row in listings
    ]
    lost = (clips["split"] == "train") & (clips["audio_id"] == "")
    dropped_files = dict(zip(clips["fname"][lost], clips["problem"][lost], strict=True))
    clips = with_cuts(clips[~lost].reset_index(drop=True))
    clips = with_test_windows(clips, layout.submission_window, layout.submission_rows)
    train = clips[clips["split"] == "train"]
    if train.empty:
        raise EarmarkError(
            f"No training clip has readable audio: {format_list(dropped_files.items(), 3)}"
        )
    classes = _classes(train["label"].tolist(), layout)
    _check_submission_header(layout.submission_header, classes)

    given = given_folds(train["fold"])
    clips = clips.assign(fold=given, source=0, correction="", excluded=0)
    extras = pd.DataFrame([row.extras for row in listings], paths, dtype=str).fillna("")
    rules = []
    if options.pattern and layout.grouped_by == "data.pattern":
        rules.append(["pattern", NamePattern(options.pattern).expression])
    dataset = Dataset(
        clips=clips[list(COLUMNS)].astype(COLUMNS),
        root=layout.root,
        classes=classes,
        multilabel=layout.multilabel,
        description=layout.description,
        folds_given=given is not None,
        submission_header=layout.submission_header,
        left_out=dropped_files,
        notes=layout.notes,
        level=options.level,
        grouped_by=layout.grouped_by,
        group_rules=rules,
        extras=extras[~extras.index.duplicated()],
        events=None if layout.events is None else event_table(layout.events, clips),
        submission_rows=layout.submission_rows,
        submission_window=layout.submission_window,
        submission_cells=layout.submission_cells,
        unlabelled=layout.unlabelled,
    )
    dataset, count = with_groups(dataset, options, fold_count)
    if given is None:
        spread = dataset.train.groupby("label")["source"].nunique()
        if dataset.grouped_by and not dataset.multilabel and spread.max() == 1:
            raise EarmarkError(
                f"Each class has only one {dataset.grouped_by}, so none can be scored on another. "
                f"Add clips from others, or for scores that will be too high, use {NO_GROUPS}"
            )
        dataset = with_folds(dataset, count)
    return with_reviews(with_corrections(dataset, options), options, rates)


def as_source(corpus: Dataset, target: Dataset) -> Dataset:
    """A corpus to pretrain on, less the clips that share audio or a group with the target data."""
    corpus = replace(corpus, clips=corpus.train.reset_index(drop=True), submission_header=[])
    clips, shared, notes = corpus.clips, overlap(corpus, target), []
    groups = {group for mask in shared.values() for group in clips["source"][mask]}
    kept = clips[~clips["source"].isin(groups)].reset_index(drop=True)
    if shared:
        notes.append(
            f"{len(clips) - len(kept):,} of the pretraining corpus's {len(clips):,} clips are left "
            f"out, since they share their {' or '.join(shared)} with the data."
        )
    if named := [what for what in shared if what != "audio"]:
        notes[0] += f" If equal values of {named[0]} mean different things, give one set a prefix."
    if len(kept) < CORPUS_FOLDS or kept["source"].nunique() < 2:
        raise EarmarkError(
            f"The pretraining corpus needs {CORPUS_FOLDS} clips, of two groups or more, that are "
            f"not in the data itself, or every score would be too high. {''.join(notes)}".strip()
        )
    corpus = replace(corpus, clips=kept, notes=notes)
    return with_folds(corpus, min(CORPUS_FOLDS, kept["source"].nunique()))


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


def _check_submission_header(header: list[str], classes: list[str]) -> None:
    asked = {labels.normalise_label(name) for name in header[1:]}
    if len(header) > 2 and (odd := asked ^ {labels.normalise_label(name) for name in classes}):
        raise EarmarkError(
            f"The sample submission's columns and the classes differ: {format_list(sorted(odd))}"
        )
