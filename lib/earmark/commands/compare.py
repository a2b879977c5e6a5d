"""`earmark compare`: one table of experiments, with their scores and the settings that differ."""

import os
import re
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.out_folder import BLEND, RECIPE, RUN
from earmark.errors import EarmarkError, format_list
from earmark.evaluation.leaderboard import CONSTANT, no_better_than_constant
from earmark.evaluation.targets import Target, target_of
from earmark.inference.listing import EXPERIMENT_MARKER, is_experiment
from earmark.pipeline.finished import require_current_blend
from earmark.pipeline.recipe import read_yaml
from earmark.system.files import read_json
from earmark.system.terminal import print_table

GAIN_COLUMNS = ["gain", "gain low", "gain high", "verdict"]
COLUMNS = ["date", "seconds", "scored on", "metric", "score", "low", "high", *GAIN_COLUMNS]


@dataclass(frozen=True)
class Result:
    """A folder with a finished blend: an experiment, or what it set aside or saved by hand."""

    folder: Path
    target: Target
    oof: pd.DataFrame

    @classmethod
    def open(cls, folder: Path) -> Result:
        folder = folder.expanduser().resolve()
        home = next(filter(is_experiment, [folder, *folder.parents]), folder)
        whole = target_of(Dataset.load(home))
        if not (folder / BLEND).exists():
            raise EarmarkError(f"{folder} has no finished blend to compare.")
        if (folder / "members").exists():
            require_current_blend(folder)
        try:
            target, oof = whole.saved(folder)
            target.on(target.folds.index).score(oof)
        except (KeyError, FileNotFoundError) as error:  # release 0.2 kept no clip table with it
            raise EarmarkError(f"{folder} doesn't match the clip table of {home}.") from error
        return cls(folder, target, oof)

    @cached_property
    def answers(self) -> set[tuple[str, ...]]:
        return {(*answer, self.target.kind) for answer in self.target.answers()}

    def cost(self) -> dict[str, Any]:
        """When it finished, and the training time of its first blend."""
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(_finished_at(self.folder)))
        blends = read_json(self.folder / "metrics.json").get("blends", {})
        return {"date": date, "seconds": next((k["seconds"] for k in blends.values()), None)}

    def shared_with(self, other: Result) -> Target:
        """Its target, on the clips whose name, audio and answer are the same in both."""
        return self.target.on(sorted(answer[0] for answer in self.answers & other.answers))


def compare(outs: list[Path]) -> None:
    if len(outs) == 1:
        results, left_out = find_results(outs[0].expanduser())
    else:
        names = [out.resolve().name for out in outs]
        if len(set(names)) < len(names):
            names = [f"{number}: {out}" for number, out in enumerate(outs, 1)]
        results, left_out = dict(zip(names, map(Result.open, outs), strict=True)), []
    scores, caption = score_differences(results, over_first=len(outs) > 1)
    settings = parameter_differences({name: own.folder for name, own in results.items()})
    if unknown := [name for name, own in results.items() if not (own.folder / RECIPE).exists()]:
        caption += f"\nNo recipe was saved with {format_list(unknown, 3)}."
    elif settings.empty:
        caption += "\nThe parameters are the same."
    print_table(scores.join(settings, rsuffix=" setting"), "\n".join([*left_out, caption]))


def find_results(root: Path) -> tuple[dict[str, Result], list[str]]:
    """Every result under `root`, newest first, and a sentence on each that can't be compared."""
    folders = {path.parents[1] for path in root.rglob(BLEND)}
    folders |= {p.parent for p in root.rglob(EXPERIMENT_MARKER) if (p.parent / RECIPE).exists()}
    results, left_out = {}, []
    for folder in sorted(folders, key=_finished_at, reverse=True):
        name = root.resolve().name if folder == root else folder.relative_to(root).as_posix()
        try:
            results[name] = Result.open(folder)
        except EarmarkError as error:
            left_out.append(f"Left out: {error}")
    if not results:
        raise EarmarkError("\n".join([f"There is no finished experiment under {root}.", *left_out]))
    return results, left_out


def _finished_at(folder: Path) -> float:
    return os.path.getmtime(folder / BLEND if (folder / BLEND).exists() else folder)


def score_differences(results: dict[str, Result], *, over_first: bool) -> tuple[pd.DataFrame, str]:
    """A row for each result, and a caption. Results on the same data stand together.

    Each such set is scored by its leader's metric. The leader is the first result if gains are
    `over_first`, and otherwise the newest of those with the most clips.
    """
    pending, rows, caption = list(results), dict[str, dict[str, Any]](), []
    columns = [*COLUMNS, *results[pending[0]].target.compared] if over_first else COLUMNS
    if not over_first:
        pending.sort(key=lambda name: -len(results[name].answers))
    while pending:
        leader = results[pending[0]]
        alike = [k for k in pending if k == pending[0] or results[k].answers & leader.answers]
        if (pending := [name for name in pending if name not in alike]) and over_first:
            raise EarmarkError(
                f"{alike[0]} and {pending[0]} differ in targets or clips, so no score compares."
            )
        targets = {name: leader.shared_with(results[name]) for name in alike}
        if not over_first:  # the best comes first, and can't be a trial that lacks some folds
            alike.sort(key=lambda k: -targets[k].sign * targets[k].score(results[k].oof))
            alike.sort(key=lambda k: -targets[k].folds.nunique())
        for name in alike:
            own, target = results[name], targets[name]
            rows[name] = own.cost() | _scores(target, target.scores(own.oof))
            if name != alike[0]:
                paired = target.on(target.names.intersection(targets[alike[0]].names))
                gain = paired.gain(own.oof, over=results[alike[0]].oof)
                rows[name] |= dict(zip(GAIN_COLUMNS, gain.values(), strict=True))
            caption += no_better_than_constant(target, {name: own.oof})
            caveats = read_json(own.folder / "metrics.json").get("caveats", [])
            caption += [f"{name}: {line}" for line in caveats]
        if constant := leader.target.constant_scores():
            label = CONSTANT if len(alike) == len(results) else f"{CONSTANT} for {alike[0]}"
            rows[label] = _scores(leader.target, constant)
    baseline = "the first row" if over_first else "the best on the same data"
    caption.append(
        "Each experiment's first blend, out of fold; low and high bound 95% intervals. "
        f"Each gain is over {baseline}, on the clips that the two share."
    )
    return pd.DataFrame(list(rows.values()), list(rows), columns), "\n".join(caption)


def _scores(target: Target, scores: dict[str, float]) -> dict[str, Any]:
    named = {"scored on": target.scored_on, "metric": target.metric_title}
    return scores | named | {"score": scores[target.metric]}


def parameter_differences(folders: dict[str, Path]) -> pd.DataFrame:
    """A column for each setting that differs. A member's are compared among those that have it."""
    recipes = {name: _settings(folder) for name, folder in folders.items()}
    tables = [pd.DataFrame()]
    for prefix in dict.fromkeys(prefix for own in recipes.values() for prefix in own):
        having = {name: own[prefix] for name, own in recipes.items() if prefix in own}
        table = pd.DataFrame.from_dict(having, "index").fillna("-")
        tables.append(table.loc[:, table.nunique() > 1].add_prefix(prefix))
    return pd.concat(tables, axis=1)


def _settings(folder: Path) -> dict[str, dict[str, str]]:
    """The recipe as text, in parts under the prefixes that --set takes. `code` is a fingerprint."""
    if not (folder / RECIPE).exists():
        return {}
    run, fingerprint = read_json(folder / RUN), Dataset.load(folder).fingerprint
    top = read_yaml(run.get("recipe") or (folder / RECIPE).read_text("utf-8"), RECIPE)
    members = {name: own for name, own in top["members"].items() if own}
    for name, code in run.get("code", {}).items():
        members[name]["code"] = code[:6]
    top |= {"description": "", "members": sorted(members), "data.fingerprint": fingerprint[:6]}
    parts = {"": top | {"blends": list(top["blends"])}}
    parts |= {f"{name}.": own for name, own in members.items()}
    parts |= {f"blends.{name}.": own for name, own in top["blends"].items()}
    return {k: pd.json_normalize(own).iloc[0].map(_as_text).to_dict() for k, own in parts.items()}


def _as_text(value: Any) -> str:
    """A path loses its leading "../", which depends on where the experiment lies."""
    return "-" if str(value) in ("None", "[]", "") else re.sub(r"\.\./|'", "", str(value))
