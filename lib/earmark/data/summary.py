"""What is worth knowing about a data set before training on it."""

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import format_list


def summary(dataset: Dataset) -> dict[str, str]:
    own = (
        _clip_summary(dataset)
        if dataset.events is None
        else _event_summary(dataset, dataset.events)
    )
    spare = {"unlabelled audio": f"{len(dataset.unlabelled):,} files"} if dataset.unlabelled else {}
    return {"read from": dataset.description, **own, **spare, "folds": _folds(dataset)}


def _event_summary(dataset: Dataset, events: pd.DataFrame) -> dict[str, str]:
    train, test = dataset.train, dataset.test
    kinds = {"events": "with event times", "clip": "with clip labels only", "reviewed": "reviewed"}
    counts = train["annotated"].value_counts()
    known = ", ".join(f"{counts[kind]:,} {text}" for kind, text in kinds.items() if kind in counts)
    events = events[events["fname"].isin(train.index[train["annotated"] == "events"])]
    lengths, sizes = events["end"] - events["start"], events["label"].value_counts()
    classes = (f"{name} ({sizes.get(name, 0):,})" for name in dataset.classes)
    annotated = (test["annotated"] != "").sum()
    return {
        "recordings": f"{len(train):,} ({train['seconds'].sum() / 60:,.1f} minutes): {known}",
        "events": f"{len(events):,}, from {lengths.min():.3g} to {lengths.max():.3g} s long "
        f"(median {lengths.median():.3g} s)",
        "test recordings": f"{len(test):,}, {annotated:,} annotated" if len(test) else "none",
        "classes": f"{len(dataset.classes)}: {format_list(classes, 12)}",
    }


def _clip_summary(dataset: Dataset) -> dict[str, str]:
    train, test = dataset.train, dataset.test
    counts = dataset.targets(train["label"]).sum(axis=0)
    kind = "several labels per clip" if dataset.multilabel else "one label per clip"
    sizes = " to ".join(f"{count:,.0f}" for count in sorted({counts.min(), counts.max()}))
    corrected, excluded = (train["correction"] != "").sum(), train["excluded"].sum()
    review = f"{corrected:,} corrected and {excluded:,} excluded, in training only"
    labelled = (test["label"] != "").sum()
    return {
        "training clips": f"{len(train):,} ({train['seconds'].sum() / 60:,.1f} minutes), "
        f"{train['verified'].sum():,} verified",
        "test clips": f"{len(test):,}, {labelled:,} with labels" if len(test) else "none",
        "classes": f"{len(counts)}, with {sizes} clips each, {kind}: {format_list(dataset.classes, 12)}",
        **({"label review": review} if corrected or excluded else {}),
    }


def _folds(dataset: Dataset) -> str:
    how = "as given with the data" if dataset.folds_given else "stratified by label"
    count = dataset.train["source"].nunique()
    groups = f"in {count:,} groups" if count < len(dataset.train) else "with no groups"
    if dataset.events is not None and count == len(dataset.train):
        groups = "each recording in one"
    if dataset.grouped_by:
        groups = f"grouped by {dataset.grouped_by} ({count:,} groups)"
    return f"{len(dataset.folds)}, {how}, {groups}"


def formats(dataset: Dataset) -> pd.DataFrame:
    """Each format's clips, and how many different labels its training clips have."""
    decoded = dataset.clips[dataset.clips["audio_id"] != ""]
    decoded = decoded.assign(label=decoded["label"].where(decoded["split"] == "train"))
    groups = decoded.groupby(["codec", "rate", "channels"])
    counts = groups["split"].value_counts().unstack(fill_value=0).add_suffix(" clips")
    return counts.assign(labels=groups["label"].nunique()).reset_index()


def problem_files(dataset: Dataset) -> pd.DataFrame:
    rows = [(name, "train", why, "left out") for name, why in dataset.left_out.items()]
    flagged = dataset.clips[dataset.clips["problem"] != ""].drop_duplicates(["path", "problem"])
    for clip in flagged.itertuples():
        outcome = "kept" if clip.audio_id else "scored from class priors"
        rows.append((clip.fname, clip.split, clip.problem, outcome))
    return pd.DataFrame(rows, columns=["fname", "split", "problem", "what happens"])


def duplicates(dataset: Dataset) -> pd.DataFrame:
    """Each set of training files with identical audio, and why it matters."""
    clips = dataset.clips[
        (dataset.clips["audio_id"] != "") & (dataset.clips["problem"] != "silent")
    ].drop_duplicates("path")  # cuts of one file are no copies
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
    """One line for each thing that a user should look at."""
    lines = []
    for (split, outcome), files in problem_files(dataset).groupby(["split", "what happens"]):
        named = [
            f"{name} ({why})" for name, why in zip(files["fname"], files["problem"], strict=True)
        ]
        lines.append(f"Problem files in {split}, {outcome}: {format_list(named, 50)}")
    for concern, sets in duplicates(dataset).groupby("concern"):
        lines.append(f"Duplicates, {concern}: {format_list(sets['identical audio'], 5, '; ')}")
    return lines + cautions(dataset)


def cautions(dataset: Dataset) -> list[str]:
    """The remarks that are not about particular files."""
    lines, train = list(dataset.notes), dataset.train
    counts = dataset.targets(train["label"]).sum(axis=0)
    absent = [name for name, count in zip(dataset.classes, counts, strict=True) if not count]
    if absent:
        lines.append(
            f"Classes with no audio, which are not scored ({len(absent):,}): {format_list(absent)}"
        )
    if unscorable := [name for name in dataset.unscorable if name not in absent]:
        lines.append(
            f"Classes that can't be scored, as each lies in one fold or group: {format_list(unscorable)}. "
            "They are trained on and left out of the scores. Each needs clips from elsewhere."
        )
    few = [c for c, n in zip(dataset.classes, counts, strict=True) if n < len(dataset.folds)]
    if dataset.events is None and (rare := [c for c in few if c not in dataset.unscorable]):
        lines.append(
            f"Classes with fewer clips than folds are barely learnt, and need more: {format_list(rare)}"
        )
    if straddling := int((train.groupby("source")["fold"].nunique() > 1).sum()):
        lines.append(
            f"Groups that straddle the given folds: {straddling:,}. The folds are kept, and no "
            "model trains on a group that it is scored on."
        )
    if not dataset.multilabel and (new := set(dataset.test["label"]) - {"", *dataset.classes}):
        lines.append(
            f"Test labels that no training clip has count as misses: {format_list(sorted(new))}"
        )
    if not train["verified"].any():
        lines.append("No clip is verified, so scores are against labels that may be wrong.")
    return lines
