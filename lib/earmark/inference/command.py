"""What `earmark predict` and an exported `predict.py` both do and print."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np

from earmark.errors import EarmarkError, escape_output, format_list, printable
from earmark.inference import arguments, output_files, review, search, submitting, tagging
from earmark.inference.cards import Card
from earmark.inference.decode import UnreadableAudioError
from earmark.inference.ensemble import Ensemble
from earmark.inference.ood import MOST_KEPT
from earmark.inference.progress import warn
from earmark.inference.timeline import Timeline, timeline

FORMAT_BY_ENDING = {"selections.txt": "raven", ".tsv": "dcase"}


def save(path: Path, content: bytes) -> None:
    if kept := output_files.save(path, content):
        warn(f"The earlier {path.name} is kept as {kept}.")


def whole_clips(ensemble: Ensemble, audio: list[Path], csv: Path | None, closed_set: bool) -> None:
    output_files.require_replaceable(csv, "scores", "timeline")
    rows = tagging.tag(ensemble, audio, closed_set=closed_set, warn=warn, progress=True)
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
        save(csv, output_files.scores_csv(ensemble.classes, rows))


def over_time(
    ensemble: Ensemble, audio: list[Path], csv: Path | None, audacity: Path | None, **settings: Any
) -> dict[str, Timeline]:
    output_files.require_replaceable(csv, "scores", "timeline")
    output_files.require_replaceable(audacity, "track")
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
        save(csv, output_files.timelines_csv(ensemble.classes, timelines))
    if audacity:
        save(audacity, output_files.audacity_track(*timelines.values()))
    return timelines


def _files(audio: list[Path], *, may_be_empty: bool = False) -> dict[str, Path]:
    found = tagging.named(audio, warn, may_be_empty=may_be_empty)
    return {name: path for name, path in found.items() if isinstance(path, Path)}


def submit(ensemble: Ensemble, audio: list[Path], like: Path, csv: Path) -> None:
    output_files.require_receipt(csv)
    sample = submitting.Sample.read(like)
    rows = list(submitting.submission(ensemble, sample, _files(audio, may_be_empty=True), warn))
    output_files.save_with_receipt(csv, output_files.csv_bytes(rows, sample.delimiter))
    print(printable(f"Wrote {len(rows) - 1:,} rows to {csv}."))


def _stop_at_once(*_: object) -> None:
    """A search survives a kill, so there is no need to wait for the recordings under way."""
    os.write(2, b"\nStopped. The same command continues from here.\n")
    os._exit(130)


def find(ensemble: Ensemble, given: argparse.Namespace, settings: dict[str, float]) -> None:
    if ensemble.card.detector and settings.keys() & {"window", "hop"}:
        raise EarmarkError("A detector finds its own times. Leave out --window and --hop.")
    if given.review:
        if given.review.suffix.lower() not in (".html", ".htm") or given.review == given.events:
            raise EarmarkError("--review takes a file of its own that ends in .html.")
        output_files.require_receipt(given.review)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _stop_at_once)
    named = (
        own for end, own in FORMAT_BY_ENDING.items() if given.events.name.lower().endswith(end)
    )
    recordings, form = _files(given.audio), given.format or next(named, "csv")
    with search.searched(ensemble, recordings, given.events, form, settings, warn) as journal:
        counts, failed = journal.counts(), journal.unread()
        if failed:
            warn("\n  ".join([f"Passed over, as unreadable ({len(failed):,}):", *failed]))
        if len(failed) == len(recordings):
            raise EarmarkError("No recording could be searched.")
        each = format_list(f"{label} {count:,}" for label, count in counts.items())
        total = f"{sum(counts.values()):,} events in {len(recordings) - len(failed):,} recordings"
        print(printable(f"Wrote {total} to {given.events}{': ' * bool(each)}{each}."))
        if given.review:
            hits = review.chosen(journal, given.most or arguments.MOST_REVIEWED)
            page = review.page(ensemble, hits, sum(counts.values()), warn)
            output_files.save_with_receipt(given.review, page)
            print(printable(f"Open {given.review} to confirm or reject {len(hits):,} of them."))


def run(ensemble: Ensemble, given: argparse.Namespace) -> dict[str, Timeline]:
    """Do what the options ask. Returns the timelines, if it made any."""
    settings = {k: v for k in ("window", "hop", "threshold") if (v := vars(given)[k]) is not None}
    if given.timeline:
        settings["closed_set"] = given.closed_set
        return over_time(ensemble, given.audio, given.csv, given.audacity, **settings)
    if given.events:
        find(ensemble, given, settings)
    elif given.like:
        submit(ensemble, given.audio, given.like, given.csv)
    else:
        whole_clips(ensemble, given.audio, given.csv, given.closed_set)
    return {}


def main(folder: Path) -> None:
    """The command line of the exported model in `folder`."""
    parser = argparse.ArgumentParser(description="Tag audio with the model in this folder.")
    arguments.add_options(parser)
    escape_output()
    given = arguments.parse(parser)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        threads = given.threads or cores or 1
        run(Ensemble(Card.read(folder), threads=threads, trust_code=given.trust_code), given)
    except (EarmarkError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
