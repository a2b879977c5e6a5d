"""What `earmark predict` and an exported `predict.py` both do and print."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from earmark.errors import EarmarkError, printable, spell_what_the_locale_lacks
from earmark.runtime import results, tagging
from earmark.runtime.cards import Card
from earmark.runtime.decode import UnreadableAudioError
from earmark.runtime.ensemble import Ensemble
from earmark.runtime.familiarity import MOST_KEPT
from earmark.runtime.timeline import Timeline, timeline


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def save(path: Path, content: bytes) -> None:
    if kept := results.save(path, content):
        warn(f"The earlier {path.name} is kept as {kept}.")


def whole_clips(ensemble: Ensemble, audio: list[Path], csv: Path | None, closed_set: bool) -> None:
    results.require_replaceable(csv, "scores", "timeline")
    rows = tagging.tag(ensemble, audio, closed_set=closed_set, warn=warn)
    scored = {name: row for name, row in rows.items() if not np.isnan(row[0])}
    if not scored:
        raise EarmarkError("No clip could be scored.")
    width = max(map(len, scored))
    for name, row in scored.items():
        best = np.argsort(-row, kind="stable")[:3]
        guesses = ", ".join(f"{ensemble.classes[at]} {row[at]:.3f}" for at in best)
        if not ensemble.card.multilabel and row.sum() <= MOST_KEPT + 1e-6:
            guesses = "(no label: silent, or unlike the training clips)"
        print(printable(f"{name:<{width}}  {guesses}"))
    if csv:
        save(csv, results.scores_csv(ensemble.classes, rows))


def over_time(
    ensemble: Ensemble, audio: list[Path], csv: Path | None, audacity: Path | None, **settings: Any
) -> dict[str, Timeline]:
    results.require_replaceable(csv, "scores", "timeline")
    results.require_replaceable(audacity, "track")
    recordings, timelines = tagging.named(audio, warn), {}
    if len(recordings) > 1 and audacity:
        raise EarmarkError("--audacity takes one recording at a time.")
    for name, recording in recordings.items():
        try:
            timelines[name] = timeline(ensemble, name, recording, warn=warn, **settings)
        except UnreadableAudioError as error:
            warn(str(error))
            continue
        lines = [f"{a:9.1f} to {b:9.1f} s  {label}" for a, b, label in timelines[name].events()]
        print(printable("\n".join([name, *(lines or ["  no window is loud and sure enough"])])))
    if not timelines:
        raise EarmarkError("No recording could be scored.")
    if csv:
        save(csv, results.timelines_csv(ensemble.classes, timelines))
    if audacity:
        save(audacity, results.audacity_track(*timelines.values()))
    return timelines


def main(folder: Path) -> None:
    """The command line of the exported model in `folder`."""
    parser = argparse.ArgumentParser(description="Tag audio with the model in this folder.")
    add = parser.add_argument
    add("audio", nargs="+", type=Path, help="files or folders")
    add("--csv", type=Path, help="write every class's probability here")
    add("--timeline", action="store_true", help="score window by window")
    add("--window", type=float, default=2.0, help="seconds in a timeline's window")
    add("--hop", type=float, help="seconds between windows; default: one window")
    add("--threshold", type=float, default=0.5, help="least probability for a window's label")
    add("--audacity", type=Path, help="write the timeline as an Audacity label track")
    add("--closed-set", action="store_true", help="label silent and unfamiliar sounds too")
    add("--trust-code", action="store_true", help="load models that are pickled Python")
    add("--threads", type=int, default=min(os.cpu_count() or 1, 8), help="cores to use")
    spell_what_the_locale_lacks()
    given = parser.parse_args()
    try:
        ensemble = Ensemble(Card.read(folder), threads=given.threads, trust_code=given.trust_code)
        if given.timeline or given.audacity:
            settings = {k: vars(given)[k] for k in ("window", "hop", "threshold", "closed_set")}
            over_time(ensemble, given.audio, given.csv, given.audacity, **settings)
        else:
            whole_clips(ensemble, given.audio, given.csv, given.closed_set)
    except (EarmarkError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
