"""Reviewed detections as further training data. They are never scored, and move no fold."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from earmark.data import labels
from earmark.data.dataset import COLUMNS, PLAIN_CLIP, Dataset
from earmark.data.groups import number_groups, relatives, with_group_names
from earmark.data.options import DataOptions
from earmark.data.scan_audio import scan_audio
from earmark.errors import format_list
from earmark.readers.cuts import event_table, with_cuts
from earmark.readers.soundscapes import cut_name
from earmark.readers.spans import Span, places
from earmark.readers.verdicts import read_verdicts

TRAINING_ONLY = {"split": "train", "verified": 1, "scored": 0, "usage": "", "correction": ""}


def with_reviews(dataset: Dataset, options: DataOptions, rates: Sequence[int]) -> Dataset:
    """With a row for each reviewed recording, or in clip data, for each reviewed span."""
    if not options.reviews:
        return dataset
    spans = read_verdicts(options, dataset.root, dataset.classes)
    paths = sorted({span.name for span in spans})
    facts = scan_audio(dataset.root, paths, rates, level=dataset.level, bounded=False)
    files = pd.DataFrame(facts, paths).assign(path=paths, group="", **PLAIN_CLIP | TRAINING_ONLY)
    spans, notes = _usable(spans, files, dataset)
    files = files[files["path"].isin([span.name for span in spans])]
    confirmed = sum(span.present for span in spans)
    dataset = dataset.noting(
        *notes,
        f"Reviews, for training only: {confirmed:,} confirmed and {len(spans) - confirmed:,} "
        f"rejected, in {len(files):,} recordings.",
    )
    if not spans:
        return dataset
    for span in spans:
        if given := span.facts.get("group") or span.extras.get(dataset.grouped_by):
            files.at[span.name, "group"] = given
    dataset, files = _placed(dataset, files)
    if dataset.events is None:
        added = _as_cuts(spans, files, dataset)
    else:
        dataset = replace(dataset, clips=dataset.clips[~dataset.clips["path"].isin(files.index)])
        added = _as_recordings(spans, files, dataset)
        events = pd.concat([dataset.events, event_table(spans, added)], ignore_index=True)
        dataset = replace(dataset, events=events)
    clips = pd.concat([dataset.train, added[list(COLUMNS)], dataset.test], ignore_index=True)
    return replace(dataset, clips=clips.astype(COLUMNS))


def _usable(
    spans: list[Span], files: pd.DataFrame, dataset: Dataset
) -> tuple[list[Span], list[str]]:
    """The spans that can be trained on, and a sentence on each kind that can't."""
    annotated = set(dataset.clips["audio_id"][dataset.clips["annotated"] != ""])
    tested = set(dataset.test["audio_id"][dataset.test["label"] != ""])
    corrected = {(span.name, span.start, span.end) for span in spans if span.present}
    usable, unused = [], defaultdict(list)
    for span in spans:
        if not (audio := files.at[span.name, "audio_id"]):
            unused["their audio can't be read"].append(span)
        elif audio in annotated:
            unused["their recordings have annotations, which are what to correct"].append(span)
        elif audio in tested:
            unused["their recordings are labelled test clips"].append(span)
        elif not dataset.multilabel and (span.name, span.start, span.end) not in corrected:
            unused["each clip needs a class, which a rejection doesn't name"].append(span)
        else:
            usable.append(span)
    return usable, [f"Reviews are unused where {why} {places(own)}" for why, own in unused.items()]


def _placed(dataset: Dataset, files: pd.DataFrame) -> tuple[Dataset, pd.DataFrame]:
    """The files with a group and a fold, and the data set with notes on them.

    A file is held out with the training clips that it belongs with. If those are of several groups
    in different folds, it is excluded. A file of a new group takes the next fold in turn.
    """
    train, related = dataset.train, relatives(dataset, files)
    files, folds_of = with_group_names(dataset, files), train.groupby("source")["fold"].unique()
    rows = []
    for groups, new in zip(related, train["source"].max() + 1 + number_groups(files), strict=True):
        group = min(groups, default=new)
        folds = {fold for own in groups for fold in folds_of[own]}
        fold = folds_of[group][0] if groups else dataset.folds[new % len(dataset.folds)]
        rows.append((group, fold, int(len(groups) > 1 and len(folds) > 1)))
    files[["source", "fold", "excluded"]] = rows
    if excluded := list(files.index[files["excluded"] == 1]):
        dataset = dataset.noting(
            f"Reviews are unused where their recordings belong with clips of several folds: "
            f"{format_list(excluded, 5)}. To keep a recording's pieces in one fold, name their "
            "group, as with --set 'data.pattern=<group>_<piece>'"
        )
    if dataset.grouped_by and (files["group"] == "").any():
        dataset = dataset.noting(
            "Some reviewed recordings have no known group. If one shares a group with training "
            "data, give the reviews a column named group, or the scores may be too high."
        )
    return dataset, files


def _as_recordings(spans: list[Span], files: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    taken, names, present = set(dataset.clips["fname"]), [], defaultdict(set)
    for span in (span for span in spans if span.present):
        present[span.name].add(span.label)
    for path in files.index:
        choices = (posixpath.basename(path), path, f"reviewed/{path}")
        names.append(next(name for name in choices if name not in taken))
        taken.add(names[-1])
    cells = [labels.join(sorted(present[path])) for path in files.index]
    return files.assign(fname=names, label=cells, annotated="reviewed")


def _as_cuts(spans: list[Span], files: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    by_place = defaultdict(list)
    for span in spans:
        by_place[span.name, span.start, span.end].append(span)
    taken, rows = set(dataset.clips["fname"]), []
    for (path, start, end), same in sorted(by_place.items()):
        present = sorted(span.label for span in same if span.present)
        cut = dict(files.loc[path], start=start, end=end, where=same[0].where)
        for label in [labels.join(present)] if dataset.multilabel else present:
            rows.append(cut | {"fname": cut_name(path, start, end, taken), "label": label})
    return with_cuts(pd.DataFrame(rows))
