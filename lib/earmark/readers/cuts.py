"""Clips and events that are part of a recording, checked once its length is known."""

import posixpath

import pandas as pd

from earmark.data.dataset import EVENT_COLUMNS, UNKNOWN
from earmark.errors import EarmarkError
from earmark.inference.names import stem
from earmark.inference.submission_format import row_id, window_ends
from earmark.readers.problems import Problems
from earmark.readers.spans import Span

ROUNDING_SECONDS = 0.1  # by which an annotation may run past the end, as decoders differ


def clipped_end(
    where: str, name: str, span: tuple[float, float], seconds: float, problems: Problems
) -> float:
    """The span's end within a recording of `seconds`. More than rounding past it is a problem."""
    start, end = span
    rounded_up = end % 1 == 0 and end - seconds <= 0.5
    if start >= seconds or (end > seconds + ROUNDING_SECONDS and not rounded_up):
        problems.add(
            "past the end of their recording",
            f"{where}: {start:g} to {end:g} s is past the end of {name} ({seconds:g} s)",
            "Times count from the start of each file. If the files are already cut to them, "
            "use --set data.columns.start=''",
        )
    return min(end, seconds)


def event_table(spans: list[Span], clips: pd.DataFrame) -> pd.DataFrame:
    """The spans of the recordings in `clips` that have audio, each held within its recording."""
    decoded = clips[clips["audio_id"] != ""]
    recordings = {path: rest for path, *rest in decoded[["path", "fname", "seconds"]].to_numpy()}
    problems, rows = Problems(), []
    for span in (span for span in spans if span.name in recordings):
        name, seconds = recordings[span.name]
        if span.present != UNKNOWN:
            written = (span.start, span.end if span.point is None else span.point)
            clipped_end(span.where, name, written, seconds, problems)
        if span.start < seconds:
            rows.append((name, span.start, min(span.end, seconds), span.label, int(span.present)))
    problems.raise_if_any("the annotations")
    return pd.DataFrame(sorted(rows), columns=list(EVENT_COLUMNS)).astype(EVENT_COLUMNS)


def with_cuts(clips: pd.DataFrame) -> pd.DataFrame:
    """The clips, with `seconds` as the length of each cut in place of its recording's."""
    clips, problems = clips.astype({"start": float, "end": float}), Problems()
    cut = clips["start"].notna()
    if not cut.any():
        return clips
    rows = clips.loc[cut, ["where", "path", "start", "end", "seconds"]].to_numpy()
    clips.loc[cut, "end"] = [
        clipped_end(where, path, (start, end), seconds, problems)
        for where, path, start, end, seconds in rows
    ]
    problems.raise_if_any("the labels")
    clips.loc[cut, "seconds"] = (clips["end"] - clips["start"]).round(4)
    return clips


def with_test_windows(clips: pd.DataFrame, window: float, asked: list[str]) -> pd.DataFrame:
    """Each test recording as a row for each window that the submission needs."""
    tests = clips[clips["split"] == "test"]
    if not window or tests.empty:
        return clips
    by_stem: dict[str, dict] = {}
    for clip in tests.to_dict("records"):
        first = by_stem.setdefault(stem(posixpath.basename(clip["path"])), clip)
        if first is not clip:
            raise EarmarkError(
                f"{first['path']} and {clip['path']} would have the same rows in the submission."
            )
    lengths = {name: clip["seconds"] if clip["audio_id"] else 0 for name, clip in by_stem.items()}
    rows = []
    for name, end in window_ends(lengths, window, asked):
        clip, start, seconds = by_stem[name], end - window, lengths[name]
        row = clip | {"fname": row_id(name, end), "start": start, "end": end, "seconds": 0.0}
        if start < seconds:
            row |= {"end": min(end, seconds), "seconds": round(min(end, seconds) - start, 4)}
        elif clip["audio_id"]:
            row |= {"audio_id": "", "problem": "past the end of its recording"}
        rows.append(row)
    return pd.concat([clips[clips["split"] != "test"], pd.DataFrame(rows)], ignore_index=True)
