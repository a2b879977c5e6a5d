"""Where every notebook starts: an output folder and its clip table."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earmark.data.dataset import Dataset
from earmark.data.published import data_name
from earmark.parameters import parameters_in
from earmark.store.out import RECIPE, STEP_VARIABLE
from earmark.store.provenance import provenance
from earmark.system import shipped


@dataclass(frozen=True)
class Experiment:
    out: Path
    dataset: Dataset
    parameters: dict[str, Any]

    @property
    def is_runners(self) -> bool:
        """Whether `earmark run` made this folder."""
        return (self.out / RECIPE).exists()

    def provenance(self) -> dict[str, Any]:
        return provenance(self.parameters, self.dataset.fingerprint, self.parameters.get("seed", 0))


def by_hand() -> bool:
    """Whether a person runs this notebook, in Jupyter or with papermill, and not the runner."""
    return STEP_VARIABLE not in os.environ


def open_experiment(out: str, data: str, *, notebook: dict[str, Any]) -> Experiment:
    """The experiment in `out`, made from `data` if it is new. `notebook` is the caller's globals().

    With neither, it is the demo data in outputs/notebook-demo.
    """
    parameters = parameters_in(notebook)
    default = shipped.outputs_folder() / f"notebook-{data_name(data) if data else 'demo'}"
    folder = Path(out).expanduser().absolute() if out else default
    if by_hand():
        from earmark.standalone import prepare

        prepare(folder, data or ("" if out else "demo"))
    return Experiment(folder.resolve(), Dataset.load(folder), parameters)
