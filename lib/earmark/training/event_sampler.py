"""Where to crop annotated recordings, and the target of each frame in a crop."""

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import UNKNOWN
from earmark.errors import EarmarkError
from earmark.training.batches import Random

MOST_TRIMMED = 0.2  # of an event's length, at each end
UNCHECKED_EVERY = 8  # with reviews alone, one unreviewed frame in so many is taught as background


class EventSampler:
    """Draws crops of annotated recordings, and gives their clipwise and framewise targets.

    Args:
        recordings: the training recordings, `run.recordings`. Some may have clip labels only.
        events: their annotations, `run.events`.
        classes: the class names, `run.classes`.
        balanced: draw the classes equally often, and not by the square root of their counts.

    Example:
        sampler = em.EventSampler(run.recordings, run.events, run.classes)
        row, start = sampler.draw(2.0, random)
        clipwise, framewise = sampler.targets(row, start, 2.0, frames=50)
    """

    def __init__(
        self,
        recordings: Clips,
        events: pd.DataFrame | None,
        classes: list[str],
        *,
        balanced: bool = False,
    ) -> None:
        if events is None:
            raise EarmarkError(
                "A frame detector needs events with start and end times, and this data has clip "
                "labels only. Use the notebook 08_train_clip_cnn."
            )
        self._recordings = recordings
        self._tagged = np.flatnonzero(recordings.annotated == "clip")
        self._draw_tagged = recordings[self._tagged].sampler(size=1, balanced=balanced)
        events = events[events["fname"].isin(recordings.names)].sort_values("start", kind="stable")
        # An unknown span without a label holds for every class.
        columns = {name: [at] for at, name in enumerate(classes)} | {"": range(len(classes))}
        events = events.assign(
            row=recordings.rows_of(events["fname"]), column=[columns[x] for x in events["label"]]
        )
        table = events.explode("column").astype({"column": int})
        spans = np.asarray(table[["row", "column", "start", "end", "present"]].to_records(False))
        self._spans_of = {row: spans[spans["row"] == row] for row in np.unique(spans["row"])}
        self._judged = spans[spans["present"] != UNKNOWN]
        counts = np.bincount(self._judged["column"])[self._judged["column"]]
        self._span_odds = np.cumsum(1 / (counts if balanced else np.sqrt(counts)))
        # Random crops stop where the annotation does: nothing can be learnt from the rest.
        reach_the_end = spans["end"] > recordings.seconds[spans["row"]] - 0.01
        tails = spans[(spans["present"] == UNKNOWN) & reach_the_end]
        known_until = np.repeat(recordings.seconds[:, None], len(classes), axis=1)
        np.minimum.at(known_until, (tails["row"], tails["column"]), tails["start"])
        self._seconds = known_until.max(axis=1)
        self._has_only_reviews = (recordings.annotated == "reviewed").all()
        has_background = (recordings.annotated == "events") | self._has_only_reviews
        self._time_odds = np.cumsum(np.where(has_background, self._seconds, 0))

    def __len__(self) -> int:
        """The number of annotated and reviewed spans."""
        return len(self._judged)

    def draw(self, seconds: float, random: Random) -> tuple[int, float]:
        """A recording's row, and the second at which a crop of this length starts in it.

        A labelled clip counts as much as an event. Half of the crops of annotated recordings hold
        an event, and half fall anywhere.
        """
        if random.random() * (len(self._tagged) + len(self)) < len(self._tagged):
            row = int(self._tagged[self._draw_tagged(random)[0]])
        elif self._time_odds[-1] and random.random() < 0.5:
            row = _weighted(self._time_odds, random)
        else:
            row, _, start, end, _ = self._judged[_weighted(self._span_odds, random)].tolist()
            first = random.uniform(start, end) - random.uniform(0.1, 0.9) * seconds
            return row, float(np.clip(first, 0, max(self._recordings.seconds[row] - seconds, 0)))
        return row, random.random() * (self._seconds[row] - seconds)

    def targets(
        self, row: int, start: float, seconds: float, frames: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A crop's (classes,) and (frames, classes) targets, which are NaN where unknown.

        A frame's target is the share of it that lies in an event. Events lose up to a frame at
        each end, so that two which touch are still separated by a dip.
        """
        kind, labels = self._recordings.annotated[row], self._recordings.targets[row]
        clipwise = np.full(len(labels), np.nan, np.float32)
        framewise = np.full((frames, len(labels)), 0 if kind == "events" else np.nan, np.float32)
        if self._has_only_reviews:  # a detector must be shown some background, even if unchecked
            framewise[round(1000 * start) % UNCHECKED_EVERY :: UNCHECKED_EVERY] = 0
        if kind == "clip":
            clipwise[:], framewise[:, labels == 0] = labels, 0
        spans = self._spans_of.get(row, self._judged[:0])
        spans = spans[(spans["start"] < start + seconds) & (spans["end"] > start)]
        edges, step = np.arange(frames), seconds / frames
        # Unknown spans come first, so that an event inside one overrides it.
        for _, column, begin, end, present in sorted(spans.tolist(), key=lambda span: span[-1]):
            first, last = (begin - start) / step, (end - start) / step
            inside = (edges + 1 > first) & (edges < last)
            if present == UNKNOWN:
                framewise[inside, column] = np.nan
                continue
            share = _covered(edges[inside], first, last) if present else 0
            framewise[inside, column] = np.fmax(framewise[inside, column], share)
        return clipwise, framewise


def _covered(edges: np.ndarray, first: float, last: float) -> np.ndarray:
    """How much of each frame a trimmed event covers. One shorter than a frame still fills it."""
    trim = min(1, MOST_TRIMMED * (last - first))
    overlap = np.minimum(edges + 1, last - trim) - np.maximum(edges, first + trim)
    return (overlap / min(1, max(last - first - 2 * trim, 1e-3))).clip(0, 1)


def _weighted(running_odds: np.ndarray, random: Random) -> int:
    return int(np.searchsorted(running_odds, random.random() * running_odds[-1], "right"))
