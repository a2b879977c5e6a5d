"""Members and blends side by side: metrics.json, its verdict in words, and the leaderboard."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark.data.out_folder import PROVENANCE, keep_edits
from earmark.errors import format_list
from earmark.evaluation.members import Member, training_seconds
from earmark.evaluation.metrics import LOSSES
from earmark.evaluation.targets import Blend, Members, Target
from earmark.system import written
from earmark.system.files import file_digest, read_json

CONSTANT = "constant guess"
BLEND = "blend: "  # starts the name of a blend's row
type Blends = Mapping[str, Blend]


def publish(out: Path, target: Target, members: Members, alone: Blends, blends: Blends) -> None:
    """Write the blends' tables, blend.json and metrics.json. `alone` has each member by itself."""
    name, first = next(iter(blends.items()))

    def row(blend: Blend) -> dict[str, float]:
        seconds = training_seconds(members[member] for member in blend.weights)
        return target.scores(blend.oof) | target.test_scores(blend.test) | {"seconds": seconds}

    record: dict[str, Any] = target.details(first) | {
        "metric": target.metric,
        "scored_on": target.scored_on,
        "members": {key: row(blend) for key, blend in alone.items()},
        "blends": {key: row(blend) for key, blend in blends.items()},
    }
    if constant := target.constant_scores():
        record["constant_guess"] = constant
    files = target.files(blends)
    submitting = "submission.csv" in files and len(target.dataset.test) > 0
    caveats = (line for own in members.values() for line in own.records[0].get("warnings", []))
    record["caveats"] = list(dict.fromkeys(caveats))  # about imported predictions' folds
    record["verdict"]["warnings"] += record["caveats"]
    record["verdict"] = _judge(target, alone, blends, submitting, record["verdict"])
    recipe = {
        "name": name,
        "powers": first.weights,
        "pooling": first.pooling,
        "folds": {key: member.folds for key, member in members.items()},
        "trainings": {key: _trainings(member) for key, member in members.items()},
    }
    files["ensemble/blend.json"] = _json(recipe | target.settings(first, alone))
    files["metrics.json"] = _json(record)  # last: it marks the end
    for line in keep_edits(out, [out / path for path in files]):
        print(line)
    for path, text in files.items():
        written.write(out / path, text.encode())


def _trainings(member: Member) -> dict[str, str]:
    """A fingerprint of each training behind a blend, which tells if it is later trained again."""
    folders = [*member.folders("oof"), *member.folders("test")]
    return {folder.name: file_digest(folder / PROVENANCE) for folder in folders}


def _json(record: Mapping[str, Any]) -> str:
    without_nan = json.loads(json.dumps(record), parse_constant=lambda _: None)
    return json.dumps(without_nan, indent=1) + "\n"


def leaderboard(out: Path) -> pd.DataFrame:
    """Blends, members and the constant guess, best first. Empty until the experiment finishes."""
    if not (saved := read_json(out / "metrics.json")):
        return pd.DataFrame()
    rows = saved["members"] | {BLEND + name: row for name, row in saved["blends"].items()}
    if "constant_guess" in saved:
        rows[CONSTANT] = saved["constant_guess"]
    board, metric = pd.DataFrame.from_dict(rows, "index", dtype=float), saved["metric"]
    board = board.sort_values(metric, ascending=metric in LOSSES, kind="stable")
    return board.drop(columns={"map3", "lwlrap"} - {metric}, errors="ignore")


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


def _judge(
    target: Target, alone: Blends, blends: Blends, submitting: bool, said: Mapping[str, list[str]]
) -> dict[str, Any]:
    """Which model won, whether by more than noise, and what to submit, after what is `said`."""
    oofs = {name: member.oof for name, member in alone.items()}
    for name, blend in blends.items():
        own = target.resampled(blend.oof)  # a blend that always scores as another row is no rival
        if not any(np.allclose(own, target.resampled(oof)) for oof in oofs.values()):
            oofs[BLEND + name] = blend.oof
    winner, *others = sorted(oofs, key=lambda name: -target.sign * target.score(oofs[name]))
    value, low, high = target.interval(oofs[winner])
    answer, warnings, file = said["answer"], no_better_than_constant(target, oofs), None
    if np.isnan(value):
        warnings.append(f"There is no {target.metric_title}: too few classes can be scored.")
    else:
        answer.append(
            f"{_named(winner, 'The')} {'scores best:' if others else 'scores'} "
            f"{target.metric_title} {value:.3f} ({low:.3f} to {high:.3f}) on {target.scored_on}."
        )
        best_member = [name for name in others if name in alone and winner not in alone]
        rivals = {_named(name): oofs[name] for name in others[:1] + best_member[:1]}
        guess = target.constant_guess()
        if guess is not None and target.sign * (value - target.score(guess)) > 0:
            rivals["a constant guess"] = guess
        answer += [_lead(target, oofs[winner], oof, name) for name, oof in rivals.items()]
    if len(alone) > 2:
        answer.append(f"The best of {len(oofs)} was chosen on this data, so it is optimistic.")
    if submitting:
        best = max(blends, key=lambda name: target.sign * target.score(blends[name].oof))
        file = "submission.csv" if best == next(iter(blends)) else f"submissions/{best}.csv"
        answer.append(f"Submit {file}, from the {best} blend.")
        if target.gain(oofs[winner], over=blends[best].oof)["low"] > 0:
            answer.append(f"Better still, add a blend of {winner} alone to the recipe.")
    else:
        answer.append("To use the model elsewhere, run: earmark export OUT model")
    verdict = {"winner": None if np.isnan(value) else winner, "submit": file}
    return verdict | {"answer": answer, "warnings": warnings + said["warnings"]}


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
