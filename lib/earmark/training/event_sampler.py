"""Where to crop recordings for a network that scores frames, and what is known of each frame."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.training.batches import Random, draw_rows

MOST_TRIMMED = 0.2  # of an event's length, at each end


class Marks(NamedTuple):
    """One recording's annotations, by start. `present` is 0 for a label that is not there."""

    starts: np.ndarray
    ends: np.ndarray
    classes: np.ndarray
    present: np.ndarray


class Excerpts:
    """`clips` has each row's `seconds` and `annotated`, and `events` is None for clip data."""

    def __init__(
        self,
        split: Clips,
        clips: pd.DataFrame,
        events: pd.DataFrame | None,
        classes: list[str],
        *,
        balanced: bool = False,
    ) -> None:
        self.split, self.seconds = split, clips["seconds"].to_numpy()
        self.kinds = clips["annotated"].to_numpy()
        self.tagged = np.flatnonzero(self.kinds == "clip")
        self.draw_tagged = draw_rows(split[self.tagged], size=1, balanced=balanced)
        self.marks: dict[int, Marks] = {}
        self.spans = np.zeros((0, 3))
        if events is None:
            return
        events = events[events["fname"].isin(split.names)].sort_values("start", kind="stable")
        rows = split.rows_of(events["fname"])
        columns = pd.Index(classes).get_indexer(pd.Index(events["label"]))
        marks = Marks(
            events["start"].to_numpy(),
            events["end"].to_numpy(),
            columns,
            events["present"].to_numpy(),
        )
        self.marks = {row: Marks(*(x[rows == row] for x in marks)) for row in np.unique(rows)}
        self.spans = np.c_[rows, marks.starts, marks.ends]
        self.span_odds = np.cumsum(np.bincount(columns)[columns] ** -(1 if balanced else 0.5))
        self.time_odds = np.cumsum(self.seconds * (self.kinds == "events"))

    def draw(self, length: float, random: Random) -> tuple[int, float]:
        """A row, and where `length` seconds of it start.

        Clip labels and events count alike. Of the crops of annotated recordings, half hold an
        event, with rare classes favoured, and half fall anywhere.
        """
        if random.random() * (len(self.tagged) + len(self.spans)) < len(self.tagged):
            row = int(self.tagged[self.draw_tagged(random)[0]])
        elif self.time_odds[-1] and random.random() < 0.5:
            row = _weighted(self.time_odds, random)
        else:
            at, start, end = self.spans[_weighted(self.span_odds, random)]
            first = random.uniform(start, end) - random.uniform(0.1, 0.9) * length
            return int(at), float(np.clip(first, 0, max(self.seconds[int(at)] - length, 0)))
        return row, random.random() * (self.seconds[row] - length)

    def targets(self, row: int, start: float, length: float, frames: int) -> np.ndarray:
        """(1 + frames, classes): the crop's labels and then each frame's, with NaN for unknown.

        A frame's target is the share of it that lies in an event. Events lose up to a frame at
        each end, so that neighbours which touch are still parted by a dip.
        """
        kind, labels = self.kinds[row], self.split.targets[row]
        result = np.full((1 + frames, len(labels)), np.nan, np.float32)
        if kind == "clip":
            result[0] = labels
            result[1:, (labels == 0) & bool(self.marks)] = 0
        elif kind == "events":
            result[1:] = 0
        if (marks := self.marks.get(row)) is None:
            return result
        edges, step = np.arange(frames), length / frames
        for at in np.flatnonzero((marks.starts < start + length) & (marks.ends > start)):
            first, last = (marks.starts[at] - start) / step, (marks.ends[at] - start) / step
            trim = min(1, MOST_TRIMMED * (last - first)) * marks.present[at]
            share = (np.minimum(edges + 1, last - trim) - np.maximum(edges, first + trim)).clip(0)
            share /= min(1, max(last - first - 2 * trim, 1e-3))  # a brief event fills a frame
            column, inside = result[1:, marks.classes[at]], (edges + 1 > first) & (edges < last)
            column[inside] = np.fmax(column, share.clip(0, 1) * marks.present[at])[inside]
        return result


def _weighted(running_odds: np.ndarray, random: Random) -> int:
    return int(np.searchsorted(running_odds, random.random() * running_odds[-1], "right"))
