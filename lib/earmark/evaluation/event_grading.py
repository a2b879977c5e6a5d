"""Scoring one file or folder of events against another."""

import posixpath
from collections import defaultdict
from pathlib import Path

import pandas as pd

from earmark.data import labels
from earmark.errors import EarmarkError, format_list
from earmark.evaluation.event_metrics import event_scores
from earmark.inference.decode import stated_seconds
from earmark.inference.listing import is_audio
from earmark.inference.names import stem
from earmark.readers.event_tables import read_events


def grade_events(
    found_path: Path, truth_path: Path
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The tables of `event_scores` over the recordings that the truth names, and remarks."""
    found, truth = read_events(found_path), read_events(truth_path)
    names = sorted({*truth["fname"], *truth.attrs["no_events"]})
    notes = [*truth.attrs["notes"], *found.attrs["notes"]]
    theirs = _true_names(set(found["fname"]), names)
    if others := sorted(set(found["fname"]) - set(theirs)):
        if not theirs:
            raise EarmarkError(
                f"{found_path} and {truth_path} have no recording in common: one has "
                f"{format_list(others, 3)}, and the other {format_list(names, 3) or 'none'}."
            )
        notes.append(
            f"Recordings that {truth_path.name} doesn't name are not scored ({len(others):,}): "
            + format_list(others, 5)
        )
    spell = labels.speller(truth["label"])
    found = found.assign(fname=found["fname"].map(theirs), label=found["label"].map(spell))

    home = truth_path if truth_path.is_dir() else truth_path.parent
    audio = {name: home / name for name in names if is_audio(name) and (home / name).is_file()}
    seconds = pd.concat([truth, found]).groupby("fname")["end"].max().reindex(names).fillna(0.0)
    seconds.update(pd.Series({name: stated_seconds(p) for name, p in audio.items()}, dtype=float))
    if len(audio) < len(names):
        notes.append(
            "A recording whose audio is not beside the truth is taken to end with its last event, "
            "so false alarms an hour may be too high."
        )
    notes.append(
        f"{found['fname'].notna().sum():,} detections against {len(truth):,} events "
        f"in {len(names):,} recordings, with 95% intervals by recording:"
    )
    return *event_scores(found, truth, seconds), notes


def _true_names(found: set[str], names: list[str]) -> dict[str, str]:
    """Either table may leave out the extension, and any of the outer folders."""

    def plain(name: str) -> str:
        return "/" + stem(name.replace("\\", "/")).lstrip("/")

    by_base = defaultdict(list)
    for name in names:
        by_base[posixpath.basename(plain(name))].append(name)
    result = {}
    for name in found:
        ours, namesakes = plain(name), by_base[posixpath.basename(plain(name))]
        fits = [n for n in namesakes if n == name] or [
            n for n in namesakes if plain(n).endswith(ours) or ours.endswith(plain(n))
        ]
        if len(fits) > 1:
            raise EarmarkError(f"The recording {name!r} could be {format_list(fits, 4, ' or ')}.")
        if fits:
            result[name] = fits[0]
    return result
