"""`earmark compare`."""

from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.out_folder import RECIPE
from earmark.errors import EarmarkError
from earmark.evaluation.leaderboard import CONSTANT, no_better_than_constant
from earmark.evaluation.targets import target_of
from earmark.pipeline.finished import require_current_blend
from earmark.pipeline.recipe import read_yaml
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

    recipes: dict[str, Any] = {name: {"members": {}} for name in experiments}
    for name, out in experiments.items():
        if (out / RECIPE).exists():
            recipes[name] = read_yaml((out / RECIPE).read_text("utf-8"), RECIPE)
    trained = [
        {k for k, settings in own["members"].items() if settings} for own in recipes.values()
    ]
    shared, columns = set.intersection(*trained), {}
    for name, own in recipes.items():
        members = {k: v if k in shared else v["notebook"] for k, v in own["members"].items() if v}
        own |= {"members": members, "description": "", "metric": own.get("metric") or "-"}
        own["data fingerprint"] = Dataset.load(experiments[name]).fingerprint[:8]
        columns[name] = pd.json_normalize(own).astype(object).iloc[0].map(str)
    table = pd.DataFrame(columns).fillna("-")
    return table[table.nunique(axis=1) > 1]


def score_differences(experiments: dict[str, Path]) -> tuple[pd.DataFrame, str]:
    """Scores on the clips whose name, audio and answer are the same everywhere, and a caption.

    The metric is the first experiment's.
    """
    targets, oofs = [], {}
    for name, out in experiments.items():
        whole = target_of(Dataset.load(out))
        if not (out / "ensemble" / "blend.json").exists():
            raise EarmarkError(f"{out} has no finished blend to compare.")
        require_current_blend(out)
        own, oofs[name] = whole.saved(out)
        targets.append(own)
    if len(kinds := dict.fromkeys(own.kind for own in targets)) > 1:
        raise EarmarkError(f"Scores of {' and of '.join(kinds)} can't be compared.")
    if not (shared := set.intersection(*(own.answers() for own in targets))):
        raise EarmarkError(
            "These experiments differ in their classes or clips, so no score compares."
        )
    target, first = targets[0].on(sorted(answer[0] for answer in shared)), next(iter(oofs.values()))
    shown = list(dict.fromkeys([target.metric, *target.compared]))
    rows = {name: target.scores(oof) for name, oof in oofs.items()}
    if constant := target.constant_scores():
        rows[CONSTANT] = constant
    gains = {name: target.gain(oof, over=first) for name, oof in oofs.items() if oof is not first}
    caption = [
        *no_better_than_constant(target, oofs),
        f"First blends, out of fold, on the {target.scored_on} that they share. "
        f"Gains in {target.metric_title} are over the first row.",
    ]
    table = pd.DataFrame.from_dict(rows, "index")[shown]
    return table.join(pd.DataFrame.from_dict(gains, "index")), "\n".join(caption)
