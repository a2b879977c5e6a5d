"""A long recording, window by window, holding only a window or two in memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.data.waves import Wave, hear
from earmark.errors import EarmarkError
from earmark.runtime.decode import Block
from earmark.system.files import write_text

SILENT_DBFS = -70
SILENT_BELOW_LOUDEST_DB = 45


class Span(NamedTuple):
    start: float
    end: float
    level: float  # root mean square


def windows(
    source: Iterable[Block], rates: Sequence[int], window: float, hop: float
) -> Iterator[tuple[Span, dict[int, Wave]]]:
    """Each window as a clip of its own. The last one is moved back to end with the recording."""
    if not (0.01 <= hop <= window <= 600):
        raise EarmarkError("A timeline needs 0.01 <= hop <= window <= 600, in seconds.")
    held, offset, start, covered = np.zeros(0, np.float32), 0, 0, 0

    def cut(at: int, block: Block) -> tuple[Span, dict[int, Wave]]:
        samples = held[at - offset :][:length]
        heard = hear([block._replace(samples=samples)], rates)
        assert heard is not None
        return Span(
            at / block.rate, (at + len(samples)) / block.rate, float(samples.std())
        ), heard.waves

    for block in source:
        length, step = round(window * block.rate), round(hop * block.rate)
        spent = max(len(held) - length, 0)
        held, offset = np.concatenate([held[spent:], block.samples]), offset + spent
        while start + length <= offset + len(held):
            yield cut(start, block)
            start, covered = start + step, start + length
    if covered < offset + len(held):
        yield cut(max(offset + len(held) - length, 0), block)


def labelled(
    spans: Sequence[Span], scores: np.ndarray, dataset: Dataset, threshold: float
) -> pd.DataFrame:
    starts, ends, levels = np.array(spans).T
    floor = max(10 ** (SILENT_DBFS / 20), levels.max() * 10 ** (-SILENT_BELOW_LOUDEST_DB / 20))
    sure = (scores >= threshold) & (levels >= floor)[:, None]
    if not dataset.multilabel:
        sure &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    chosen = [np.array(dataset.classes)[row].tolist() for row in sure]
    index = pd.MultiIndex.from_arrays([starts.round(3), ends.round(3)], names=["start", "end"])
    table = pd.DataFrame(scores, index, dataset.classes)
    cells = [labels.join(row) if dataset.multilabel else "".join(row) for row in chosen]
    table.insert(0, "label", cells, allow_duplicates=True)
    return table


def events(table: pd.DataFrame) -> list[tuple[float, float, str]]:
    """Runs of windows with one label, as (start, end, label)."""
    runs: list[tuple[float, float, str]] = []
    for (start, end), label in zip(table.index, table.iloc[:, 0], strict=True):
        if runs and runs[-1][2] == label:
            start = runs.pop()[0]
        runs.append((start, end, label))
    return [run for run in runs if run[2]]


def write_audacity(path: Path, table: pd.DataFrame) -> None:
    """A label track, for File > Import > Labels."""
    write_text(
        path, "".join(f"{start:.3f}\t{end:.3f}\t{label}\n" for start, end, label in events(table))
    )
