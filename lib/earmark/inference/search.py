"""Events in any number of recordings, written as they are found and resumed after a kill."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import numpy as np

from earmark.errors import EarmarkError
from earmark.inference import event_formats, output_files, tagging
from earmark.inference.decode import UnreadableAudioError, stated_seconds
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import Event, find_events
from earmark.inference.journal import Found, Journal, journal_path, opened
from earmark.inference.progress import counted
from earmark.inference.tagging import Warn
from earmark.system.files import digest, file_digest


def each(
    ensemble: Ensemble,
    recordings: Mapping[str, Path | np.ndarray],
    settings: Mapping[str, Any],
    sample_rate: int | None = None,
) -> Iterator[tuple[str, list[Event] | None, str]]:
    """In order: each recording's name, its events or None if it is unreadable, and any warning."""

    def work(share: Ensemble, name: str) -> tuple[str, list[Event] | None, str]:
        damage: set[str] = set()
        try:
            found = list(
                find_events(share, recordings[name], sample_rate, damage=damage, **settings)
            )
        except UnreadableAudioError as error:
            return name, None, f"{name} is unreadable ({error}), and is passed over."
        events = [Event(float(a), float(b), str(label), float(p)) for a, b, label, p in found]
        return name, events, tagging.damage_note(name, damage) * bool(damage)

    return tagging.side_by_side(ensemble, work, list(recordings))


@contextmanager
def searched(
    ensemble: Ensemble,
    recordings: Mapping[str, Path],
    output: Path,
    form: str,
    settings: Mapping[str, Any],
    warn: Warn,
) -> Iterator[Journal]:
    """Search, and then give the findings.

    A recording enters the journal before the output, so the output is always the start of what
    the journal gives. That is how an earlier one is known to be untouched, and safe to replace.
    """
    list(find_events(ensemble, np.zeros(8000), 8000, **settings))  # bad settings replace nothing
    tracks = event_formats.track_names(output, recordings) if form == "audacity" else {}
    targets = [output / name for name in set(tracks.values()) or [""]]
    if output not in targets and output.is_file():
        raise EarmarkError(f"{output} is a file, and several recordings' tracks need a folder.")
    if not journal_path(output).exists():
        _require_free(targets, set())
    method = _method(ensemble, settings)
    stamps = {name: _stamp(name, path, method) for name, path in recordings.items()}
    with opened(output) as journal:
        earlier = _untouched(journal, output)
        _require_free(targets, earlier)
        if journal.facts.get("method", method) != method:
            warn(f"{output} was of another model or other settings. The search starts afresh.")
        for path in earlier:
            path.unlink()
        journal.note(method=method, form=None, finished=False)
        done = journal.begin(recordings, stamps)
        journal.note(form=form, tracks=tracks)
        if done:
            warn(f"{len(done):,} of the {len(recordings):,} recordings are already searched.")
        left = {name: path for name, path in recordings.items() if name not in done}
        fresh = counted(each(ensemble, left, settings), len(left))

        def findings() -> Iterator[Found]:
            for name, path in recordings.items():
                if name in done:
                    note = (found := journal.get(name, path.absolute(), stamps[name])).note
                else:
                    _, events, note = next(fresh)
                    if events is None:
                        warn(note)
                        continue
                    found = Found(name, path.absolute(), *_extent(path, events), note, events)
                    journal.add(stamps[name], found)
                if note:
                    warn(note)
                yield found
            next(fresh, None)

        for name, content in event_formats.pieces(form, findings(), tracks):
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            with (output / name).open("ab") as file:
                file.write(content)
        journal.note(finished=True)
        yield journal


def _require_free(targets: list[Path], ours: set[Path]) -> None:
    for path in sorted(targets):
        output_files.require_free(path, partial(ours.__contains__, path))


def _untouched(journal: Journal, output: Path) -> set[Path]:
    """The files of an earlier search that are as it left them."""
    facts, ours = journal.facts, set()
    if not facts.get("form"):
        return set()
    pieces = event_formats.pieces(facts["form"], journal, facts["tracks"])
    for name, own in groupby(pieces, key=lambda piece: piece[0]):
        if not (output / name).is_file():
            continue
        with (output / name).open("rb") as file:
            for _, content in own:
                if (there := file.read(len(content))) != content:
                    is_ours = not facts["finished"] and content.startswith(there)
                    break
            else:
                is_ours = not file.read(1)
        if is_ours:
            ours.add(output / name)
    return ours


def _method(ensemble: Ensemble, settings: Mapping[str, Any]) -> str:
    """A fingerprint of all but the audio that shapes events: the model, settings and this code."""
    card = json.dumps(asdict(ensemble.card), default=cache(file_digest))
    code = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    return digest(card, dict(settings), code)


def _stamp(name: str, path: Path, method: str) -> str:
    try:
        state = path.stat()
    except OSError:  # as for a broken link, which decoding reports
        return digest(method, name)
    return digest(method, name, str(path.resolve()), state.st_size, state.st_mtime_ns)


def _extent(path: Path, events: list[Event]) -> tuple[float, int]:
    """The length and sampling rate that place a recording's events in a Raven table."""
    if not events:
        return 0.0, 0
    rate = 0
    with suppress(av.FFmpegError), av.open(f"file:{path.absolute()}") as container:
        rate = container.streams.audio[0].rate
    return max(stated_seconds(path), *(event.end for event in events)), rate
