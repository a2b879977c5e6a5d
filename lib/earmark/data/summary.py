"""What is worth knowing about a data set before training on it. These are methods of `Dataset`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from earmark.errors import format_list

if TYPE_CHECKING:
    from earmark.data.dataset import Dataset

ANNOTATED = {"events": "with event times", "clip": "with clip labels only", "reviewed": "reviewed"}


def summary(dataset: Dataset) -> dict[str, str]:
    """How the data was read, how much of it there is, and how it is split into folds."""
    train, test, facts = dataset.train, dataset.test, {"read from": dataset.description}
    size = f"{len(train):,} ({train['seconds'].sum() / 60:,.1f} minutes)"
    if (events := dataset.events) is None:
        counts = dataset.targets(train["label"]).sum(axis=0)
        sizes = " to ".join(f"{count:,.0f}" for count in sorted({counts.min(), counts.max()}))
        kind = "several labels per clip" if dataset.multilabel else "one label per clip"
        facts["training clips"] = size
        if not train["verified"].all():
            facts["training clips"] += f", {train['verified'].sum():,} verified"
        labelled = (test["label"] != "").sum()
        facts["test clips"] = f"{len(test):,}, {labelled:,} with labels" if len(test) else "none"
        names = format_list(dataset.classes, 12)
        if dataset.numeric:
            values = zip(dataset.classes, dataset.targets(train["label"]).T, strict=True)
            ranges = (
                f"{k} from {v.min():g} to {v.max():g} (mean {v.mean():.4g})" for k, v in values
            )
            facts["numbers"] = format_list(ranges, 12)
        else:
            facts["classes"] = f"{len(counts)}, with {sizes} clips each, {kind}: {names}"
        if dataset.target_reason:
            taken, other = ("numbers", "classes") if dataset.numeric else ("classes", "number")
            facts["targets"] = (
                f"{taken}, since {dataset.target_reason} (or use --set data.target={other})"
            )
    else:
        kinds = train["annotated"].map(ANNOTATED).value_counts()
        facts["recordings"] = f"{size}: {', '.join(f'{n:,} {kind}' for kind, n in kinds.items())}"
        timed = events["fname"].isin(train.index[train["scored"] == 1])
        events = events[timed & (events["present"] == 1)]
        low, median, high = (events["end"] - events["start"]).quantile([0, 0.5, 1])
        facts["events"] = (
            f"{len(events):,}, from {low:.3g} to {high:.3g} s long (median {median:.3g} s)"
        )
        labelled = (test["annotated"] != "").sum()
        facts["test recordings"] = f"{len(test):,}, {labelled:,} annotated" if len(test) else "none"
        counted = (f"{name} ({(events['label'] == name).sum():,})" for name in dataset.classes)
        facts["classes"] = f"{len(dataset.classes)}: {format_list(counted, 12)}"
    corrected, excluded = (train["correction"] != "").sum(), train["excluded"].sum()
    if corrected or excluded:
        facts["label review"] = (
            f"{corrected:,} corrected and {excluded:,} excluded, in training only"
        )
    if dataset.unlabelled:
        facts["unlabelled audio"] = f"{len(dataset.unlabelled):,} files"
    how = "stratified by quantile" if dataset.numeric else "stratified by label"
    how = "as given with the data" if dataset.folds_given else how
    count = train["source"].nunique()
    groups = f"in {count:,} groups" if count < len(train) else "with no groups"
    if dataset.grouped_by:
        groups = f"grouped by {dataset.grouped_by} ({count:,} groups)"
    return facts | {"folds": f"{len(dataset.folds)}, {how}, {groups}"}


def examples(dataset: Dataset, per_class: int = 1) -> pd.DataFrame:
    """Rows of the clip table that are typical of each class, indexed by the class.

    They are of about median length, and if possible undamaged, verified and with one label.
    """
    dataset = dataset.in_ranges()
    train = dataset.train
    targets = dataset.targets(train["label"])
    merit = 4 * (train["problem"] == "") + 2 * train["verified"] + (targets.sum(axis=1) == 1)
    chosen = {}
    for name, column in zip(dataset.classes, targets.T > 0, strict=True):
        best = train[column & (merit == merit[column].max())]
        oddness = (best["seconds"] - best["seconds"].median()).abs().to_numpy()
        chosen[name] = best.iloc[np.argsort(oddness, kind="stable")[:per_class]]
    return pd.concat(chosen).droplevel(1)


def problem_files(dataset: Dataset) -> pd.DataFrame:
    """The files that are damaged, silent, empty or unreadable, and what happens to each."""
    rows = [(name, "train", why, "left out") for name, why in dataset.left_out.items()]
    flagged = dataset.clips[dataset.clips["problem"] != ""].drop_duplicates(["path", "problem"])
    for clip in flagged.itertuples():
        outcome = "kept" if clip.audio_id else "scored from class priors"
        rows.append((clip.fname, clip.split, clip.problem, outcome))
    return pd.DataFrame(rows, columns=["fname", "split", "problem", "what happens"])


def duplicates(dataset: Dataset) -> pd.DataFrame:
    """Each set of training files with identical audio, and why it matters."""
    clips = dataset.clips.query("audio_id != '' and problem != 'silent'").drop_duplicates("path")
    rows = []
    for _, same in clips[clips.duplicated("audio_id", keep=False)].groupby("audio_id"):
        train = same[same["split"] == "train"]
        concerns = {
            "straddle folds": train["fold"].nunique() > 1,
            "carry different labels": train["label"].nunique() > 1,
            "also in the test set": len(train) < len(same),
        }
        if len(train):
            concern = ", ".join(text for text, holds in concerns.items() if holds)
            rows.append((format_list(same["fname"], 6), concern or "harmless"))
    return pd.DataFrame(sorted(rows), columns=["identical audio", "concern"])


def remarks(dataset: Dataset) -> list[str]:
    """A sentence on each thing that a user should look at: problem files, duplicates, cautions."""
    lines = []
    for (split, outcome), files in problem_files(dataset).groupby(["split", "what happens"]):
        named = files["fname"] + " (" + files["problem"] + ")"
        lines.append(f"Problem files in {split}, {outcome}: {format_list(named, 50)}")
    for concern, sets in duplicates(dataset).groupby("concern"):
        lines.append(f"Duplicates, {concern}: {format_list(sets['identical audio'], 5, '; ')}")
    return lines + cautions(dataset)


def cautions(dataset: Dataset) -> list[str]:
    """Sentences on the classes, groups and labels that bear on how far to trust the scores."""
    train, lines = dataset.train, [*dataset.notes]
    if not dataset.numeric:
        lines += _class_cautions(dataset)
    if straddling := int((train.groupby("source")["fold"].nunique() > 1).sum()):
        lines.append(
            f"Groups that straddle the given folds: {straddling:,}. The folds are kept, and no "
            "model trains on a group that it is scored on."
        )
    if not train["verified"].any():
        lines.append("No clip is verified, so scores are against labels that may be wrong.")
    return lines


def _class_cautions(dataset: Dataset) -> list[str]:
    train = dataset.train
    counts = pd.Series(dataset.targets(train["label"]).sum(axis=0), dataset.classes)
    absent = list(counts.index[counts == 0])
    cases = {
        f"Classes with no audio are not scored ({len(absent):,})": absent,
        "Classes that lie in one fold or group are trained on but can't be scored. Each needs "
        "clips from elsewhere": [name for name in dataset.unscorable if name not in absent],
    }
    if (train["annotated"] == "").all():  # a recording may hold many events
        rare = set(counts.index[counts < len(dataset.folds)]) - set(dataset.unscorable)
        cases["Classes with fewer clips than folds need more"] = sorted(rare)
    if not dataset.multilabel:
        new = set(dataset.test["label"]) - {"", *dataset.classes}
        cases["Test labels that no training clip has count as misses"] = sorted(new)
    return [f"{text}: {format_list(own)}" for text, own in cases.items() if own]
