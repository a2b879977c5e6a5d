"""Where the analysis notebooks start: trained members, and a safe place for their results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.out_folder import results_folder
from earmark.errors import EarmarkError, suggest
from earmark.evaluation import audit, leaderboard, predictions
from earmark.evaluation.members import Member, gather
from earmark.evaluation.targets import Blend, Target, Weights, target_of
from earmark.experiment import Experiment, is_interactive, open_experiment, trained_experiments
from earmark.system import shipped
from earmark.system.terminal import console

DEMOS = {
    "classes": ("sketch", "demo", []),
    "numbers": ("sketch", "demo-numbers", []),
    "events": ("quick", "demo-events", ["steps=100", "folds=2"]),
}


@dataclass(frozen=True)
class Analysis:
    """An experiment's trained members, and the target that scores them.

    `members` maps names to members, whose `table("oof")` and `table("test")` are probabilities by
    file name. `results` is OUT, or OUT/by-hand when a person runs this on the runner's OUT.
    """

    experiment: Experiment
    target: Target
    members: dict[str, Member]
    results: Path
    _blends: dict[str, Blend] = field(default_factory=dict)

    @property
    def dataset(self) -> Dataset:
        return self.experiment.dataset

    def blend(
        self, weights: Weights | None = None, fitted: bool = False, pooling: str | None = None
    ) -> Blend:
        """Blend the members that `weights` names, or all of them. Has `weights`, `oof` and `test`.

        If `fitted`, each fold's predictions get weights that were fitted on the other folds.
        """
        weights = weights or dict.fromkeys(self.members, 1.0)
        for name in weights.keys() - self.members.keys():
            raise EarmarkError(f"There is no member {name!r}. {suggest(name, list(self.members))}")
        shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        spec = shares, fitted and len(shares) > 1, pooling
        if repr(spec) not in self._blends:
            self._blends[repr(spec)] = self.target.blend(self.members, *spec)
        return self._blends[repr(spec)]

    def as_blend(
        self, weights: Weights, oof: pd.DataFrame, test: pd.DataFrame, pooling: str | None = None
    ) -> Blend:
        """Tables of probabilities that you blended yourself, in the form that `save` takes."""
        for table in (oof, test):
            predictions.table(
                table.index, self.dataset.classes, table.to_numpy(), numeric=self.dataset.numeric
            )
        return Blend({name: float(weight) for name, weight in weights.items()}, oof, test, pooling)

    def save(self, blends: Mapping[str, Blend]) -> tuple[pd.DataFrame, str]:
        """Write the blends' tables, submissions and metrics.json. `predict` uses the first blend.

        Returns the leaderboard, and a paragraph on what it shows.
        """
        alone = {name: self.blend({name: 1}) for name in self.members}
        leaderboard.publish(self.results, self.target, self.members, alone, blends)
        return leaderboard.leaderboard(self.results), leaderboard.caption(self.results)

    def save_suspects(self, oof: pd.DataFrame, keep: bool = False) -> tuple[pd.DataFrame, Path]:
        """List the clips whose label `oof` doubts, likeliest mistake first, and write them.

        Returns the list and its file. With `keep`, earlier lists stay as they are.
        """
        suspects = audit.suspects(self.dataset, oof)
        return suspects, audit.write_suspects(self.results, suspects, in_use=keep)


def open_analysis(
    out: str = "",
    data: str = "",
    member_names: list[str] | None = None,
    only_folds: list[int] | None = None,
    *,
    notebook: dict[str, Any],
    kind: str = "",
) -> Analysis:
    """Open an experiment's trained members, to score and blend them.

    Args:
        out: The experiment's folder. With neither this nor `data`, it is the one that a notebook
            trained last, or else a small one that is trained now on the demo data.
        data: Without `out`, the data whose notebook experiment is meant.
        member_names: The members to use. By default, all that are trained.
        only_folds: The folds to use. By default, those that the members share.
        notebook: The notebook's `globals()`.
        kind: The kind of target that the notebook is written for, "classes", "numbers" or "events".
            By default, an experiment of any kind can be named.

    Returns:
        An `Analysis`. Its `target` has `score(oof)`, `interval(oof)` and `gain(oof, over)`.

    Example:
        analysis = em.open_analysis("outputs/quick-demo", notebook=globals())
        analysis.target.score(analysis.blend(fitted=True).oof)
    """
    experiment = open_trained(out, data, notebook=notebook, kind=kind or "classes")
    target, results = target_of(experiment.dataset), experiment.out
    if kind and target.kind != kind:
        raise EarmarkError(
            f"This notebook analyses {kind}, and {experiment.out} has {target.kind}. "
            f"Open {target.audit or target.ensemble} instead."
        )
    members = gather(experiment.out, experiment.dataset, member_names or [], only_folds or [])
    folds = next(iter(members.values())).folds
    if is_interactive():
        if (results / "steps" / target.ensemble).exists():
            results /= "by-hand"  # the runner's results are left as they are
        results = results_folder(results, folds)
        print(f"Analysing {experiment.out}. Results are saved in {results}.")
    trained = target.names[target.folds.isin(folds)]
    return Analysis(experiment, target.on(trained), members, results)


def open_trained(
    out: str, data: str, *, notebook: dict[str, Any], kind: str = "classes"
) -> Experiment:
    """The named experiment, or the one of this kind that was trained last, or a demo."""
    if not out and not data:
        own = (k for k in trained_experiments() if target_of(Dataset.load(k)).kind == kind)
        out = str(next(own, None) or _train_demo(*DEMOS[kind]))
    return open_experiment(out, data, notebook=notebook)


def _train_demo(recipe: str, data: str, changes: list[str]) -> Path:
    from earmark.pipeline.start import run

    print(f"No notebook has trained a member yet, so small ones are trained on {data}.")
    folder = shipped.outputs_folder() / f"notebook-analysis-{data}"
    with console.capture():
        return run(recipe, data, folder, changes, train_only=True)
