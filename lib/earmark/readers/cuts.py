"""Clips and events that are part of a recording, checked once its length is known."""

import posixpath
from dataclasses import fields

import numpy as np
import pandas as pd

from earmark.data.dataset import EVENT_COLUMNS, UNKNOWN
from earmark.errors import EarmarkError, format_list
from earmark.inference.names import stem
from earmark.inference.submission_format import row_id, window_ends
from earmark.readers.problems import Problems
from earmark.readers.spans import Span

ROUNDING_SECONDS = 0.1  # by which an annotation may run past the end, as decoders differ


def _require_within(rows: pd.DataFrame, source: str) -> None:
    """Each `start` and `end` must lie within its recording's `seconds`, but for rounding."""
    over = rows["end"] - rows["seconds"]
    allowed = np.where(rows["end"] % 1 == 0, 0.5, ROUNDING_SECONDS)  # whole seconds are coarser
    problems = Problems()
    for row in rows[(rows["start"] >= rows["seconds"]) | (over > allowed)].itertuples():
        problems.add(
            "past the end of their recording",
            f"{row.where}: {row.start:g} to {row.end:g} s is past the end of {row.path} "
            f"({row.seconds:g} s)",
            "Times count from the start of each file. If the files are already cut to them, "
            "use --set data.columns.start=''",
        )
    problems.raise_if_any(source)


def event_table(spans: pd.DataFrame, clips: pd.DataFrame) -> pd.DataFrame:
    """The spans of the recordings in `clips` that have audio, each held within its recording."""
    rows = spans.merge(clips.loc[clips["audio_id"] != "", ["path", "fname", "seconds"]])
    as_written = rows.assign(end=rows["point"].fillna(rows["end"]))
    _require_within(as_written[rows["present"] != UNKNOWN], "the annotations")
    rows = rows.assign(end=rows["end"].clip(upper=rows["seconds"])).query("start < seconds")
    columns = list(EVENT_COLUMNS)
    return rows[columns].astype(EVENT_COLUMNS).sort_values(columns, ignore_index=True)


def span_table(spans: list[Span]) -> pd.DataFrame:
    """A row for each span, with its recording as `path`."""
    table = pd.DataFrame(map(vars, spans), columns=[field.name for field in fields(Span)])
    return table.rename(columns={"name": "path"}).astype({"point": float})


def with_cuts(clips: pd.DataFrame) -> pd.DataFrame:
    """The clips, with `seconds` as the length of each cut in place of its recording's."""
    clips = clips.astype({"start": float, "end": float})
    _require_within(clips, "the labels")
    ends = clips["end"].clip(upper=clips["seconds"])
    return clips.assign(end=ends, seconds=(ends - clips["start"]).round(4).fillna(clips["seconds"]))


def with_test_windows(clips: pd.DataFrame, window: float, asked: list[str]) -> pd.DataFrame:
    """Each test recording as a row for each window that the submission needs."""
    tests = clips[clips["split"] == "test"]
    if not window or tests.empty:
        return clips
    tests = tests.set_index(tests["path"].map(posixpath.basename).map(stem))
    if namesakes := format_list(tests["path"][tests.index.duplicated(keep=False)], 2, " and "):
        raise EarmarkError(f"{namesakes} would have the same rows in the submission.")
    places = window_ends(tests["seconds"].to_dict(), window, asked)
    rows = tests.loc[[name for name, _ in places]].reset_index(drop=True)
    rows = rows.assign(fname=[row_id(*own) for own in places], end=[float(e) for _, e in places])
    rows["start"] = rows["end"] - window
    is_inside = rows["start"] < rows["seconds"]
    rows["end"] = rows["end"].mask(is_inside, np.minimum(rows["end"], rows["seconds"]))
    rows["seconds"] = (rows["end"] - rows["start"]).round(4).where(is_inside, 0)
    is_past = ~is_inside & (rows["audio_id"] != "")
    rows.loc[is_past, ["audio_id", "problem"]] = "", "past the end of its recording"
    return pd.concat([clips[clips["split"] != "test"], rows], ignore_index=True)
