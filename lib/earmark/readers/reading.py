"""From what `--data` names to a clip table with folds."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from earmark.data import labels
from earmark.data.dataset import COLUMNS, Dataset
from earmark.data.group_search import NO_GROUPS, with_groups
from earmark.data.metadata import checked_columns
from earmark.data.options import DataOptions
from earmark.data.scan_audio import Progress, scan_audio
from earmark.errors import EarmarkError, format_list
from earmark.readers.cuts import event_table, span_table, with_cuts, with_test_windows
from earmark.readers.fold_table import as_source as as_source
from earmark.readers.fold_table import given_folds, with_folds
from earmark.readers.layout import Layout
from earmark.readers.pattern import NamePattern
from earmark.readers.published import locate
from earmark.readers.recognition import recognise
from earmark.readers.reviews import with_corrections, with_reviews

MAX_CLASSES = 2_000
MAX_TRAINING_CLIPS = 100_000


def read_layout(data: str, options: DataOptions) -> Layout:
    """What the tables and folders say, before any audio is decoded."""
    place, only = locate(data)
    layout = recognise(place, options, only)
    if layout.numeric and (options.corrections or options.reviews):
        raise EarmarkError("Corrections and reviews are for classes. Edit a number in its table.")
    _classes([row.label for row in layout.rows("train")], layout)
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
    listings = sorted(layout.rows("train"), key=lambda row: row.name) + layout.rows("test")
    paths, bounded = [row.path for row in listings], layout.events is None
    facts = scan_audio(layout.root, paths, rates, progress, level=options.level, bounded=bounded)
    clips = pd.DataFrame([vars(row) | fact for row, fact in zip(listings, facts, strict=True)])
    clips = clips.rename(columns={"name": "fname"}).fillna({"usage": "", "group": ""})
    is_train = clips["split"] == "train"
    clips["verified"] = is_train & clips["verified"].fillna(not options.noisy).astype(bool)
    lost = is_train & (clips["audio_id"] == "")
    dropped = dict(zip(clips["fname"][lost], clips["problem"][lost], strict=True))
    clips = with_cuts(clips[~lost].reset_index(drop=True))
    clips = with_test_windows(clips, layout.submission_window, layout.submission_rows)
    train = clips[clips["split"] == "train"]
    if train.empty:
        raise EarmarkError(
            f"No training clip has readable audio: {format_list(dropped.items(), 3)}"
        )
    classes = _classes(train["label"].tolist(), layout)
    asked = {*map(labels.speller(classes), layout.submission_header[1:])}
    if len(asked) > 1 and (odd := format_list(sorted(asked ^ {*classes}))):
        kind = "targets" if layout.numeric else "classes"
        raise EarmarkError(f"The sample submission's columns and the {kind} differ: {odd}")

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
        numeric=layout.numeric,
        target_reason=layout.target_reason,
        description=layout.description,
        folds_given=given is not None,
        submission_header=layout.submission_header,
        left_out=dropped,
        notes=layout.notes,
        level=options.level,
        grouped_by=layout.grouped_by,
        group_rules=rules,
        extras=extras[~extras.index.duplicated()],
        events=None if layout.events is None else event_table(span_table(layout.events), clips),
        submission_rows=layout.submission_rows,
        submission_window=layout.submission_window,
        submission_cells=layout.submission_cells,
        unlabelled=layout.unlabelled,
    )
    grouped, count = with_groups(dataset.in_ranges(), options, fold_count)
    dataset = replace(grouped, clips=grouped.clips.assign(label=dataset.clips["label"]))
    dataset = replace(dataset, classes=classes, numeric=layout.numeric)
    checked_columns(dataset, options.metadata)
    if given is None:
        spread = dataset.train.groupby("label")["source"].nunique()
        if dataset.grouped_by and not (layout.multilabel or layout.numeric) and spread.max() == 1:
            raise EarmarkError(
                f"Each class has only one {dataset.grouped_by}, so none can be scored on another. "
                f"Add clips from others, or for scores that will be too high, use {NO_GROUPS}"
            )
        dataset = with_folds(dataset, count)
    return with_reviews(with_corrections(dataset, options), options, rates)


def _classes(cells: list[str], layout: Layout) -> list[str]:
    if len(cells) > MAX_TRAINING_CLIPS:
        raise EarmarkError(
            f"There are {len(cells):,} training clips; the limit is {MAX_TRAINING_CLIPS:,}. "
            "Name a table that lists a part of them."
        )
    if layout.numeric:
        for name, values in zip(
            layout.classes, zip(*map(str.split, cells), strict=True), strict=False
        ):
            if len(set(values)) == 1:
                raise EarmarkError(
                    f"Every clip's {name} is {values[0]}: there is nothing to learn."
                )
        return layout.classes
    classes = sorted({p for c in set(cells) for p in labels.parts(c, multilabel=layout.multilabel)})
    if len(classes) < (2 if layout.events is None else 1):
        found = format_list(classes) or "none"
        raise EarmarkError(
            f"Training needs two classes, or one with annotated events; found {found}."
        )
    classes = sorted({*classes, *map(labels.speller(classes), layout.classes)})
    if len(classes) > MAX_CLASSES:
        raise EarmarkError(
            f"There are {len(classes):,} classes ({format_list(classes, 3)}); the limit is "
            f"{MAX_CLASSES:,}. If that is the wrong column, use --set data.columns.label=NAME."
        )
    return classes
