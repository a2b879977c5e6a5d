"""Members and blends side by side: writing metrics.json, and reading it as a table."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.out_folder import PROVENANCE, keep_edits
from earmark.evaluation.members import Member, training_seconds
from earmark.evaluation.metrics import METRICS
from earmark.evaluation.targets import Blend, Members, Target
from earmark.evaluation.verdict import BLEND, judge
from earmark.system import written
from earmark.system.files import file_digest, read_json

CONSTANT = "constant guess"
Blends = Mapping[str, Blend]


def publish(out: Path, target: Target, members: Members, alone: Blends, blends: Blends) -> None:
    """Write the blends' tables, blend.json and metrics.json. `alone` has each member by itself."""
    name, first = next(iter(blends.items()))

    def row(blend: Blend) -> dict[str, float]:
        seconds = training_seconds(members[member] for member in blend.weights)
        return target.scores(blend.oof) | target.test_scores(blend.test) | {"seconds": seconds}

    files = target.files(blends)
    record = {
        "metric": target.metric,
        "scored_on": target.scored_on,
        "members": {key: row(blend) for key, blend in alone.items()},
        "blends": {key: row(blend) for key, blend in blends.items()},
        "verdict": judge(target, alone, blends, has_submission="submission.csv" in files),
    }
    if constant := target.constant_scores():
        record["constant_guess"] = constant
    recipe = {
        "name": name,
        "powers": first.weights,
        "pooling": first.pooling,
        "folds": {key: member.folds for key, member in members.items()},
        "trainings": {key: _trainings(member) for key, member in members.items()},
    }
    files["ensemble/blend.json"] = _json(recipe | target.settings(first, alone))
    files["metrics.json"] = _json(record | target.details(first))  # last: it marks the end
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
    lower_is_better = metric in METRICS and METRICS[metric].sign < 0
    board = board.sort_values(metric, ascending=lower_is_better, kind="stable")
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
