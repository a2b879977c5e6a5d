"""Where every notebook starts: an output folder and its clip table."""

import multiprocessing
import os
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from earmark.data.dataset import Dataset
from earmark.data.options import DataOptions
from earmark.data.out_folder import PROVENANCE, RECIPE, STEP_VARIABLE, claimed, require_usable
from earmark.errors import EarmarkError
from earmark.inference.listing import is_experiment
from earmark.parameters import explain
from earmark.readers.published import data_name
from earmark.system import shipped
from earmark.system.files import cache_path, digest, read_json, write_json
from earmark.training import cell_log, tracebacks
from earmark.training.provenance import provenance

SETTINGS = "steps/data-settings.json"


@dataclass(frozen=True)
class Experiment:
    """`out` is the output folder, and `dataset` has the clip table, its classes and its folds."""

    out: Path
    dataset: Dataset
    cells: cell_log.CellLog

    @property
    def is_runners(self) -> bool:
        """Whether `earmark run` made this folder."""
        return (self.out / RECIPE).exists()

    def provenance(self) -> dict[str, Any]:
        """The parameter values that were used, with the versions, the hardware and the date."""
        used, _ = self.cells.used()
        return provenance(used, self.dataset.fingerprint, used.get("seed", 0))


def is_interactive() -> bool:
    """Whether a person runs this notebook, in Jupyter or with papermill, and not `earmark run`."""
    return STEP_VARIABLE not in os.environ


def own_folder(data: str) -> Path:
    """Where notebooks that are given no `out` keep their work on this data."""
    return shipped.outputs_folder() / f"notebook-{data_name(data) if data else 'demo'}"


def last_trained_note() -> Path:
    """The file that names the experiment last trained by hand here, wherever its `out` is."""
    return cache_path("fetched", f"last-trained-{digest(str(shipped.outputs_folder()))}.json")


def trained_experiments() -> list[Path]:
    """The experiments in outputs/, and the last one trained by hand: the latest trained first."""
    folders = [*shipped.outputs_folder().glob("*"), *read_json(last_trained_note()).values()]
    records = [path for out in folders for path in Path(out).glob(f"members/*/fold*/{PROVENANCE}")]
    records.sort(key=os.path.getmtime, reverse=True)
    return list(dict.fromkeys(path.parents[3].resolve() for path in records))


def open_experiment(
    out: str, data: str, *, notebook: dict[str, Any], settings: Mapping[str, Any] | None = None
) -> Experiment:
    """Open an experiment's folder. In Jupyter, first make its clip table and folds from `data`.

    Args:
        out: The output folder. If empty, it is outputs/notebook-<name of the data>.
        data: A folder of recordings, or a name such as "esc10". If empty, it is the data of `out`,
            or else the demo.
        notebook: The notebook's `globals()`. Its parameters are checked and recorded.
        settings: The `data.` keys of a recipe, such as {"columns.label": "species"}. The folder
            remembers them for other notebooks. Under `earmark run`, the recipe's are used.

    Returns:
        The experiment, with `.out` and `.dataset`.

    Example:
        experiment = em.open_experiment(out, data, notebook=globals())
    """
    warnings.filterwarnings("ignore", "IProgress not found")
    if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) is None:
        multiprocessing.set_start_method("fork")  # a DataLoader's workers need the cells' classes
    for name, value in {"out": out, "data": data}.items():
        if not isinstance(value, str | os.PathLike):
            raise EarmarkError(
                f"`{name}` should be a folder's name, but its type is {type(value).__name__}. "
                "If another cell has reused the name, run the parameters cell again."
            )
    out, data = os.fspath(out), os.fspath(data)
    if cell_log.KEY not in notebook:
        notebook[cell_log.KEY] = cell_log.CellLog(notebook)
    if "get_ipython" in notebook:
        notebook["get_ipython"]().set_custom_exc((Exception,), tracebacks.show_own_frames)
    notebook[cell_log.KEY].check(out=out, data=data)
    folder = (Path(out).expanduser() if out else own_folder(data)).resolve()
    if not data and out and not is_experiment(folder):
        above = Path("..") / out
        hint = f" Did you mean {str(above)!r}?" if is_experiment(above) else ""
        raise EarmarkError(
            f"out = {out!r} is not an experiment. It means {folder}, since this notebook runs in "
            f"{Path.cwd()}.{hint} To start a new experiment there, set `data` too."
        )
    if is_interactive() and (data or not out):
        _write_clip_table(folder, data or "demo", settings)
    elif is_interactive() and settings and settings != read_json(folder / SETTINGS):
        raise EarmarkError("New `settings` mean reading the data again, so set `data` too.")
    return Experiment(folder, Dataset.load(folder), notebook[cell_log.KEY])


def _write_clip_table(out: Path, data: str, settings: Mapping[str, Any] | None) -> None:
    """Prepare what `earmark run` would have. Its own experiments keep the table that they have."""
    from earmark.readers.published import locate
    from earmark.readers.reading import read_dataset, read_layout

    if (out / RECIPE).exists() and is_experiment(out):
        root, named = Dataset.load(out).root, locate(data)[0].resolve()
        if not (root.is_relative_to(named) or named.is_relative_to(root)):
            raise EarmarkError(f"{out} is an experiment on other data. Choose another `out`.")
        return
    settings = read_json(out / SETTINGS) if settings is None else settings
    options = _data_options(settings)
    layout = read_layout(data, options)
    require_usable(out, layout.root)
    dataset = read_dataset(layout, options)
    with claimed(out, wait=60):
        for sentence in dataset.save(out):
            print(sentence)
        if settings or (out / SETTINGS).exists():
            write_json(out / SETTINGS, dict(settings))


def _data_options(settings: Mapping[str, Any]) -> DataOptions:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        group, _, name = key.removeprefix("data.").rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    try:
        return DataOptions(**nested)
    except ValidationError as error:
        raise EarmarkError(explain("settings", error)) from None
