"""Searching any number of recordings for events, in a way that resumes after an interruption."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from earmark.errors import EarmarkError, format_list
from earmark.inference import outputs, tagging
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import Event, find_events
from earmark.inference.journal import Journal
from earmark.inference.tagging import Recording, Warn
from earmark.system import written
from earmark.system.files import digest, file_digest

KIND = "events"
SEARCHING_PER_SAVING = 50  # saving the results so far takes at most one part in so many


def output_paths(output: Path, form: str, recordings: Mapping[str, Path]) -> dict[str, Path]:
    """The file that each recording's events go to. Raises an error if one may not be replaced."""
    paths = dict.fromkeys(recordings, output)
    if form == "audacity":
        paths = outputs.track_paths(output, recordings)
    if output.is_file() and output not in paths.values():
        raise EarmarkError(f"{output} is a file, and several recordings' tracks need a folder.")
    written.require_replaceable(*sorted(set(paths.values())), kind=KIND)
    return paths


def search(
    ensemble: Ensemble,
    recordings: Mapping[str, Path],
    settings: Mapping[str, Any],
    journal: Journal,
    form: str,
    paths: Mapping[str, Path],
    warn: Warn,
) -> list[str]:
    """Search what the journal lacks, and write the events. Returns the unreadable files' names.

    A finished output is replaced only at the end, and only by one that covers all its recordings.
    Until there is one, the results so far are saved now and then.
    """
    list(find_events(ensemble, Recording(np.zeros(8000), 8000), **settings))  # checks the settings
    state, method = journal.state, _method(ensemble, settings)
    earlier = [path for path in map(Path, state.get("files", [])) if path.exists()]
    covered = set(state["recordings"]) if earlier else set()
    if unknown := sorted(
        {path.absolute() for path in paths.values() if path.exists()} - {*earlier}
    ):
        raise EarmarkError(
            f"{unknown[0]} was moved or has lost its .search file, so it may hold events of other "
            "recordings. Choose another name for --events, or delete it."
        )
    _require_covered(covered, recordings, "that are not in this search")
    if state.get("method", method) != method:
        warn("The model, its settings or Earmark has changed, so the search starts afresh.")
    stamps = {name: _stamp(name, path, method) for name, path in recordings.items()}
    journal.begin({stamps[name]: (name, path.absolute()) for name, path in recordings.items()})
    journal.note(method=method)
    warnings = {found.name: found.warning for found in journal}
    done = {name: recordings[name] for name in warnings}
    if done:
        heading = f"{len(done):,} of the {len(recordings):,} recordings are already searched."
        warn("\n".join([heading, *filter(None, warnings.values())]))

    def work(share: Ensemble, recording: Recording) -> list[Event]:
        return list(find_events(share, recording, **settings))

    left = {name: path for name, path in recordings.items() if name not in done}
    is_first, next_save = not earlier or not state["is_finished"], 0.0
    for recording, events in tagging.each(ensemble, work, left, warn, progress=True):
        name, rate = recording.name, recording.sample_rate or 0
        journal.add(stamps[name], recording.seconds, rate, recording.warning, events)
        done[name] = recordings[name]
        if is_first and len(done) >= len(covered) and (began := time.monotonic()) > next_save:
            _save(journal, form, paths, done, is_finished=False)
            next_save = began + SEARCHING_PER_SAVING * (time.monotonic() - began)
    if not done:
        raise EarmarkError("No recording could be searched.")
    _require_covered(covered, done, "that can't be read now")
    _save(journal, form, paths, done, is_finished=True)
    for path in set(earlier) - {path.absolute() for path in paths.values()}:
        written.remove(path, KIND)
    return [name for name in recordings if name not in done]


def _require_covered(covered: set[str], recordings: Mapping[str, Path], reason: str) -> None:
    if dropped := sorted(covered - {str(path.resolve()) for path in recordings.values()}):
        raise EarmarkError(
            f"The earlier output covers recordings {reason} ({len(dropped):,}): "
            f"{format_list(dropped, 3)}. It is left as it is. Choose another name for --events, "
            "or delete the earlier output."
        )


def _save(
    journal: Journal,
    form: str,
    paths: Mapping[str, Path],
    done: Mapping[str, Path],
    is_finished: bool,
) -> None:
    """The journal first notes what the output will cover, so that a kill can't hide that."""
    files = sorted({str(paths[name].absolute()) for name in done})
    recordings = [str(path.resolve()) for path in done.values()]
    journal.note(files=files, recordings=recordings, is_finished=is_finished)
    if form == "audacity":
        for found in journal:
            events = ((a, b, f"{label} {score:.4f}") for a, b, label, score in found.events)
            outputs.save(paths[found.name], [outputs.audacity_track(events)], KIND)
    else:
        outputs.save(Path(files[0]), outputs.EVENT_TABLES[form](journal), KIND)


def _method(ensemble: Ensemble, settings: Mapping[str, Any]) -> str:
    """A fingerprint of the model, the settings and this code."""
    card = json.dumps(asdict(ensemble.card), default=cache(file_digest))
    code = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    return digest(card, dict(settings), code)


def _stamp(name: str, path: Path, method: str) -> str:
    try:
        state = path.stat()
    except OSError:  # as for a broken link, which decoding reports
        return digest(method, name)
    return digest(method, name, str(path.resolve()), state.st_size, state.st_mtime_ns)
