"""What `earmark predict` and an exported `predict.py` both do and print."""

import argparse
import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from earmark.errors import EarmarkError, escape_output, format_list, printable
from earmark.inference import arguments, journal, outputs, review, search, submitting, tagging
from earmark.inference.cards import Card
from earmark.inference.ensemble import Ensemble
from earmark.inference.ood import MOST_KEPT
from earmark.inference.progress import warn
from earmark.inference.timeline import Timeline, timeline
from earmark.system import hardware, written

FORMAT_BY_ENDING = {"selections.txt": "raven", ".tsv": "dcase"}
Files = dict[str, Path]


def whole_clips(ensemble: Ensemble, files: Files, given: argparse.Namespace) -> None:
    batches = tagging.clip_batches(ensemble, files, warn, progress=True)
    if not (scored := tagging.tag(ensemble, batches, closed_set=given.closed_set)):
        raise EarmarkError("No clip could be scored.")
    width = max(map(len, scored))
    for name, row in scored.items():
        best = np.argsort(-row, kind="stable")[:3]
        guesses = ", ".join(f"{ensemble.classes[at]} {row[at]:.3f}" for at in best)
        if not ensemble.card.multilabel and row.sum() <= MOST_KEPT + 1e-6:
            guesses = "(no label: silent, or unlike the training clips)"
        print(printable(f"{name:<{width}}  {guesses}"))
    if given.csv:
        rows = [[name, *scored.get(name, [""] * len(ensemble.classes))] for name in files]
        outputs.save(given.csv, [outputs.spreadsheet([["fname", *ensemble.classes], *rows])], "csv")


def over_time(
    ensemble: Ensemble, files: Files, given: argparse.Namespace, settings: dict[str, Any]
) -> dict[str, Timeline]:
    if len(files) > 1 and given.audacity:
        raise EarmarkError("--audacity takes one recording at a time.")
    work, timelines = partial(timeline, closed_set=given.closed_set, **settings), {}
    for recording, own in tagging.each(ensemble, work, files, warn):
        timelines[recording.name] = own
        lines = [f"{start:9.1f} to {end:9.1f} s  {label}" for start, end, label in own.events()]
        print(printable("\n".join([recording.name, *(lines or ["  no window has a label"])])))
    if not timelines:
        raise EarmarkError("No recording could be scored.")
    if given.csv:
        rows: list[list[Any]] = [["fname", "start", "end", "label", *ensemble.classes]]
        for name, own in timelines.items():
            windows = zip(own.spans, own.labels, own.scores, strict=True)
            rows += [[name, *span, label, *scores] for span, label, scores in windows]
        outputs.save(given.csv, [outputs.spreadsheet(rows)], "csv")
    if given.audacity:
        outputs.save(given.audacity, [outputs.audacity_track(own.events())], "audacity")
    return timelines


def submit(ensemble: Ensemble, files: Files, given: argparse.Namespace) -> None:
    sample = submitting.Sample.read(given.like)
    rows = list(submitting.submission(ensemble, sample, files, warn))
    outputs.save(given.csv, [outputs.csv_text(rows, sample.delimiter)], "csv")
    print(printable(f"Wrote {len(rows) - 1:,} rows to {given.csv}."))


def _stop_at_once(*_: object) -> None:
    """A search survives a kill, so there is no need to wait for the recordings under way."""
    os.write(2, b"\nStopped. The same command continues from here.\n")
    os._exit(130)


def find(
    ensemble: Ensemble,
    files: Files,
    given: argparse.Namespace,
    settings: dict[str, Any],
    next_round: review.NextRound | None,
) -> None:
    if ensemble.card.detector and settings.keys() & {"window", "hop"}:
        raise EarmarkError("A detector finds its own times. Leave out --window and --hop.")
    if given.review and (
        given.review.suffix.lower() not in (".html", ".htm") or given.review == given.events
    ):
        raise EarmarkError("--review takes a file of its own that ends in .html.")
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _stop_at_once)
    name = given.events.name.lower()
    by_name = (form for ending, form in FORMAT_BY_ENDING.items() if name.endswith(ending))
    form = given.format or next(by_name, "csv")
    paths = search.output_paths(given.events, form, files)
    with journal.opened(given.events) as found:
        if failed := search.search(ensemble, files, settings, found, form, paths, warn):
            warn("\n  ".join([f"Skipped, as unreadable ({len(failed):,}):", *failed]))
        counts = found.counts()
        total = f"{sum(counts.values()):,} events in {len(files) - len(failed):,} recordings"
        each = format_list(f"{label} {count:,}" for label, count in counts.items())
        print(printable(f"Wrote {total} to {given.events}" + (f": {each}." if each else ".")))
        if given.review:
            hits = review.chosen(found, given.most or arguments.MOST_REVIEWED)
            page = review.page(ensemble, hits, sum(counts.values()), warn, next_round)
            written.write(given.review, page, "review")
            print(printable(f"Open {given.review} to confirm or reject {len(hits):,} of them."))


def run(
    ensemble: Ensemble, given: argparse.Namespace, next_round: review.NextRound | None = None
) -> dict[str, Timeline]:
    """Do what the options ask. Returns the timelines, if it made any."""
    for option in ("csv", "audacity", "review", "plot"):  # an output's kind is its option
        if path := vars(given).get(option):
            written.require_replaceable(path, kind=option)
    found = tagging.named(given.audio, warn, may_be_empty=bool(given.like))
    files = {name: path for name, path in found.items() if isinstance(path, Path)}
    settings = {k: v for k in ("window", "hop", "threshold") if (v := vars(given)[k]) is not None}
    if given.timeline:
        return over_time(ensemble, files, given, settings)
    if given.events:
        find(ensemble, files, given, settings, next_round)
    elif given.like:
        submit(ensemble, files, given)
    else:
        whole_clips(ensemble, files, given)
    return {}


def main(folder: Path) -> None:
    """The command line of the exported model in `folder`."""
    parser = argparse.ArgumentParser(description="Tag audio with the model in this folder.")
    arguments.add_options(parser)
    escape_output()
    given = arguments.parse(parser)
    try:
        threads = given.threads or hardware.threads()
        run(Ensemble(Card.read(folder), threads=threads, trust_code=given.trust_code), given)
    except (EarmarkError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
