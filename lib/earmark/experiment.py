"""Where every notebook starts: an output folder and its clip table."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earmark.data.dataset import Dataset
from earmark.data.options import DataOptions
from earmark.data.out_folder import RECIPE, STEP_VARIABLE, claimed, require_usable
from earmark.errors import EarmarkError
from earmark.inference.listing import is_experiment
from earmark.readers.published import data_name
from earmark.system import shipped
from earmark.training.cell_log import CellLog
from earmark.training.provenance import provenance


@dataclass(frozen=True)
class Experiment:
    out: Path
    dataset: Dataset
    cells: CellLog

    @property
    def is_runners(self) -> bool:
        """Whether `earmark run` made this folder."""
        return (self.out / RECIPE).exists()

    def provenance(self) -> dict[str, Any]:
        used = self.cells.used()
        return provenance(used, self.dataset.fingerprint, used.get("seed", 0))


def is_interactive() -> bool:
    """Whether a person runs this notebook, in Jupyter or with papermill, and not the runner."""
    return STEP_VARIABLE not in os.environ


def own_folder(data: str) -> Path:
    """Where notebooks that are given no `out` keep their work on this data."""
    return shipped.outputs_folder() / f"notebook-{data_name(data) if data else 'demo'}"


def open_experiment(out: str, data: str, *, notebook: dict[str, Any]) -> Experiment:
    """The experiment in `out`, made from `data` if it is new. `notebook` is the caller's globals().

    With neither, it is the demo data in outputs/notebook-demo.
    """
    cells = CellLog.of(notebook)
    notebook.update(cells.current())
    folder = (Path(out).expanduser() if out else own_folder(data)).resolve()
    if is_interactive() and (data or not out):
        _write_clip_table(folder, data or "demo")
    elif not is_experiment(folder):
        above = Path("..") / out
        hint = f" Did you mean {str(above)!r}?" if is_experiment(above) else ""
        raise EarmarkError(
            f"out = {out!r} is no experiment: it means {folder}, since this notebook runs in "
            f"{Path.cwd()}.{hint} To start a new experiment there, set `data` too."
        )
    return Experiment(folder, Dataset.load(folder), cells)


def _write_clip_table(out: Path, data: str) -> None:
    """What the runner would have prepared. Its own experiments keep theirs."""
    from earmark.readers.reading import read_dataset, read_layout

    layout = read_layout(data, DataOptions())
    if (out / RECIPE).exists() and is_experiment(out):
        if Dataset.load(out).root != layout.root.resolve():
            raise EarmarkError(f"{out} is an experiment on other data. Choose another `out`.")
        return
    require_usable(out, layout.root)
    dataset = read_dataset(layout, DataOptions())
    with claimed(out, wait=60):
        dataset.save(out)
