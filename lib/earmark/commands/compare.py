"""`earmark compare`."""

from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.runner.recipe import read_yaml
from earmark.scoring import predictions
from earmark.scoring.leaderboard import CONSTANT
from earmark.scoring.metrics import constant_guess
from earmark.scoring.truth import Truth, learnable_rows
from earmark.scoring.verdict import warnings
from earmark.store.out import RECIPE
from earmark.system.terminal import console, print_table


def compare(outs: list[Path]) -> None:
    if len(outs) < 2:
        raise EarmarkError("Name two experiments or more.")
    names = [out.resolve().name for out in outs]
    if len(set(names)) < len(names):
        names = [f"{number}: {out}" for number, out in enumerate(outs, 1)]
    experiments = dict(zip(names, outs, strict=True))
    scores, caption = score_differences(experiments)
    differing = parameter_differences(experiments)
    if len(differing):
        print_table(differing, "Parameters that differ:")
    else:
        console.print("The parameters are the same.")
    print_table(scores, caption)


def parameter_differences(experiments: dict[str, Path]) -> pd.DataFrame:
    """A member that an experiment lacks gets one row, not one for each of its settings."""

    def flat(tree: Any, prefix: str = "") -> dict[str, str]:
        if not isinstance(tree, dict) or not tree:
            return {prefix[:-1]: str(tree)}
        return {
            k: v for key, part in tree.items() for k, v in flat(part, f"{prefix}{key}.").items()
        }

    recipes: dict[str, Any] = {
        name: read_yaml((out / RECIPE).read_text("utf-8"), RECIPE)
        if (out / RECIPE).exists()
        else {"members": {}}
        for name, out in experiments.items()
    }
    trained = {
        name: {member: settings for member, settings in recipe["members"].items() if settings}
        for name, recipe in recipes.items()
    }
    shared = set.intersection(*map(set, trained.values()))
    for name, recipe in recipes.items():
        recipe["members"] = {
            k: v if k in shared else v["notebook"] for k, v in trained[name].items()
        }
        recipe |= {
            "description": "",
            "metric": recipe.get("metric") or "-",
            "data fingerprint": Dataset.load(experiments[name]).fingerprint[:8],
        }
    table = pd.DataFrame({name: flat(recipe) for name, recipe in recipes.items()}).fillna("-")
    return table[table.nunique(axis=1) > 1]


def score_differences(experiments: dict[str, Path]) -> tuple[pd.DataFrame, str]:
    """Scores on the clips whose name, audio and label are the same everywhere, and a caption.

    The metric is the first experiment's.
    """
    datasets, oofs = {name: Dataset.load(out) for name, out in experiments.items()}, {}
    for name, out in experiments.items():
        if not (out / "ensemble" / "oof.csv").exists():
            raise EarmarkError(f"{out} has no finished blend to compare.")
        oofs[name] = predictions.read(out / "ensemble" / "oof.csv")
    first, *_ = experiments
    facts = [
        learnable_rows(datasets[k], oof.index)[["audio_id", "label"]] for k, oof in oofs.items()
    ]
    shared = set.intersection(*(set(rows.itertuples(name=None)) for rows in facts))
    if not shared or any(
        dataset.classes != datasets[first].classes for dataset in datasets.values()
    ):
        raise EarmarkError(
            "These experiments differ in their classes or clips, so no score compares."
        )
    truth = Truth.headline(datasets[first], pd.Index(sorted(row[0] for row in shared)))
    rows: dict[str, dict[str, Any]] = {}
    for name, oof in oofs.items():
        rows[name] = {truth.metric: truth.score(oof), "accuracy": truth.score(oof, "accuracy")}
        if name != first:
            gain = truth.gain(oof, over=oofs[first])
            rows[name] |= {
                "gain": gain.value,
                "low": gain.low,
                "high": gain.high,
                "verdict": gain.verdict,
            }
    rows[CONSTANT] = {
        metric: truth.score(constant_guess(datasets[first], truth.names, metric), metric)
        for metric in (truth.metric, "accuracy")
    }
    caption = [
        *warnings(datasets[first], truth, oofs),
        f"First blends, out of fold, on {len(truth.names):,} shared clips. "
        "Gains are over the first row.",
    ]
    return pd.DataFrame(list(rows.values()), list(rows)), "\n".join(caption)
