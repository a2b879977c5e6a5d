"""Expanding a recipe into notebook executions: members, rates, seeds and folds."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.runner import keys
from earmark.runner.notebook_file import NotebookFile, read_notebook
from earmark.runner.recipe import MemberSpec, Recipe
from earmark.runner.step import Step
from earmark.scoring.leaderboard import BLEND_PRODUCTS
from earmark.store.out import fold_folder
from earmark.system import shipped
from earmark.system.files import digest

ANALYSES = EDA, AUDIT, ENSEMBLE = "01_eda", "04_oof_analysis", "05_ensemble"
HERE = {"out": "..", "data": ""}  # notebooks run in OUT/notebooks, so they record no absolute path


@dataclass(frozen=True)
class Plan:
    """`sources` are the corpora to pretrain on, by the folder that each has under OUT."""

    out: Path
    steps: list[Step]
    sources: dict[Path, Dataset]
    notes: list[str]


def plan(
    recipe: Recipe,
    dataset: Dataset,
    out: Path,
    corpora: Mapping[str, Dataset],
    weights: Mapping[str, str],
) -> Plan:
    """`corpora` and `weights` give each member's source corpus and its weights' fingerprint."""
    folds = sorted(set(recipe.top.only_folds)) or dataset.folds
    if unknown := set(folds) - set(dataset.folds):
        raise EarmarkError(
            f"only_folds: there is no fold {min(unknown)}; the folds are {dataset.folds}."
        )
    steps, sources = [], {}
    expanded: dict[str, tuple[str, int]] = {}
    for name, spec in recipe.members.items():
        settings, shaping = _relative(spec.settings, out), [dataset.fingerprint, weights.get(name)]
        needs: tuple[str, ...] = ()
        if spec.pretrain:
            first, home = _pretraining(name, spec, corpora[name], out, recipe.seeds[0])
            if home not in sources:
                steps.append(first)
            sources[home] = corpora[name]
            first = next(step for step in steps if step.key == first.key)
            settings["weights"] = os.path.relpath(first.folder / "trunk", out / "notebooks")
            needs, shaping = (first.name,), [*shaping, first.key]
        code = keys.training_key(spec.notebook, out)
        frameworks = keys.frameworks(spec.notebook, out)
        for member, rate, seed in _expand(name, spec, recipe.seeds):
            if member.casefold() in map(str.casefold, expanded):
                raise EarmarkError(f"Two members would both be named {member}.")
            expanded[member] = (name, rate)
            for fold in folds:
                own = {"member": member, "fold": fold, "sample_rate": rate, "seed": seed}
                portable = {
                    k: v
                    for k, v in settings.items()
                    if not (name in weights and k in ("weights", "trunk") and "/" in v)
                }
                step = Step(
                    name=f"{spec.notebook.path.stem}-{member}-fold{fold}",
                    notebook=spec.notebook.path,
                    parameters=HERE | own | settings,
                    key=digest(code, own, portable, shaping),
                    out=out,
                    folder=fold_folder(out, member, fold),
                    needs=needs,
                    code=code,
                    member=member,
                    rate=rate,
                    fold=fold,
                    frameworks=frameworks,
                )
                steps.append(step)
    blends, notes = _blends(recipe, expanded)
    trained = [step for step in steps if step.member in expanded]
    chosen = {"member_names": list(expanded), "only_folds": recipe.top.only_folds}
    reviewed = bool(recipe.top.data.corrections or recipe.top.data.exclusions)
    everything = digest(
        dataset.clips.drop(columns="path").to_csv(),
        dataset.left_out,
        dataset.notes,
        dataset.submission_header,
    )

    def analysis(name: str, parameters: dict[str, Any], after: list[Step], *products: str) -> Step:
        notebook = analysis_notebook(recipe, name)
        defaults = {key: parameter.default for key, parameter in notebook.parameters.items()}
        key = digest(
            keys.analysis_key(notebook, out),
            defaults | parameters,
            everything,
            [s.key for s in after],
        )
        needs = tuple(step.name for step in after)
        return Step(
            name, notebook.path, HERE | parameters, key, out, out / "steps" / name, needs, products
        )

    tables = [f"members/{member}/{part}.csv" for member in expanded for part in ("oof", "test")]
    audit = analysis(AUDIT, chosen | {"keep_suspects": reviewed}, trained)
    steps.sort(key=lambda step: step.fold or 0)  # each member early, so that all get timed
    steps += [
        analysis(EDA, {}, []),
        replace(audit, editable=("suspects.csv",)),
        analysis(ENSEMBLE, chosen | {"blends": blends}, trained, *BLEND_PRODUCTS, *tables),
    ]
    return Plan(out, steps, sources, notes)


def analysis_notebook(recipe: Recipe, name: str) -> NotebookFile:
    return read_notebook(shipped.find("notebooks", name, recipe.path.parent))


def _expand(name: str, spec: MemberSpec, seeds: list[int]) -> Iterator[tuple[str, int, int]]:
    """The first seed has no suffix, so that adding seeds reuses what was trained."""
    for rate in spec.rates:
        for seed in seeds:
            yield f"{name}-{rate}" + f"-seed{seed}" * (seed != seeds[0]), rate, seed


def _relative(settings: dict[str, Any], out: Path) -> dict[str, Any]:
    """The settings, with a user's weights given as a path from where notebooks run."""
    paths = {k: v for k, v in settings.items() if k in ("trunk", "weights") and isinstance(v, str)}
    local = {
        k: v for k, v in paths.items() if (k == "weights" or "/" in v) and v and Path(v).exists()
    }
    return settings | {
        k: os.path.relpath(Path(v).resolve(), out / "notebooks") for k, v in local.items()
    }


def _pretraining(
    name: str, spec: MemberSpec, corpus: Dataset, out: Path, seed: int
) -> tuple[Step, Path]:
    """Training from scratch, in an experiment of its own under OUT/sources."""
    assert spec.pretrain is not None
    own = {
        "member": "pretrained",
        "fold": 1,
        "sample_rate": spec.rates[0],
        "seed": seed,
    } | spec.pretrain[1]
    code = keys.training_key(spec.notebook, out)
    key = digest(code, own, corpus.fingerprint)
    home = out / "sources" / key[:8]
    step = Step(
        name=f"{spec.notebook.path.stem}-{name}-pretrain",
        notebook=spec.notebook.path,
        parameters={"out": f"../sources/{home.name}", "data": ""} | own,
        key=key,
        out=out,
        folder=fold_folder(home, "pretrained", 1),
        code=code,
        member=f"{name}-pretrain",
        rate=spec.rates[0],
        frameworks=keys.frameworks(spec.notebook, out),
    )
    return step, home


def _blends(
    recipe: Recipe, expanded: dict[str, tuple[str, int]]
) -> tuple[dict[str, Any], list[str]]:
    """Each blend with a weight for every rate and seed of its members."""
    blends, notes = {}, []
    for name, spec in recipe.blends.items():
        weights = {
            member: weight
            for member, (family, rate) in expanded.items()
            if (weight := spec.weights.get(family, 0.0) if spec.weights else 1.0)
            and rate in (spec.sample_rates or [rate])
        }
        if weights:
            blends[name] = {"weights": weights, "fitted": spec.fitted, "pooling": spec.pooling}
        else:
            notes.append(f"The blend {name} is skipped: none of its members is in this run.")
    if not blends:
        raise EarmarkError(
            "No blend has a member with a weight above zero at these sampling rates."
        )
    return blends, notes
