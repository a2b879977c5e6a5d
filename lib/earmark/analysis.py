"""Where the analysis notebooks start: trained members, and a safe place for conclusions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earmark.data.out_folder import PROVENANCE
from earmark.errors import EarmarkError
from earmark.evaluation.members import Member, gather
from earmark.experiment import Experiment, is_interactive, open_experiment, own_folder
from earmark.system import shipped
from earmark.system.terminal import console


@dataclass(frozen=True)
class Analysis:
    """`results` is OUT itself, or OUT/by-hand when a person reruns this on the runner's OUT."""

    experiment: Experiment
    members: dict[str, Member]
    results: Path


def open_trained(out: str, data: str, *, notebook: dict[str, Any]) -> Experiment:
    """With no `out` or `data`, what the training notebooks made on their own defaults.

    Where they have made nothing yet, two small members are trained.
    """
    if not out and not data and not any(own_folder(data).glob(f"members/*/fold*/{PROVENANCE}")):
        from earmark.pipeline.start import run

        print("No notebook has trained a member yet, so two small ones are trained on the demo.")
        place = shipped.outputs_folder() / "notebook-analysis"
        with console.capture():
            out = str(run("sketch", "demo", place, train_only=True))
    return open_experiment(out, data, notebook=notebook)


def open_analysis(
    out: str,
    data: str,
    names: list[str],
    folds: list[int],
    *,
    notebook: dict[str, Any],
    events: bool = False,
) -> Analysis:
    """The named members, or all that share folds. `events` is for a notebook about detectors."""
    if events and not out and not data:
        out = _event_demo()
    experiment = open_trained(out, data, notebook=notebook)
    if events != (experiment.dataset.events is not None):
        fitting = "04_oof_analysis and 05_ensemble" if events else "11_event_analysis"
        raise EarmarkError(f"This data has {'no ' * events}event times. Analyse it with {fitting}.")
    results = experiment.out
    if (
        is_interactive()
        and (results / "steps" / ("11_event_analysis" if events else "05_ensemble")).exists()
    ):
        results /= "by-hand"
        print("The runner's results are left as they are. This notebook writes into OUT/by-hand.")
    if is_interactive():
        print(f"Analysing {experiment.out}. Results are saved in {results}.")
    return Analysis(experiment, gather(experiment.out, experiment.dataset, names, folds), results)


def _event_demo() -> str:
    """What a training notebook made of demo-events, or else a brief training on it."""
    if any((own := own_folder("demo-events")).glob(f"members/*/fold*/{PROVENANCE}")):
        return str(own)
    from earmark.pipeline.start import run

    print("No notebook has trained a detector yet, so a small one is trained on demo-events.")
    place, changes = shipped.outputs_folder() / "notebook-event-analysis", ["steps=100", "folds=2"]
    with console.capture():
        return str(run("quick", "demo-events", place, changes, train_only=True))
