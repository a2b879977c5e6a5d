"""`earmark check`."""

from collections.abc import Sequence
from pathlib import Path

from earmark.pipeline.progress import decoding_bar
from earmark.pipeline.recipe import data_settings
from earmark.readers.reading import read_dataset, read_layout
from earmark.system import written
from earmark.system.terminal import print_facts, print_lines

KIND = "clip table"  # --csv replaces no other output of Earmark's


def check(data: str, csv: Path | None, changes: Sequence[str]) -> None:
    if csv:
        written.require_replaceable(csv, kind=KIND)
    settings = data_settings(changes)
    layout = read_layout(data, settings.data)
    files = len({row.path for row in layout.listings})
    print_lines([f"Read the labels of {files:,} files."])
    with decoding_bar() as progress:
        dataset = read_dataset(layout, settings.data, fold_count=settings.folds, progress=progress)
    print_facts(dataset.summary())
    print_lines(dataset.remarks() or ["No problems found."])
    if csv:
        dataset.write_clips(csv, KIND)
