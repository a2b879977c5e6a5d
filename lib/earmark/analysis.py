"""Where the analysis notebooks start: trained members, and a safe place for conclusions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earmark.experiment import Experiment, by_hand, open_experiment, own_folder
from earmark.scoring.members import Member, gather
from earmark.store.out import PROVENANCE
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
        from earmark.runner.run import run

        print("No notebook has trained a member yet, so two small ones are trained on the demo.")
        place = shipped.outputs_folder() / "notebook-analysis"
        with console.capture():
            out = str(run("sketch", "demo", place, train_only=True))
    return open_experiment(out, data, notebook=notebook)


def open_analysis(
    out: str, data: str, names: list[str], folds: list[int], *, notebook: dict[str, Any]
) -> Analysis:
    """The named members, or all that share folds."""
    experiment = open_trained(out, data, notebook=notebook)
    results = experiment.out
    if by_hand() and (results / "steps" / "05_ensemble").exists():
        results /= "by-hand"
        print("The runner's results are left as they are. This notebook writes into OUT/by-hand.")
    if by_hand():
        print(f"Analysing {experiment.out}. Results are saved in {results}.")
    return Analysis(experiment, gather(experiment.out, experiment.dataset, names, folds), results)
