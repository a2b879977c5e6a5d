"""Scores of members and blends side by side, as metrics.json keeps them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.scoring import predictions
from earmark.scoring.blend import Blend, blend
from earmark.scoring.members import Member
from earmark.scoring.metrics import Truth, main_metric, oof_scores, scores_on_test
from earmark.scoring.submission import submission, write_submission
from earmark.system.files import read_json, write_json

BLEND_PRODUCTS = ("metrics.json", "submission.csv", "submissions", "ensemble")
Specs = Mapping[str, Mapping[str, Any]]


def tables(
    members: Mapping[str, Member], part: str, pooling: str | None = None
) -> dict[str, pd.DataFrame]:
    """Each member's "oof" or "test" table."""
    return {name: member.table(part, pooling) for name, member in members.items()}


def make_blends(dataset: Dataset, members: Mapping[str, Member], specs: Specs) -> dict[str, Blend]:
    return {
        name: blend(
            dataset,
            tables(members, "oof", spec.get("pooling")),
            spec["weights"],
            fitted=spec.get("fitted", False),
        )
        for name, spec in specs.items()
    }


def by_fold(dataset: Dataset, members: Mapping[str, Member]) -> pd.DataFrame:
    """The headline score of each member (rows) on each fold (columns)."""
    rows = {}
    for name, oof in tables(members, "oof").items():
        folds = dataset.train["fold"].loc[oof.index]
        parts = {
            fold: Truth.headline(dataset, folds.index[folds == fold]) for fold in sorted(set(folds))
        }
        rows[name] = {f"fold {fold}": truth.score(oof) for fold, truth in parts.items()}
    return pd.DataFrame(rows).T


def member_scores(dataset: Dataset, members: Mapping[str, Member]) -> pd.DataFrame:
    rows = {
        name: oof_scores(dataset, member.table("oof")) | {"seconds": member.seconds}
        for name, member in members.items()
    }
    return pd.DataFrame(rows).T.sort_values(
        main_metric(dataset.multilabel), ascending=False, kind="stable"
    )


def against_best(
    dataset: Dataset, members: Mapping[str, Member], blends: Mapping[str, Blend]
) -> pd.DataFrame:
    """Each blend's gain over the best of its own members, on the same clips."""
    oofs, rows = tables(members, "oof"), {}
    for name, made in blends.items():
        truth = Truth.headline(dataset, made.oof.index)
        scores = {member: truth.score(oofs[member]) for member in made.powers}
        best = max(scores, key=scores.__getitem__)
        gain = truth.gain(made.oof, over=oofs[best])
        rows[name] = {
            truth.metric: truth.score(made.oof),
            "best member": best,
            "its score": scores[best],
        }
        rows[name] |= {"gain": gain.value, "low": gain.low, "high": gain.high}
        rows[name]["verdict"] = gain.verdict
    return pd.DataFrame.from_dict(rows, "index")


def publish(
    out: Path,
    dataset: Dataset,
    members: Mapping[str, Member],
    blends: Mapping[str, Blend],
    specs: Specs,
) -> None:
    """Write every blend's submission, the first blend's tables, and metrics.json."""
    scores: dict[str, Any] = {"members": {}, "blends": {}}
    for name, member in members.items():
        scores["members"][name] = oof_scores(dataset, member.table("oof"))
        scores["members"][name] |= scores_on_test(dataset, member.table("test"))
        scores["members"][name] |= {"seconds": member.seconds}
    for index, (name, made) in enumerate(blends.items()):
        pooling = specs[name].get("pooling")
        test = made.of(tables(members, "test", pooling))
        scores["blends"][name] = oof_scores(dataset, made.oof) | scores_on_test(dataset, test)
        scores["blends"][name] |= {"seconds": sum(members[m].seconds for m in made.powers)}
        if len(test):
            for path in [f"submissions/{name}.csv", "submission.csv"][: 1 if index else 2]:
                write_submission(out / path, submission(dataset, test))
        if not index:
            predictions.write(out / "ensemble" / "oof.csv", made.oof)
            if len(test):
                predictions.write(out / "ensemble" / "test.csv", test)
            folds = {member: members[member].folds for member in members}
            recipe = {"name": name, "powers": made.powers, "pooling": pooling, "folds": folds}
            write_json(out / "ensemble" / "blend.json", recipe)
    truth = Truth.headline(dataset, next(iter(blends.values())).oof.index)
    verified = "verified " if 0 < dataset.train["verified"].mean() < 1 else ""
    about = {"metric": truth.metric, "scored_on": f"{len(truth.names):,} {verified}clips"}
    write_json(out / "metrics.json", about | scores)


def leaderboard(out: Path) -> pd.DataFrame:
    """Blends, then members from best to worst. Empty until the experiment has finished."""
    saved = read_json(out / "metrics.json")
    if not saved:
        return pd.DataFrame()
    members = sorted(saved["members"].items(), key=lambda item: -item[1][saved["metric"]])
    rows = {f"blend: {name}": scores for name, scores in saved["blends"].items()} | dict(members)
    return pd.DataFrame(list(rows.values()), list(rows))


def caption(out: Path) -> str:
    saved = read_json(out / "metrics.json")
    return (
        f"Out-of-fold scores on {saved['scored_on']}; low and high bound a 95% interval. "
        "Time is training, summed over folds."
    )
