"""Expanding a recipe into notebook executions: members, rates, seeds and folds."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from earmark.data.dataset import Dataset
from earmark.data.out_folder import final_fold, fold_folder, training_folder
from earmark.data.scan_audio import file_stamp
from earmark.errors import EarmarkError
from earmark.evaluation.competition import headline_metric, submission_shape
from earmark.evaluation.event_board import EVENT_PRODUCTS
from earmark.evaluation.leaderboard import BLEND_PRODUCTS
from earmark.pipeline import keys
from earmark.pipeline.notebook_file import NotebookFile, read_notebook
from earmark.pipeline.recipe import PSEUDO_LABELLER, MemberSpec, Recipe
from earmark.pipeline.step import Step
from earmark.pipeline.sweeps import Variant, variants
from earmark.system import shipped
from earmark.system.files import digest

ANALYSES = EDA, AUDIT, ENSEMBLE = "01_eda", "04_oof_analysis", "05_ensemble"
EVENT_ANALYSES = EVENT_EDA, EVENT_ANALYSIS = "10_event_eda", "11_event_analysis"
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
    members = variants(recipe, list(recipe.members))
    numbers = [*folds, *[final_fold(dataset.folds)] * recipe.top.final_fit]
    steps: list[Step] = []
    sources: dict[Path, Dataset] = {}
    trainings: dict[tuple[str, int], Step] = {}
    training_key = cache(lambda name: keys.training_key(recipe.members[name].notebook, out))
    for member, variant in members.items():
        name, spec = variant.family, recipe.members[variant.family]
        settings, before = _relative(spec.settings | variant.swept, out), []
        if spec.pretrain:
            first, home = _pretraining(name, spec, corpora[name], out, recipe.seeds[0])
            steps += [first] * (home not in sources)
            sources[home] = corpora[name]
            before = [next(step for step in steps if step.key == first.key)]
            settings["weights"] = os.path.relpath(first.folder / "trunk", out / "notebooks")
        portable = {  # the weights' fingerprint stands for their path
            k: v
            for k, v in settings.items()
            if not (
                name in weights
                and k in ("weights", "trunk")
                and "/" in v
                and k not in variant.swept
            )
        }
        frameworks = keys.frameworks(spec.notebook, out)
        for fold in numbers:
            own = {
                "member": member,
                "fold": fold,
                "sample_rate": variant.rate,
                "seed": variant.seed,
            }
            label, needs = f"fold{fold}" if fold in folds else "final", list(before)
            if variant.teachers:
                teachers = [trainings[teacher, fold] for teacher in variant.teachers]
                labelling = _pseudo_labelling(recipe, spec, dataset, teachers, f"{member}-{label}")
                steps += [labelling] * all(step.key != labelling.key for step in steps)
                needs.append(next(step for step in steps if step.key == labelling.key))
                own["pseudo_labels"] = f"../{labelling.products[0]}"
            needs += [] if fold in folds else [trainings[member, folds[0]]]
            shaping = [dataset.fingerprint, headline_metric(dataset), weights.get(name)]
            trainings[member, fold] = Step(
                name=f"{spec.notebook.path.stem}-{member}-{label}",
                notebook=spec.notebook.path,
                parameters=HERE | own | settings,
                key=digest(training_key(name), own, portable, shaping, [s.key for s in needs]),
                out=out,
                folder=training_folder(out, member, fold, folds),
                needs=tuple(step.name for step in needs),
                code=training_key(name),
                member=member,
                rate=variant.rate,
                fold=fold,
                frameworks=frameworks,
            )
            steps.append(trainings[member, fold])
    blends, notes = _blends(recipe, members)
    trained = list(trainings.values())
    chosen = {"member_names": list(members), "only_folds": recipe.top.only_folds}
    reviewed = bool(recipe.top.data.corrections or recipe.top.data.exclusions)
    everything = digest(
        dataset.clips.drop(columns="path").to_csv(),
        None if dataset.events is None else dataset.events.to_csv(),
        dataset.left_out,
        dataset.notes,
        dataset.submission_header,
        repr(submission_shape(dataset)),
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

    tables = [f"members/{member}/{part}.csv" for member in members for part in ("oof", "test")]
    steps.sort(key=lambda step: step.fold or 0)  # each member early, so that all get timed
    steps.append(analysis(EDA if dataset.events is None else EVENT_EDA, {}, []))
    blended = chosen | {"blends": blends}
    if dataset.events is None:
        audit = analysis(AUDIT, chosen | {"keep_suspects": reviewed}, trained)
        steps.append(replace(audit, editable=("suspects.csv",)))
        steps.append(analysis(ENSEMBLE, blended, trained, *BLEND_PRODUCTS, *tables))
    else:
        steps.append(analysis(EVENT_ANALYSIS, blended, trained, *EVENT_PRODUCTS, *tables))
    return Plan(out, steps, sources, notes)


def analysis_notebook(recipe: Recipe, name: str) -> NotebookFile:
    return read_notebook(shipped.find("notebooks", name, recipe.path.parent))


def _pseudo_labelling(
    recipe: Recipe, spec: MemberSpec, dataset: Dataset, teachers: list[Step], student: str
) -> Step:
    """One fold's teachers label the audio. Students of the same teachers share the table."""
    notebook, out, fold = (
        analysis_notebook(recipe, PSEUDO_LABELLER),
        teachers[0].out,
        teachers[0].fold,
    )
    audio = [(path, file_stamp(dataset.root / path)[:2]) for path in dataset.unlabelled]
    key = digest(
        keys.training_key(notebook, out), spec.pseudo, [step.key for step in teachers], audio
    )
    table = f"pseudo-labels/{key[:12]}.csv"
    own = {"member_names": [step.member for step in teachers], "fold": fold, "table": table}
    return Step(
        name=f"{PSEUDO_LABELLER}-{student}",
        notebook=notebook.path,
        parameters=HERE | own | spec.pseudo,
        key=key,
        out=out,
        folder=out / "steps" / f"{PSEUDO_LABELLER}-{student}",
        needs=tuple(step.name for step in teachers),
        products=(table,),
        fold=fold,
    )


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


def _blends(recipe: Recipe, members: dict[str, Variant]) -> tuple[dict[str, Any], list[str]]:
    """Each blend with a weight for every rate and seed of its members."""
    blends, notes = {}, []
    for name, spec in recipe.blends.items():
        weights = {
            member: weight
            for member, own in members.items()
            if (weight := spec.weights.get(own.family, 0.0) if spec.weights else 1.0)
            and own.rate in (spec.sample_rates or [own.rate])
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
