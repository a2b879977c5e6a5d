"""`earmark compare`."""

from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.out_folder import RECIPE
from earmark.errors import EarmarkError
from earmark.evaluation import predictions
from earmark.evaluation.event_board import gain, read_events, summary
from earmark.evaluation.event_fitting import scored_truth
from earmark.evaluation.leaderboard import CONSTANT
from earmark.evaluation.scores import constant_guess
from earmark.evaluation.truth import Truth, learnable_rows
from earmark.evaluation.verdict import warnings
from earmark.pipeline.recipe import read_yaml
from earmark.system.files import read_json
from earmark.system.terminal import console, print_table


def compare(outs: list[Path]) -> None:
    if len(outs) < 2:
        raise EarmarkError("Name two experiments or more.")
    names = [out.resolve().name for out in outs]
    if len(set(names)) < len(names):
        names = [f"{number}: {out}" for number, out in enumerate(outs, 1)]
    experiments = dict(zip(names, outs, strict=True))
    kinds = {Dataset.load(out).events is None for out in outs}
    if len(kinds) > 1:
        raise EarmarkError(
            "Some of these tag clips and others detect events, so no score compares."
        )
    scores, caption = (score_differences if kinds.pop() else event_differences)(experiments)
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


def event_differences(experiments: dict[str, Path]) -> tuple[pd.DataFrame, str]:
    """Scores on the recordings whose name, audio and events are the same everywhere."""
    found, scored, facts = {}, [], []
    for name, out in experiments.items():
        if not (out / "events" / "oof.csv").exists():
            raise EarmarkError(f"{out} has no finished blend to compare.")
        dataset, found[name] = Dataset.load(out), read_events(out / "events" / "oof.csv")
        folds = next(iter(read_json(out / "ensemble" / "blend.json")["folds"].values()))
        rows, truth = scored_truth(dataset, dataset.train.index[dataset.train["fold"].isin(folds)])
        events = {fname: own.to_csv(index=False) for fname, own in truth.groupby("fname")}
        facts.append(
            {(fname, sound, events.get(fname)) for fname, sound in rows["audio_id"].items()}
        )
        scored.append((rows, truth))
    if not (shared := sorted(fact[0] for fact in set.intersection(*facts))):
        raise EarmarkError("These experiments share no annotated recording, so no score compares.")
    rows, truth = scored[0][0].loc[shared], scored[0][1]
    first, table = next(iter(found.values())), {}
    for name, own in found.items():
        table[name] = summary(own, truth, rows)[0].drop(["low", "high", "macro F1"]).to_dict()
        table[name] |= {} if own is first else gain(own, first, truth, rows)
    caption = (
        f"First blends, out of fold, on {len(shared):,} shared recordings. "
        "Gains in event F1 are over the first row."
    )
    return pd.DataFrame(list(table.values()), list(table)), caption
