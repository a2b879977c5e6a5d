"""What a search by example reads and writes. Its method is in the notebook 14_find."""

import json
import math
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark.data import cache as arrays
from earmark.data import labels
from earmark.data.dataset import PRESENT
from earmark.data.options import DataOptions
from earmark.embedding import LEVEL, ArchiveFrames, FrameTrunk, stamp
from earmark.errors import EarmarkError, format_list
from earmark.inference import decode, outputs, review, tagging, waves
from earmark.inference.arguments import ENDINGS
from earmark.inference.events import Event
from earmark.inference.listing import is_audio
from earmark.inference.progress import warn
from earmark.inference.search import Hit
from earmark.inference.tagging import Recording
from earmark.parameters import checked
from earmark.readers.annotations import find_annotations
from earmark.readers.folder import Folder
from earmark.readers.listings import LabelsTable
from earmark.readers.published import locate
from earmark.readers.recognition import recognise
from earmark.readers.verdicts import read_verdicts
from earmark.system import hardware, written
from earmark.system.files import digest

MARKS = ["path", "start", "end", "label"]
LONGEST_CUT, LONGEST_EXCERPT = 60, 10  # seconds
DEMO_EXAMPLES, LOWEST_PLAYED = 3, 16000


class Search:
    """A search by example.

    Attributes:
        examples: A table of `path`, `start`, `end` (in seconds) and `label`.
        verdicts: The same for reviewed hits, with `confirmed`, and the `round` from 1 up.
        classes: The examples' labels, sorted.
    """

    level = LEVEL

    def __init__(
        self, examples: str, archive: str, tables: list[str], options: DataOptions
    ) -> None:
        self._given, self._home = (examples, archive), locate(archive)[0].resolve()
        self._tables, self.threads = (
            [Path(table).expanduser() for table in tables],
            hardware.threads(),
        )
        self.examples = _read_examples(locate(examples)[0], options)
        if examples == "demo-events":
            self.examples = self.examples.groupby("label").head(DEMO_EXAMPLES)
        self.classes = sorted(set(self.examples["label"]))
        folder = self._home if self._home.is_dir() else self._home.parent
        named = {
            "reviews": [*map(str, self._tables)],
            "reviewed_audio": [str(folder)] * len(tables),
        }
        spans = read_verdicts(options.model_copy(update=named), folder, self.classes)
        rows = [
            (folder / s.name, s.start, s.end, s.label, s.present == PRESENT, int(s.facts["round"]))
            for s in spans
        ]
        self.verdicts = pd.DataFrame(rows, columns=[*MARKS, "confirmed", "round"]).astype(
            {"confirmed": bool}
        )
        self._archive = tagging.listed(self._home)
        # A file may be reached through a link, or be outside the archive. It goes by one path.
        known = {own.path.resolve(): own.path for own in reversed(self._archive)}
        for table in (self.examples, self.verdicts):
            table["path"] = [known.get(path.resolve(), path.resolve()) for path in table["path"]]
        outside = {*self.examples["path"], *self.verdicts["path"]} - {*known.values()}
        self._others = [Recording(path, name=str(path)) for path in sorted(outside)]
        self.rates = [LOWEST_PLAYED]  # of the review page

    def sound(self, mark: Any, margin: float = 0.0) -> tuple[np.ndarray, int]:
        """The samples and rate of a row with a `path`, `start` and `end`, up to ten seconds."""
        start = max(mark.start - margin, 0)
        end = min(mark.end + margin, start + LONGEST_EXCERPT)

        def cut() -> arrays.Entry:
            parts, at = [], 0
            for samples, rate, _ in waves.downmixed(decode.blocks(mark.path), LEVEL):
                parts.append(
                    samples[max(int(start * rate) - at, 0) : int(end * rate) + 1 - at].copy()
                )
                if (at := at + len(samples)) > end * rate:
                    break
            if not sum(map(len, parts)):
                raise EarmarkError(f"A mark at {mark.start:g} s is past the end of {mark.path}.")
            return arrays.Entry(waves.centred(np.concatenate(parts), LEVEL), rate)

        place = arrays.entry_path("excerpts", digest(stamp(mark.path), start, end))
        try:
            if (entry := arrays.load(place)) is None:
                arrays.save(place, entry := cut())
        except decode.UnreadableAudioError as error:
            raise EarmarkError(f"{mark.path} can't be read: {error}.") from error
        return entry.values, int(entry.scale)

    def trunk(self, name: str, **options: Any) -> FrameTrunk:
        """A trunk for `embed`, with the options of `em.frozen_trunk` and a playback `speed`."""
        return FrameTrunk(name, **options)

    def embed(
        self, trunk: FrameTrunk, fit: Callable[..., np.ndarray], **settings: Any
    ) -> ArchiveFrames:
        """Embed whatever the cache lacks, and give the archive's frames.

        `fit(features, **settings)` gives a (width, dimensions) projection of centred features. The
        result's `of(path, start, end)` and `read(first, stop)` give frames, one every `step` s.
        """
        frames = ArchiveFrames(trunk, self._home, self._archive, self._others, fit, settings)
        self._read = frames.recordings
        recorded = max((own.sample_rate or 0 for own in self._read), default=0)
        self.rates = [max(min(trunk.rate, recorded), LOWEST_PLAYED)]
        if bad := {own.name for own in self._archive} - {own.name for own in self._read}:
            warn("\n  ".join([f"Skipped, as unreadable ({len(bad):,}):", *sorted(bad)]))
        return frames

    def require_writable(self, events: str, form: str | None, page: str) -> None:
        """Raise an error now if `write` or `review` would replace anything but their own."""
        self._paths(events, form)
        if page and Path(page).suffix.lower() not in ENDINGS["review"]:
            raise EarmarkError(f"The review page's name must end in .html, unlike {page}.")
        if page:
            written.require_replaceable(Path(page), kind="review")

    def _paths(self, events: str, form: str | None) -> tuple[str, dict[str, Path], str]:
        kind = f" hits in {digest(str(self._home))}"  # another archive's hits are never replaced
        names = [own.name for own in self._archive]
        return *outputs.event_paths(Path(events), form, names, kind), kind

    def write(self, hits: pd.DataFrame, events: str, form: str | None = None) -> None:
        """Write `hits` in one of `predict`'s formats. A CSV keeps their order."""
        (form, paths, kind), by_path = self._paths(events, form), {r.path: r for r in self._read}
        findings = [(by_path[hit.path], [hit.event]) for hit in _as_hits(hits)]
        if form != "csv":
            by_name: dict[str, list[Event]] = defaultdict(list)
            for recording, own in findings:
                by_name[recording.name] += own
            findings = [(recording, sorted(by_name[recording.name])) for recording in self._read]
        outputs.save_events(form, paths, findings, kind)

    def review(
        self, hits: pd.DataFrame, total: int, page: str, options: Sequence[str] = ()
    ) -> None:
        """Write the review page of `hits`, chosen from `total`. Its command repeats `options`."""
        names = ("verdicts.csv" if number == 1 else f"verdicts-{number}.csv" for number in count(1))
        table = next(name for name in names if name not in [own.name for own in self._tables])
        tables = [*(str(own.absolute()) for own in self._tables), table]
        given = [str(Path(own).absolute()) if Path(own).exists() else own for own in self._given]
        again = ["earmark", "find", *given, *options, *(f"--verdicts={own}" for own in tables)]
        train = ["earmark", "run", "quick", "--data", tables[0]]
        if len(tables) > 1:
            train += ["--set", f"data.reviews={json.dumps(tables[1:], ensure_ascii=False)}"]
        remark = f"# Or, to train a detector: {shlex.join(train)}".replace("\n", " ")
        command = f"{shlex.join(again)}\n{remark}"
        content = review.page(self, _as_hits(hits), total, warn, review.NextRound(table, command))
        written.write(Path(page), content, "review")


def open_search(
    examples: str, archive: str, verdicts: Sequence[str] = (), data: dict[str, Any] | None = None
) -> Search:
    """Read the examples, the verdicts and the list of recordings for a search by example.

    Args:
        examples: A sound file, a folder of cut sounds (with a folder for each class, if there are
            several), or recordings with a few marks. "demo-events" gives three of each class.
        archive: A folder of recordings, one recording, or "demo-events".
        verdicts: The tables that review pages saved, in the order of their rounds.
        data: How to read the marks, as under a recipe's `data`.

    Returns:
        The search, which the notebook 14_find uses step by step.

    Example:
        search = em.open_search("calls/", "season/", ["verdicts.csv"])
        samples, rate = search.sound(search.examples.iloc[0])
    """
    options = checked("data", data or {}, DataOptions | None)
    return Search(str(examples), str(archive), [*map(str, verdicts)], options)


def _as_hits(table: pd.DataFrame) -> list[Hit]:
    rows = table[["fname", *MARKS, "score"]].itertuples(index=False)
    return [Hit(name, path, Event(*event)) for name, path, *event in rows]


def _read_examples(place: Path, options: DataOptions) -> pd.DataFrame:
    """Marks or labels, as for training. Without any, each file is an example of its folder."""
    whole: list[tuple[Path, str]] = []
    marks: list[tuple[Path, float, float, str]] = []
    if place.is_file() and is_audio(place.name):
        whole = [(place, place.stem)]
    elif place.is_dir() and not _has_labels(folder := Folder(place, options)):
        parents = [Path(name).parts[:-1] or [place.resolve().name] for name in folder.audio]
        whole = [(place / name, own[0]) for name, own in zip(folder.audio, parents, strict=True)]
    elif (layout := recognise(place, options)).events is not None:
        spans = [span for span in layout.events if span.present == PRESENT]
        marks = [(layout.root / span.name, span.start, span.end, span.label) for span in spans]
    else:
        for row in layout.listings:
            names = labels.parts(row.label, multilabel=layout.multilabel)
            whole += [(layout.root / row.path, name) for name in names if name]
    lengths = {path: decode.stated_seconds(path) or math.inf for path, _ in whole}
    if long := [path.name for path, length in lengths.items() if LONGEST_CUT < length < math.inf]:
        raise EarmarkError(
            f"An example without marks is taken whole, and {format_list(long, 3)} is longer than "
            f"{LONGEST_CUT} s. Cut the sound out, or mark it and name the file of marks."
        )
    if not (marks := marks + [(path, 0.0, lengths[path], name) for path, name in whole]):
        raise EarmarkError(f"There are no sounds or marks in {place} to take as examples.")
    return pd.DataFrame(marks, columns=MARKS)


def _has_labels(folder: Folder) -> bool:
    marked = any(not file.is_output for file in find_annotations(folder))
    tables = (LabelsTable.read(path, folder) for path in folder.tables)
    return bool(folder.options.pattern) or marked or any(t and "label" in t.at for t in tables)
