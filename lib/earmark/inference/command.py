"""What `earmark predict` and an exported `predict.py` both do and print."""

import argparse
import os
import signal
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from earmark.errors import EarmarkError, escape_output, format_list, printable
from earmark.inference import arguments, outputs, review, search, submitting, tagging
from earmark.inference.cards import Card
from earmark.inference.decode import Pipe, UnreadableAudioError
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import Timeline, events_as_they_end, find_events, timeline
from earmark.inference.ood import MOST_KEPT
from earmark.inference.progress import warn
from earmark.system import hardware, written

Files = list[tagging.Recording]


def _settings(given: argparse.Namespace) -> dict[str, Any]:
    return {k: v for k in ("window", "hop", "threshold") if (v := vars(given)[k]) is not None}


def whole_clips(ensemble: Ensemble, files: Files, given: argparse.Namespace) -> None:
    scored = tagging.tag(ensemble, tagging.whole_clips(ensemble, files), given.closed_set)
    if not scored:
        raise EarmarkError("No clip could be scored.")
    width = max(map(len, scored))
    for name, row in scored.items():
        best = np.argsort(-row, kind="stable")[:3]
        guesses = ", ".join(f"{ensemble.classes[at]} {row[at]:.3f}" for at in best)
        if ensemble.card.numbers:
            guesses = ", ".join(map("{} {:.5g}".format, ensemble.classes, row))
        elif not ensemble.card.multilabel and row.sum() <= MOST_KEPT + 1e-6:
            guesses = "(no label: silent, or unlike the training clips)"
        print(printable(f"{name:<{width}}  {guesses}"))
    if given.csv:
        rows = [[file.name, *scored.get(file.name, [""] * len(ensemble.classes))] for file in files]
        outputs.save(given.csv, [outputs.spreadsheet([["fname", *ensemble.classes], *rows])], "csv")


def over_time(ensemble: Ensemble, files: Files, given: argparse.Namespace) -> dict[str, Timeline]:
    if len(files) > 1 and (given.audacity or vars(given).get("plot")):
        raise EarmarkError("--audacity and --plot take one recording at a time.")
    work, timelines = partial(timeline, closed_set=given.closed_set, **_settings(given)), {}
    for recording, own in tagging.each(ensemble, work, files):
        timelines[recording.name] = own
        lines = [f"{start:9.1f} to {end:9.1f} s  {label}" for start, end, label, _ in own.events]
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
        outputs.save(given.audacity, [outputs.audacity_track(own.events)], "audacity")
    return timelines


def submit(ensemble: Ensemble, files: Files, given: argparse.Namespace) -> None:
    sample = submitting.Sample.read(given.like)
    asked = submitting.recordings_named(sample.rows, files)  # other files need no metadata
    tagging.with_metadata(ensemble, list(asked.values()) or files, given.metadata)
    rows = list(submitting.submission(ensemble, sample, files))
    outputs.save(given.csv, [outputs.csv_text(rows, sample.delimiter)], "csv")
    print(printable(f"Wrote {len(rows) - 1:,} rows to {given.csv}."))


def _stop_at_once(*_: object) -> None:
    """A search survives a kill, so there is no need to wait for the recordings under way."""
    os.write(2, b"\nStopped. The same command continues from here.\n")
    os._exit(130)


def _end_input(*_: object) -> None:
    """The read that was waiting now finds the input's end, so the last event is still printed."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())


def print_events(ensemble: Ensemble, given: argparse.Namespace) -> None:
    """Print files' events, or those of standard input as they end."""
    findings: outputs.Findings
    if given.audio == [arguments.PIPE]:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, _end_input)
        live = tagging.Recording(Pipe(sys.stdin.buffer), name="stdin")  # type: ignore[arg-type]
        tagging.with_metadata(ensemble, [live], given.metadata)
        events = events_as_they_end(tagging.on_threads(ensemble, 1), live, **_settings(given))
        findings = ((live, [event]) for event in events)
    else:
        work = partial(find_events, **_settings(given))
        files = tagging.with_metadata(ensemble, tagging.listed(given.audio), given.metadata)
        findings = tagging.each(ensemble, work, files)
    try:
        for text in outputs.EVENT_TABLES[given.format or "csv"](findings):
            print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)
    except BrokenPipeError:  # the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except UnreadableAudioError as error:
        raise EarmarkError(f"Standard input is unreadable ({error}). Send it as WAV.") from error


def find(
    ensemble: Ensemble, files: Files, given: argparse.Namespace, next_round: review.NextRound | None
) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _stop_at_once)
    with search.opened(given.events, given.format, files) as found:
        if failed := found.run(ensemble, _settings(given)):
            warn("\n  ".join([f"Skipped, as unreadable ({len(failed):,}):", *failed]))
        counts = found.counts()
        total = f"{sum(counts.values()):,} events in {len(files) - len(failed):,} recordings"
        each = format_list(f"{label} {count:,}" for label, count in counts.items())
        print(printable(f"Wrote {total} to {given.events}" + (f": {each}." if each else ".")))
        if given.review and not counts:
            print("There is nothing to review, so no page was written.")
        elif given.review:
            hits = review.chosen(found, given.most or arguments.MOST_REVIEWED)
            page = review.page(ensemble, hits, sum(counts.values()), warn, next_round)
            written.write(given.review, page, "review")
            print(printable(f"Open {given.review} to confirm or reject {len(hits):,} of them."))


def run(
    card: Card, given: argparse.Namespace, next_round: review.NextRound | None = None
) -> dict[str, Timeline]:
    """Do what the options ask. Returns the timelines, if it made any."""
    for option in ("csv", "audacity", "review", "plot"):  # an output's kind is its option
        if path := vars(given).get(option):
            written.require_replaceable(path, kind=option)
    if given.events and card.detector and (given.window or given.hop):
        raise EarmarkError("A detector finds its own times. Leave out --window and --hop.")
    if (is_piped := given.audio == [arguments.PIPE]) and sys.stdin.isatty():
        raise EarmarkError("- reads audio from a pipe: ffmpeg -i SOURCE -f wav - | ...")
    threads = given.threads or hardware.threads()
    ensemble = Ensemble(card, threads=threads, trust_code=given.trust_code)
    with warnings.catch_warnings(action="always", category=tagging.AudioWarning):
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        if given.events == arguments.PIPE:
            print_events(ensemble, given)
            return {}
        if is_piped:
            files = [tagging.Recording(sys.stdin.buffer.read(), name="stdin")]
        else:
            files = tagging.listed(given.audio, may_be_empty=bool(given.like))
        if not given.like:
            tagging.with_metadata(ensemble, files, given.metadata)
        if given.timeline:
            return over_time(ensemble, files, given)
        if given.events:
            find(ensemble, files, given, next_round)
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
        run(Card.read(folder), given)
    except (EarmarkError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
