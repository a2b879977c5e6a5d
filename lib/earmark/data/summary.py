"""What is worth knowing about a data set before training on it. These are methods of `Dataset`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from earmark.errors import format_list
from earmark.inference.decode import UnreadableAudioError, blocks
from earmark.inference.waves import downmixed
from earmark.inference.windows import loud

if TYPE_CHECKING:
    from earmark.data.dataset import Dataset

LOWEST, HIGHEST = 20, 192_000  # hertz
BANDS_PER_OCTAVE = 6
ANNOTATED = {"events": "with event times", "clip": "with clip labels only", "reviewed": "reviewed"}


def summary(dataset: Dataset) -> dict[str, str]:
    """How the data was read, how much of it there is, and how it is split into folds."""
    train, test, facts = dataset.train, dataset.test, {"read from": dataset.description}
    size = f"{len(train):,} ({train['seconds'].sum() / 60:,.1f} minutes)"
    if (events := dataset.events) is None:
        counts = dataset.targets(train["label"]).sum(axis=0)
        sizes = " to ".join(f"{count:,.0f}" for count in sorted({counts.min(), counts.max()}))
        kind = "several labels per clip" if dataset.multilabel else "one label per clip"
        facts["training clips"] = f"{size}, {train['verified'].sum():,} verified"
        labelled = (test["label"] != "").sum()
        facts["test clips"] = f"{len(test):,}, {labelled:,} with labels" if len(test) else "none"
        names = format_list(dataset.classes, 12)
        facts["classes"] = f"{len(counts)}, with {sizes} clips each, {kind}: {names}"
    else:
        kinds = train["annotated"].map(ANNOTATED).value_counts()
        facts["recordings"] = f"{size}: {', '.join(f'{n:,} {kind}' for kind, n in kinds.items())}"
        timed = events["fname"].isin(train.index[train["annotated"] == "events"])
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
    how = "as given with the data" if dataset.folds_given else "stratified by label"
    count = train["source"].nunique()
    groups = f"in {count:,} groups" if count < len(train) else "with no groups"
    if dataset.grouped_by:
        groups = f"grouped by {dataset.grouped_by} ({count:,} groups)"
    return facts | {"folds": f"{len(dataset.folds)}, {how}, {groups}"}


def examples(dataset: Dataset, per_class: int = 1) -> pd.DataFrame:
    """Rows of the clip table that are typical of each class, indexed by the class.

    They are of about median length, and if possible undamaged, verified and with one label.
    """
    train = dataset.train
    targets = dataset.targets(train["label"])
    merit = 4 * (train["problem"] == "") + 2 * train["verified"] + (targets.sum(axis=1) == 1)
    chosen = {}
    for name, column in zip(dataset.classes, targets.T > 0, strict=True):
        best = train[column & (merit == merit[column].max())]
        oddness = (best["seconds"] - best["seconds"].median()).abs().to_numpy()
        chosen[name] = best.iloc[np.argsort(oddness, kind="stable")[:per_class]]
    return pd.concat(chosen).droplevel(1)


def class_spectra(dataset: Dataset, most: int = 60) -> pd.DataFrame:
    """The share of each class's energy in each frequency band, for the first `most` classes.

    There is a row for each class, which sums to 1, and a column for each band, named by its
    centre in hertz. Only files that are still in the data folder are measured.
    """
    clips = dataset.examples(int(np.clip(most // len(dataset.classes), 1, 3)))[:most]
    top = min(dataset.train["rate"].max() / 2, HIGHEST)
    edges = np.geomspace(LOWEST, top, round(BANDS_PER_OCTAVE * np.log2(top / LOWEST)) + 1)
    shares = [_shares(dataset.root / path, edges) for path in clips["path"]]
    table = pd.DataFrame(shares, clips.index, np.sqrt(edges[:-1] * edges[1:]))
    return table.dropna().groupby(level=0, sort=False).mean()


def _shares(path: Path, edges: np.ndarray) -> np.ndarray:
    """Each band's part of the energy in the louder frames of a file's first block, or NaN."""
    block = None
    with suppress(UnreadableAudioError, OSError):
        block = next(downmixed(blocks(path), "robust"), None)
    if block is None:
        return np.full(len(edges) - 1, np.nan)
    length = 2 ** round(np.log2(block.rate / 8))
    samples = np.pad(block.samples - block.samples.mean(), (length // 2, length))
    frames = np.lib.stride_tricks.sliding_window_view(samples, length)[:: length // 2]
    frames = frames * np.hanning(length).astype(np.float32)
    power = np.square(np.abs(np.fft.rfft(frames[loud(np.square(frames).sum(axis=1))]))).sum(axis=0)
    tops = (np.arange(len(power)) + 0.5) * block.rate / length
    energy = np.diff(np.interp(edges, tops, np.cumsum(power, dtype=float)))
    return energy / (energy.sum() or np.nan)


def formats(dataset: Dataset) -> pd.DataFrame:
    """The number of clips in each codec, sample rate and channel count, and of their labels."""
    decoded = dataset.clips[dataset.clips["audio_id"] != ""]
    decoded = decoded.assign(label=decoded["label"].where(decoded["split"] == "train"))
    groups = decoded.groupby(["codec", "rate", "channels"])
    counts = groups["split"].value_counts().unstack(fill_value=0).add_suffix(" clips")
    return counts.assign(labels=groups["label"].nunique()).reset_index()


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
    lines, train = list(dataset.notes), dataset.train
    counts = pd.Series(dataset.targets(train["label"]).sum(axis=0), dataset.classes)
    if absent := list(counts.index[counts == 0]):
        lines.append(
            f"Classes with no audio are not scored ({len(absent):,}): {format_list(absent)}"
        )
    if unscorable := [name for name in dataset.unscorable if name not in absent]:
        lines.append(
            "Classes that lie in one fold or group are trained on but can't be scored. Each needs "
            f"clips from elsewhere: {format_list(unscorable)}"
        )
    rare = counts.index[counts < len(dataset.folds)].difference(dataset.unscorable)
    if len(rare) and (train["annotated"] == "").all():  # a recording may hold many events
        lines.append(f"Classes with fewer clips than folds need more: {format_list(rare)}")
    if straddling := int((train.groupby("source")["fold"].nunique() > 1).sum()):
        lines.append(
            f"Groups that straddle the given folds: {straddling:,}. The folds are kept, and no "
            "model trains on a group that it is scored on."
        )
    new = sorted(set(dataset.test["label"]) - {"", *dataset.classes})
    if new and not dataset.multilabel:
        lines.append(f"Test labels that no training clip has count as misses: {format_list(new)}")
    if not train["verified"].any():
        lines.append("No clip is verified, so scores are against labels that may be wrong.")
    return lines
