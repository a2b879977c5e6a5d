"""What a user has checked by ear: corrected labels, and reviewed detections.

Both change only what is trained on. They are never scored, and move no clip to another fold.
"""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from earmark.data import labels
from earmark.data.dataset import COLUMNS, PLAIN_CLIP, PRESENT, Dataset
from earmark.data.groups import number_groups, relatives, with_group_names
from earmark.data.options import DataOptions
from earmark.data.scan_audio import scan_audio
from earmark.errors import EarmarkError, format_list, suggest
from earmark.inference.names import NameIndex, RecordingError
from earmark.inference.text import unescape_formula
from earmark.readers.cuts import event_table, span_table, with_cuts
from earmark.readers.problems import Problems, listed
from earmark.readers.soundscapes import cut_name
from earmark.readers.tables import header_with, read_table
from earmark.readers.verdicts import read_verdicts

PLACE = ["path", "start", "end"]
TRAINING_ONLY = {"split": "train", "verified": 1, "scored": 0, "usage": "", "correction": ""}


def with_corrections(dataset: Dataset, options: DataOptions) -> Dataset:
    """The data set with its `correction` and `excluded` columns filled from the named files."""
    problems, spell = Problems(), labels.speller(dataset.classes)
    excluded = [row["fname"] for _, row in _rows(options.exclusions, dataset, problems)]
    corrections: dict[str, str] = {}

    def cell(text: str, where: str) -> str:
        names = sorted({*map(spell, labels.parts(text, multilabel=dataset.multilabel))})
        for name in (name for name in names if name not in dataset.classes):
            hint = suggest(name, dataset.classes)
            problems.add("with an unknown class", f"{where}: {name!r} is not a class. {hint}")
        return labels.join(names) if dataset.multilabel else "".join(names)

    for where, row in _rows(options.corrections, dataset, problems):
        name, original = row["fname"], dataset.train.at[row["fname"], "label"]
        if not row.keys() & {"suggested", "label"}:
            raise EarmarkError(f"{options.corrections} needs a column named suggested.")
        new = cell(row.get("suggested", row.get("label", "")), where)
        shown = cell(row.get("label", ""), where) if "suggested" in row and new != original else ""
        if shown not in ("", original, new):
            line = f"{where}: label is not {original!r}. Put the right label in suggested."
            problems.add("with an edited label", line)
        if new and corrections.setdefault(name, new) != new:
            line = f"{where}: {name!r} is also corrected to {corrections[name]!r}"
            problems.add("corrected twice", line)
    problems.raise_if_any("the label review")
    names = dataset.clips["fname"].where(dataset.clips["split"] == "train", "")
    corrected, dropped = [corrections.get(name, "") for name in names], names.isin(excluded)
    clips = dataset.clips.assign(correction=corrected, excluded=dropped.astype(int))
    return replace(dataset, clips=clips)


def _rows(path: str | None, dataset: Dataset, problems: Problems) -> Iterator[tuple[str, dict]]:
    """Where each row stands, and its cells, with `fname` as the clip table has it."""
    if not path:
        return
    if not Path(path).is_file():
        raise EarmarkError(f"The recipe names {path} as a label review, and there is no such file.")
    if (table := read_table(Path(path), header_with("fname"))) is None:
        raise EarmarkError(f"{path} needs a column named fname, as suspects.csv has.")
    columns = {name: table.column(name) for name in ("fname", "label", "suggested")}
    index = NameIndex([*dataset.train.index, *dataset.left_out])
    for line, cells in table.rows:
        row = {name: unescape_formula(cells[at]) for name, at in columns.items() if at is not None}
        try:
            row["fname"] = index.find(row["fname"])
        except RecordingError as error:
            remedy = "Each fname must name one training clip, as in suspects.csv."
            problems.add("that are not training clips", f"{table.where(line)}: {error}", remedy)
        if row["fname"] in dataset.train.index:
            yield table.where(line), row


def with_reviews(dataset: Dataset, options: DataOptions, rates: Sequence[int]) -> Dataset:
    """With a row for each reviewed recording, or in clip data, for each reviewed span."""
    if not options.reviews or dataset.has_only_reviews:  # which were read as the data itself
        return dataset
    spans = span_table(read_verdicts(options, dataset.root, dataset.classes))
    paths = sorted(set(spans["path"]))
    facts = scan_audio(dataset.root, paths, rates, level=dataset.level, bounded=False)
    files = pd.DataFrame(facts, paths, [*COLUMNS]).assign(path=paths, **PLAIN_CLIP | TRAINING_ONLY)
    audio, clips = spans["path"].map(files["audio_id"]), dataset.clips
    annotated = clips["audio_id"][clips["annotated"] != ""]
    tested = dataset.test["audio_id"][dataset.test["label"] != ""]
    has_class = (spans.groupby(PLACE)["present"].transform("max") == PRESENT) | dataset.multilabel
    objections = {
        "their audio can't be read": audio == "",
        "their recordings have annotations, which are what to correct": audio.isin(annotated),
        "their recordings are labelled test clips": audio.isin(tested),
        "each clip needs a class, which a rejection doesn't name": ~has_class,
    }
    for why, applies in objections.items():
        unused, spans = spans["where"][applies], spans.loc[~applies]
        dataset = dataset.noting(*listed({f"Reviews are unused where {why}": unused.tolist()}))
    confirmed = (spans["present"] == PRESENT).sum()
    dataset = dataset.noting(
        f"Reviews, for training only: {confirmed:,} confirmed and {len(spans) - confirmed:,} "
        f"rejected, in {spans['path'].nunique():,} recordings."
    )
    if spans.empty:
        return dataset
    named = zip(spans["facts"], spans["extras"], strict=True)
    given = [own.get("group") or extras.get(dataset.grouped_by, "") for own, extras in named]
    groups = spans.assign(group=given).groupby("path")["group"].max()
    dataset, files = _placed(dataset, files.loc[groups.index].assign(group=groups))
    if dataset.events is None:
        added = _as_cuts(spans, files, dataset)
    else:
        added = _as_recordings(spans, files, clips := clips[~clips["path"].isin(files.index)])
        events = pd.concat([dataset.events, event_table(spans, added)], ignore_index=True)
        dataset = replace(dataset, clips=clips, events=events)
    clips = pd.concat([dataset.train, added[list(COLUMNS)], dataset.test], ignore_index=True)
    return replace(dataset, clips=clips.astype(COLUMNS))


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


def _confirmed(spans: pd.DataFrame) -> list[str]:
    return sorted(set(spans["label"][spans["present"] == PRESENT]))


def _as_recordings(spans: pd.DataFrame, files: pd.DataFrame, clips: pd.DataFrame) -> pd.DataFrame:
    """Each is named by its file, or by its path if another clip has that name."""
    names = files["path"].map(posixpath.basename)
    is_taken = names.isin(clips["fname"]) | names.duplicated()
    cells = [labels.join(_confirmed(own)) for _, own in spans.groupby("path")]
    names = names.mask(is_taken, "reviewed/" + files["path"])
    return files.assign(fname=names, label=cells, annotated="reviewed")


def _as_cuts(spans: pd.DataFrame, files: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    taken, rows = set(dataset.clips["fname"]), []
    for _, same in spans.groupby(PLACE):
        path, start, end, where = same[[*PLACE, "where"]].iloc[0]
        cut = dict(files.loc[path], start=start, end=end, where=where)
        for label in [labels.join(_confirmed(same))] if dataset.multilabel else _confirmed(same):
            rows.append(cut | {"fname": cut_name(path, start, end, taken), "label": label})
    return with_cuts(pd.DataFrame(rows))
