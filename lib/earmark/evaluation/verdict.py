"""What the scores come to, in plain sentences: who won, whether it is luck, and what to submit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import format_list
from earmark.evaluation.scores import constant_guess
from earmark.evaluation.truth import Truth
from earmark.system.terminal import heading

BLEND = "blend: "
Tables = Mapping[str, pd.DataFrame]


def scored_on(dataset: Dataset, truth: Truth) -> str:
    verified = dataset.train["verified"]
    is_subset = not verified.all() and verified.loc[truth.names].any()
    return f"{len(truth.names):,} {'verified ' * bool(is_subset)}clips"


def judge(dataset: Dataset, members: Tables, blends: Tables) -> dict[str, Any]:
    """The verdict on these out-of-fold tables. A blend that equals another row is no rival."""
    oofs = dict(members)
    for name, oof in blends.items():
        if not any(np.allclose(oof, other.loc[oof.index], atol=1e-5) for other in oofs.values()):
            oofs[BLEND + name] = oof
    truth = Truth.headline(dataset, next(iter(oofs.values())).index)
    merits = {name: truth.sign * truth.score(oof) for name, oof in oofs.items()}
    winner, *others = sorted(merits, key=lambda name: -merits[name])
    best = max(blends, key=lambda name: truth.sign * truth.score(blends[name]))
    file = "submission.csv" if best == next(iter(blends)) else f"submissions/{best}.csv"

    answer = []
    if not np.isnan(merits[winner]):
        found = truth.estimate(oofs[winner])
        answer.append(
            f"{_subject(winner)} scores{' best:' * bool(others)} {heading(truth.metric)} "
            f"{found.value:.3f} ({found.low:.3f} to {found.high:.3f}) "
            f"on {scored_on(dataset, truth)}."
        )
        best_member = [name for name in others if name in members and winner not in members]
        for name in dict.fromkeys(others[:1] + best_member[:1]):
            answer.append(_lead(truth, oofs[winner], oofs[name], _named(name)))
        constant = constant_guess(dataset, truth.names, truth.metric)
        if merits[winner] > truth.sign * truth.score(constant):
            answer.append(_lead(truth, oofs[winner], constant, "a constant guess"))
        if len(members) > 2:
            answer.append(
                f"The best of {len(oofs)} was chosen on these clips, so its score is optimistic."
            )
    if len(dataset.test):
        answer.append(f"Submit {file}, from the {best} blend.")
        if truth.gain(oofs[winner], over=blends[best]).low > 0:
            answer.append(f"Better still, add a blend of {winner} alone to the recipe.")
    return {
        "winner": None if np.isnan(merits[winner]) else winner,
        "submit": file if len(dataset.test) else None,
        "answer": answer,
        "warnings": warnings(dataset, truth, oofs),
    }


def warnings(dataset: Dataset, truth: Truth, oofs: Tables) -> list[str]:
    """Models that don't beat the constant guess, and classes that no score counts."""
    lines, name = [], heading(truth.metric)
    constant = truth.score(constant_guess(dataset, truth.names, truth.metric))
    losers = [k for k, oof in oofs.items() if truth.sign * (truth.score(oof) - constant) <= 0]
    if losers:
        lines.append(
            f"{format_list(map(_named, losers))} {'do' if losers[1:] else 'does'} not beat a constant "
            f"guess, which scores {name} {constant:.3f} without listening."
        )
    if np.isnan(constant):
        lines.append(f"There is no {name}: too few classes can be scored.")
    if dataset.unscorable:
        lines.append(
            f"Can't be scored, and left out: {format_list(dataset.unscorable)}. A class needs clips in "
            "two folds or more, so from two sources or more."
        )
    return lines


def _named(name: str) -> str:
    return f"the {name.removeprefix(BLEND)} blend" if name.startswith(BLEND) else name


def _subject(name: str) -> str:
    return _named(name).replace("the ", "The ", 1) if name.startswith(BLEND) else name


def _lead(truth: Truth, winner: pd.DataFrame, rival: pd.DataFrame, name: str) -> str:
    gain = truth.gain(winner, over=rival)
    if not gain.value:
        return f"It ties with {name}, so the choice between them is within noise."
    return f"Its lead of {gain.value:.3f} over {name} ({truth.score(rival):.3f}) is {gain.verdict}."
