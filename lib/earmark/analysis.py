"""Where the analysis notebooks start: trained members, and a safe place for conclusions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earmark.experiment import Experiment, by_hand, open_experiment
from earmark.scoring.members import Member, gather
from earmark.system import shipped


@dataclass(frozen=True)
class Analysis:
    """`results` is OUT itself, or OUT/by-hand when a person reruns this on the runner's OUT."""

    experiment: Experiment
    members: dict[str, Member]
    results: Path


def open_analysis(
    out: str, data: str, names: list[str], folds: list[int], *, notebook: dict[str, Any]
) -> Analysis:
    """The named members, or all that are whole. With no `out` or `data`, two demo members."""
    if not out and not data:
        from earmark.standalone import train_demo_members

        out = str(shipped.outputs_folder() / "notebook-analysis")
        train_demo_members(Path(out))
    experiment = open_experiment(out, data, notebook=notebook)
    results = experiment.out
    if by_hand() and (results / "steps" / "05_ensemble").exists():
        results /= "by-hand"
        print("The runner's results are left as they are. This notebook writes into OUT/by-hand.")
    return Analysis(experiment, gather(experiment.out, experiment.dataset, names, folds), results)
