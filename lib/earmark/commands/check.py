"""`earmark check`."""

from collections.abc import Sequence
from pathlib import Path

from earmark.data.findings import remarks, summary
from earmark.data.reading import read_dataset, read_layout
from earmark.errors import EarmarkError
from earmark.runner.progress import listening
from earmark.runner.recipe import data_settings
from earmark.system.terminal import console, print_facts, printable


def check(data: str, csv: Path | None, changes: Sequence[str]) -> None:
    settings = data_settings(changes)
    layout = read_layout(data, settings.data)
    if csv and csv.exists() and csv.resolve().is_relative_to(layout.root.resolve()):
        raise EarmarkError(f"--csv would overwrite {csv}, in the data folder. Name another file.")
    console.print(f"The labels of {len(layout.listings):,} files are in order. Listening to each:")
    with listening() as progress:
        dataset = read_dataset(layout, settings.data, fold_count=settings.folds, progress=progress)
    print_facts(summary(dataset))
    for line in remarks(dataset) or ["No problems found."]:
        console.print(printable(line))
    if csv:
        dataset.write_clips(csv)
