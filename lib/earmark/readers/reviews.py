"""Reviewed detections as further training data. They are never scored, and move no fold."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from earmark.data import labels
from earmark.data.dataset import COLUMNS, PLAIN_CLIP, Dataset
from earmark.data.folds import linked
from earmark.data.groups import recordings
from earmark.data.options import DataOptions
from earmark.data.scan_audio import scan_audio
from earmark.readers.cuts import with_cuts
from earmark.readers.event_folds import event_table
from earmark.readers.pattern import NamePattern
from earmark.readers.soundscapes import cut_name
from earmark.readers.spans import Span, places
from earmark.readers.verdicts import read_verdicts

Clip = dict[str, Any]
TRAINING_ONLY = PLAIN_CLIP | {"split": "train", "verified": 1, "scored": 0, "excluded": 0}
TRAINING_ONLY |= {"usage": "", "correction": "", "fold": 0, "source": 0}


def with_reviews(dataset: Dataset, options: DataOptions, rates: Sequence[int]) -> Dataset:
    """With a row for each reviewed recording; or in clip data, for each reviewed span."""
    if not options.reviews:
        return dataset
    spans = read_verdicts(options, dataset.root, dataset.classes)
    paths = sorted({span.name for span in spans})
    facts = dict(zip(paths, scan_audio(dataset.root, paths, rates, bounded=False), strict=True))
    spans, notes = _usable(spans, facts, dataset)
    groups = _groups(spans, dataset, options)
    files = {p: TRAINING_ONLY | facts[p] | {"path": p, "group": g} for p, g in groups.items()}
    confirmed = sum(span.present for span in spans)
    notes.append(
        f"Reviews, for training only: {confirmed:,} confirmed and {len(spans) - confirmed:,} "
        f"rejected, in {len(files):,} recordings."
    )
    if dataset.grouped_by and not all(groups.values()):
        notes.append(
            f"Some reviewed recordings have no {dataset.grouped_by}. If they share one with "
            "training data, give the reviews a column named group, or the scores may be too high."
        )
    dataset = replace(dataset, notes=[*dataset.notes, *notes])
    if not spans:
        return dataset
    if dataset.events is None:
        return _joined(dataset, _as_cuts(spans, files, dataset))
    dataset = replace(dataset, clips=dataset.clips[~dataset.clips["path"].isin(files)])
    added = _as_recordings(spans, files, dataset)
    events = pd.concat([dataset.events, event_table(spans, added)], ignore_index=True)
    return replace(_joined(dataset, added), events=events)


def _usable(
    spans: list[Span], facts: dict[str, Clip], dataset: Dataset
) -> tuple[list[Span], list[str]]:
    clips = dataset.clips
    annotated = set(clips["audio_id"][clips["annotated"] != ""])
    tested = set(dataset.test["audio_id"][dataset.test["label"] != ""])
    corrected = {(span.name, span.start, span.end) for span in spans if span.present}

    def objection(span: Span) -> str:
        audio = facts[span.name]["audio_id"]
        if not audio:
            return "their audio can't be read"
        if audio in annotated:
            return "their recordings have annotations, which are what to correct"
        if audio in tested:
            return "their recordings are labelled test clips"
        if not dataset.multilabel and (span.name, span.start, span.end) not in corrected:
            return "each clip needs a class, which a rejection doesn't name"
        return ""

    by_objection = defaultdict(list)
    for span in spans:
        by_objection[objection(span)].append(span)
    usable = by_objection.pop("", [])
    return usable, [
        f"Reviews are unused where {why} {places(s)}" for why, s in by_objection.items()
    ]


def _groups(spans: list[Span], dataset: Dataset, options: DataOptions) -> dict[str, str]:
    """Each recording's group: from the reviews, the clip table or data.pattern."""
    known = dict(zip(dataset.clips["path"], dataset.clips["group"], strict=True))
    pattern = NamePattern(options.pattern) if options.pattern else None
    groups: dict[str, str] = {}
    for span in spans:
        if not groups.get(span.name):
            named = pattern.readings(span.name)[:1] if pattern else []
            given = span.facts.get("group") or span.extras.get(dataset.grouped_by)
            given = given or known.get(span.name)
            groups[span.name] = given or "".join(parts.get("group", "") for parts in named)
    return groups


def _as_recordings(spans: list[Span], files: dict[str, Clip], dataset: Dataset) -> pd.DataFrame:
    present = defaultdict(set)
    for span in (span for span in spans if span.present):
        present[span.name].add(span.label)
    taken, rows = set(dataset.clips["fname"]), []
    for path, file in sorted(files.items()):
        names = (posixpath.basename(path), path, f"reviewed/{path}")
        taken.add(name := next(name for name in names if name not in taken))
        label = labels.join(sorted(present[path]))
        rows.append(file | {"fname": name, "label": label, "annotated": "reviewed"})
    return pd.DataFrame(rows)


def _as_cuts(spans: list[Span], files: dict[str, Clip], dataset: Dataset) -> pd.DataFrame:
    by_place = defaultdict(list)
    for span in spans:
        by_place[span.name, span.start, span.end].append(span)
    taken, rows = set(dataset.clips["fname"]), []
    for (path, start, end), same in sorted(by_place.items()):
        present = sorted(span.label for span in same if span.present)
        cut = files[path] | {"start": start, "end": end, "where": same[0].where}
        for label in [labels.join(present)] if dataset.multilabel else present:
            rows.append(cut | {"fname": cut_name(path, start, end, taken), "label": label})
    return with_cuts(pd.DataFrame(rows))


def _joined(dataset: Dataset, added: pd.DataFrame) -> Dataset:
    """Each added clip takes the source and fold of the training clips that share its audio or
    group. One that would tie two sources together is excluded. The rest go round the folds."""
    train = dataset.train.reset_index(drop=True)
    both = pd.concat([train, added[list(COLUMNS)].astype(COLUMNS)], ignore_index=True)
    is_new = both.index >= len(train)
    old_sources = (both["source"] + 1).where(~is_new, 0)
    links = linked(old_sources, both["group"], recordings(both), both["path"])
    source = int(train["source"].max())
    for _, part in both[pd.Series(links).isin(links[is_new])].groupby(pd.Series(links)):
        old, new = part[part.index < len(train)], part.index[part.index >= len(train)]
        if old.empty:
            source += 1
            place = [source, dataset.folds[source % len(dataset.folds)], 0]
        else:
            place = [old["source"].iloc[0], old["fold"].iloc[0], int(old["source"].nunique() > 1)]
        both.loc[new, ["source", "fold", "excluded"]] = place
    return replace(
        dataset, clips=pd.concat([both, dataset.test], ignore_index=True).astype(COLUMNS)
    )
