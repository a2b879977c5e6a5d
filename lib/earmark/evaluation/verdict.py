"""What the scores come to, in sentences: which model won, whether by luck, and what to submit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from earmark.errors import format_list
from earmark.evaluation.targets import Blend, Target

BLEND = "blend: "


def judge(
    target: Target, members: Mapping[str, Blend], blends: Mapping[str, Blend], has_submission: bool
) -> dict[str, Any]:
    """The `verdict` of metrics.json. A blend that always scores as another row is no rival."""
    oofs = {name: member.oof for name, member in members.items()}
    draws = [target.resampled(oof) for oof in oofs.values()]
    for name, blend in blends.items():
        own = target.resampled(blend.oof)
        if not any(np.allclose(own, other, atol=1e-6, equal_nan=True) for other in draws):
            oofs[BLEND + name] = blend.oof
            draws.append(own)
    merits = {name: target.sign * own[0].round(12) for name, own in zip(oofs, draws, strict=True)}
    winner, *others = sorted(merits, key=lambda name: -merits[name])
    answer, warnings = target.remarks(next(iter(blends.values())))
    if has_score := not np.isnan(merits[winner]):
        found = target.interval(oofs[winner])
        answer.append(
            f"{_named(winner, 'The')} {'scores best:' if others else 'scores'} "
            f"{target.metric_title} {found.value:.3f} ({found.low:.3f} to {found.high:.3f}) "
            f"on {target.scored_on}."
        )
        best_member = [name for name in others if name in members and winner not in members]
        rivals = {_named(name): oofs[name] for name in others[:1] + best_member[:1]}
        guess = target.constant_guess()
        if guess is not None and merits[winner] > target.sign * target.score(guess):
            rivals["a constant guess"] = guess
        answer += [_lead(target, oofs[winner], oof, name) for name, oof in rivals.items()]
        if len(members) > 2:
            answer.append(
                f"The best of {len(oofs)} was chosen on this data, so its score is optimistic."
            )
    file = None
    if has_submission and len(target.dataset.test):
        best = max(blends, key=lambda name: target.sign * target.score(blends[name].oof))
        file = "submission.csv" if best == next(iter(blends)) else f"submissions/{best}.csv"
        answer.append(f"Submit {file}, from the {best} blend.")
        if target.gain(oofs[winner], over=blends[best].oof)["low"] > 0:
            answer.append(f"Better still, add a blend of {winner} alone to the recipe.")
    else:
        answer.append("To use the model elsewhere, run earmark export.")
    return {
        "winner": winner if has_score else None,
        "submit": file,
        "answer": answer,
        "warnings": [*no_better_than_constant(target, oofs), *warnings],
    }


def no_better_than_constant(target: Target, oofs: Mapping[str, pd.DataFrame]) -> list[str]:
    """A warning about the models that don't beat the constant guess, if there are any."""
    if (guess := target.constant_guess()) is None:
        return []
    constant = target.score(guess)
    losers = [k for k, oof in oofs.items() if target.sign * (target.score(oof) - constant) <= 0]
    if not losers:
        return []
    return [
        f"{format_list(map(_named, losers))} {'do' if losers[1:] else 'does'} not beat a constant "
        f"guess, which ignores the audio and scores {target.metric_title} {constant:.3f}."
    ]


def _named(name: str, article: str = "the") -> str:
    return f"{article} {name.removeprefix(BLEND)} blend" if name.startswith(BLEND) else name


def _lead(target: Target, winner: pd.DataFrame, rival: pd.DataFrame, name: str) -> str:
    lead, score = target.gain(winner, over=rival), target.score(rival)
    if not lead["gain"]:
        return f"It ties with {name}, so the choice between them is within noise."
    return f"Its lead of {lead['gain']:.3f} over {name} ({score:.3f}) is {lead['verdict']}."
