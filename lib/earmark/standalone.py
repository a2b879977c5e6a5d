"""What the runner would have prepared, for notebooks that are run by hand."""

from pathlib import Path

from earmark.data.dataset import Dataset
from earmark.data.options import DataOptions
from earmark.data.reading import read_dataset, read_layout
from earmark.errors import EarmarkError
from earmark.runtime.listing import EXPERIMENT_MARKER
from earmark.store.out import RECIPE, claimed, require_usable
from earmark.system.terminal import console


def prepare(out: Path, data: str) -> None:
    """Write the clip table of `data` into `out`. Without `data`, a table that is there stands."""
    if not data and (out / EXPERIMENT_MARKER).exists():
        return
    layout = read_layout(data or "demo", DataOptions())
    if (out / RECIPE).exists():
        if Dataset.load(out).root != layout.root.resolve():
            raise EarmarkError(f"{out} is an experiment on other data. Choose another `out`.")
        return
    require_usable(out, layout.root)
    dataset = read_dataset(layout, DataOptions())
    with claimed(out, wait=60):
        dataset.save(out)


def train_demo_members(out: Path) -> None:
    """Give an analysis notebook that was opened on its own two quick members to look at."""
    from earmark.runner.run import run

    print("No members were named, so two small ones are trained on the demo data (once).")
    with console.capture():
        run("sketch", "demo", out, train_only=True)
