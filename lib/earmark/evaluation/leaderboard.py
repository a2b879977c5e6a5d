"""Members and blends side by side: the tables that show them, and metrics.json that keeps them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.evaluation import metrics, predictions, scores, verdict
from earmark.evaluation.competition import headline_metric
from earmark.evaluation.ensemble import Blend, blend
from earmark.evaluation.event_metrics import EVENT_F1
from earmark.evaluation.members import Member, training_seconds
from earmark.evaluation.submission import has_submission, submission, write_submission
from earmark.evaluation.truth import Truth
from earmark.system.files import read_json, write_json

BLEND_PRODUCTS = ("metrics.json", "submission.csv", "submissions", "ensemble")
CONSTANT = "constant guess"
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
    oofs = tables(members, "oof")
    folds = dataset.train["fold"].loc[next(iter(oofs.values())).index]
    parts = {f"fold {k}": Truth.headline(dataset, rows.index) for k, rows in folds.groupby(folds)}
    scores = {k: [truth.score(oof) for oof in oofs.values()] for k, truth in parts.items()}
    return pd.DataFrame(scores, list(oofs))


def member_scores(dataset: Dataset, members: Mapping[str, Member]) -> pd.DataFrame:
    """The members and the constant guess, from best to worst."""
    oofs = tables(members, "oof")
    rows = {
        name: scores.oof_scores(dataset, oof) | {"seconds": training_seconds([members[name]])}
        for name, oof in oofs.items()
    }
    rows[CONSTANT] = scores.constant_scores(dataset, next(iter(oofs.values())).index)
    return _sorted(rows, headline_metric(dataset))


def against_best(
    dataset: Dataset, members: Mapping[str, Member], blends: Mapping[str, Blend]
) -> pd.DataFrame:
    """Each blend's gain over the best of its own members, on the same clips."""
    oofs, rows = tables(members, "oof"), {}
    for name, made in blends.items():
        truth = Truth.headline(dataset, made.oof.index)
        merits = {member: truth.sign * truth.score(oofs[member]) for member in made.powers}
        best = max(merits, key=merits.__getitem__)
        gain = truth.gain(made.oof, over=oofs[best])
        rows[name] = {
            truth.metric: truth.score(made.oof),
            "best member": best,
            "its score": truth.sign * merits[best],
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
    poolings = {name: specs[name].get("pooling") for name in blends}
    tests = {
        name: made.of(tables(members, "test", poolings[name])) for name, made in blends.items()
    }
    name, first = next(iter(blends.items()))
    predictions.write(out / "ensemble" / "oof.csv", first.oof)
    folds = {member: members[member].folds for member in members}
    recipe = {"name": name, "powers": first.powers, "pooling": poolings[name], "folds": folds}
    write_json(out / "ensemble" / "blend.json", recipe)
    if has_submission(dataset):
        predictions.write(out / "ensemble" / "test.csv", tests[name])
        for other, test in tests.items():
            table = submission(dataset, test)
            write_submission(out / "submissions" / f"{other}.csv", table)
            if other == name:
                write_submission(out / "submission.csv", table)
    record = json.dumps(_record(dataset, members, blends, tests))
    write_json(out / "metrics.json", json.loads(record, parse_constant=lambda _: None))  # no NaN


def _record(
    dataset: Dataset,
    members: Mapping[str, Member],
    blends: Mapping[str, Blend],
    tests: Mapping[str, pd.DataFrame],
) -> dict[str, Any]:
    first = next(iter(blends.values())).oof
    truth, ranking = Truth.headline(dataset, first.index), scores.main_metric(dataset.multilabel)

    def row(oof: pd.DataFrame, test: pd.DataFrame, *trained: str) -> dict[str, float]:
        seconds = training_seconds([members[name] for name in trained])
        found = scores.oof_scores(dataset, oof) | scores.scores_on_test(dataset, test)
        return found | {ranking: truth.score(oof, ranking), "seconds": seconds}

    constant = scores.constant_scores(dataset, first.index)
    constant[ranking] = truth.score(scores.constant_guess(dataset, first.index, ranking), ranking)
    oofs = tables(members, "oof")
    return {
        "metric": truth.metric,
        "scored_on": verdict.scored_on(dataset, truth),
        "members": {name: row(oofs[name], members[name].table("test"), name) for name in members},
        "blends": {name: row(b.oof, tests[name], *b.powers) for name, b in blends.items()},
        "constant_guess": constant,
        "unscored_classes": dataset.unscorable,
        "verdict": verdict.judge(dataset, oofs, {name: b.oof for name, b in blends.items()}),
        "by_class": truth.by_class(first).to_dict("index"),
        "confused_pairs": truth.confused_pairs(first).to_dict("records"),
    }


def leaderboard(out: Path) -> pd.DataFrame:
    """Blends, members and the constant guess, best first. Empty until the experiment finishes."""
    saved = read_json(out / "metrics.json")
    if not saved:
        return pd.DataFrame()
    rows = saved["members"] | {verdict.BLEND + name: row for name, row in saved["blends"].items()}
    rows |= {CONSTANT: saved["constant_guess"]} if "constant_guess" in saved else {}
    board = _sorted(rows, saved["metric"])
    return board.drop(columns={"map3", "lwlrap"} - {saved["metric"]}, errors="ignore")


def _sorted(rows: Mapping[str, Mapping[str, float]], metric: str) -> pd.DataFrame:
    board = pd.DataFrame(list(rows.values()), list(rows), dtype=float)
    falling = metric == EVENT_F1 or metrics.find(metric).sign > 0
    return board.sort_values(metric, ascending=not falling, kind="stable")


def legend(out: Path) -> str:
    """How to read the leaderboard."""
    return (
        f"Out-of-fold scores on {read_json(out / 'metrics.json')['scored_on']}; low and high bound "
        "a 95% interval. Time is training, summed over folds, with any pretraining."
    )


def caption(out: Path) -> str:
    """What the leaderboard shows and how to read it, a sentence on each line."""
    said = read_json(out / "metrics.json").get("verdict", {})
    return "\n".join([*said.get("answer", []), *said.get("warnings", []), legend(out)])
