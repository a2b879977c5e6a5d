"""Expanding a recipe into notebook executions: members, rates, seeds and folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from earmark.data.dataset import Dataset
from earmark.data.metadata import checked_columns
from earmark.data.out_folder import final_fold, fold_folder, training_folder
from earmark.data.scan_audio import file_stamp
from earmark.errors import EarmarkError, format_list
from earmark.evaluation.competition import chosen_metric, submission_shape
from earmark.evaluation.targets import RESULTS, target_of
from earmark.pipeline import keys, paths
from earmark.pipeline.imported import Imported, read_imports
from earmark.pipeline.notebook_file import NotebookFile
from earmark.pipeline.recipe import PSEUDO_LABELLER, Recipe, Tree
from earmark.pipeline.step import Step
from earmark.pipeline.sweeps import Variant, variants
from earmark.system.files import digest


@dataclass(frozen=True)
class Plan:
    """`sources` are the corpora to pretrain on, by the folder that each has under OUT.

    `imports` are the members that are copied into OUT, and not trained. `codes` are the
    fingerprints of the other members' code, by their names in the recipe.
    """

    out: Path
    steps: list[Step] = field(default_factory=list)
    sources: dict[Path, Dataset] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    imports: dict[str, Imported] = field(default_factory=dict)
    codes: dict[str, str] = field(default_factory=dict)


def make_plan(
    recipe: Recipe,
    dataset: Dataset,
    out: Path,
    corpora: Mapping[str, Dataset],
    weights: Mapping[str, str],
) -> Plan:
    """`corpora` and `weights` give each member's source corpus and its weights' fingerprint."""
    planner = _Planner(recipe, dataset, out)
    members = variants(recipe, planner.add_imports())
    for member, variant in members.items():
        if (family := variant.family) in recipe.members:
            planner.add_member(member, variant, corpora.get(family), weights.get(family))
    planner.plan.steps.sort(key=lambda step: step.fold or 0)  # so that all members are timed early
    planner.add_analyses(members)
    return planner.plan


class _Planner:
    def __init__(self, recipe: Recipe, dataset: Dataset, out: Path) -> None:
        self.recipe, self.dataset, self.out = recipe, dataset, out
        self.plan = Plan(out, notes=[*recipe.notes])
        self.trainings: dict[tuple[str, int], Step] = {}
        for family, spec in recipe.members.items():
            self.plan.codes[family] = keys.training_key(spec.notebook, out)
        self.folds = sorted(recipe.top.only_folds) or dataset.folds
        if unknown := set(self.folds) - set(dataset.folds):
            raise EarmarkError(
                f"only_folds: there is no fold {min(unknown)}. The folds are {dataset.folds}."
            )

    def step(
        self, name: str, notebook: NotebookFile, values: Tree, needs: Sequence[Step], *shaping: Any
    ) -> Step:
        """A step whose key covers its parameters' `values`, the steps it `needs`, and `shaping`.

        Paths are given from where notebooks run, so that these record no absolute path.
        """
        values = paths.relative_to(values, self.out / "notebooks")
        inputs = paths.input_digests(values, self.out)
        by_content = paths.map_strings(values, lambda text: inputs.get(text, text))
        read = [own for k, own in self.plan.imports.items() if k in values.get("member_names", [])]
        copies = [own.record["imported"] for own in read]
        key = digest(by_content, [step.key for step in needs] + copies, shaping)
        parameters, after = {"out": "..", "data": ""} | values, tuple(step.name for step in needs)
        folder = self.out / "steps" / name
        return Step(name, notebook.path, parameters, key, self.out, folder, after, inputs)

    def add(self, step: Step, **changes: Any) -> Step:
        """Add the step with these changes, or return an earlier one that does the same work."""
        if earlier := next((other for other in self.plan.steps if other.key == step.key), None):
            return earlier
        self.plan.steps.append(replace(step, **changes))
        return self.plan.steps[-1]

    def add_imports(self) -> dict[str, Variant]:
        self.plan.imports.update(read_imports(self.recipe, self.dataset, self.out, self.folds))
        records = {name: own.record for name, own in self.plan.imports.items()}
        self.plan.notes.extend({line: 0 for own in records.values() for line in own["warnings"]})
        if kept := [name for name, own in self.plan.imports.items() if not own.tables]:
            self.plan.notes.append(
                f"The experiment behind {format_list(kept)} is gone, so the earlier copy is used."
            )
        return {
            name: Variant(own["family"], own["parameters"].get("sample_rate", 0), 0, {})
            for name, own in records.items()
        }

    def add_member(
        self, member: str, variant: Variant, corpus: Dataset | None, weights: str | None
    ) -> None:
        spec, code = self.recipe.members[variant.family], self.plan.codes[variant.family]
        shared = {"code": code, "frameworks": keys.frameworks(spec.notebook, self.out)}
        shaping = (code, self.dataset.fingerprint, chosen_metric(self.dataset), weights)
        metadata, cells = self.metadata(spec.settings | variant.swept)
        pretraining = self.add_pretraining(variant.family, corpus, shared) if corpus else None
        final = [final_fold(self.dataset.folds)] if self.recipe.top.final_fit else []
        for_all_folds = {"sample_rate": variant.rate, "seed": variant.seed}
        for fold in [*self.folds, *final]:
            name = f"{member}-final" if fold in final else f"{member}-fold{fold}"
            needs = [self.trainings[member, self.folds[0]]] if fold in final else []
            made = {}  # the files of earlier steps, whose keys stand for their contents
            if pretraining:
                needs.append(pretraining)
                made["weights"] = f"../{pretraining.folder.relative_to(self.out)}/trunk"
            if variant.teachers:
                teachers = [self.trainings[teacher, fold] for teacher in variant.teachers]
                needs.append(self.add_pseudo_labelling(name, teachers, spec.pseudo))
                made["pseudo_labels"] = f"../{needs[-1].products[0]}"
            own = {"member": member, "fold": fold} | for_all_folds
            values, name = own | spec.settings | variant.swept, f"{spec.notebook.path.stem}-{name}"
            if variant.after:
                needs += [own for (k, _), own in self.trainings.items() if k in variant.after]
                values["member_names"] = list(variant.after)
                if "only_folds" in values:
                    values["only_folds"] = self.recipe.top.only_folds
            step = self.step(name, spec.notebook, values | metadata, needs, *shaping, *cells)
            self.trainings[member, fold] = self.add(
                replace(step, parameters=step.parameters | made, member=member, rate=variant.rate),
                folder=training_folder(self.out, member, fold, self.folds),
                fold=fold,
                **shared,
            )

    def metadata(self, settings: Tree) -> tuple[Tree, list[str]]:
        """A notebook's `metadata` parameter, filled from the recipe, and those columns' digest."""
        own = settings.get("metadata")
        if not isinstance(own, list) or not (names := own or self.recipe.top.data.metadata):
            return {}, []
        return {"metadata": names}, [digest(checked_columns(self.dataset, names).to_csv())]

    def add_pretraining(self, family: str, corpus: Dataset, shared: Tree) -> Step:
        """Training from scratch, in an experiment of its own under OUT/sources."""
        spec, member = self.recipe.members[family], f"{family}-pretrain"
        assert spec.pretrain is not None
        rate, seed = spec.rates[0], self.recipe.seeds[0]
        own = {"member": "pretrained", "fold": 1, "sample_rate": rate, "seed": seed}
        name, shaping = f"{spec.notebook.path.stem}-{member}", (shared["code"], corpus.fingerprint)
        step = self.step(name, spec.notebook, own | spec.pretrain[1], [], *shaping)
        home = self.out / "sources" / step.key[:8]
        self.plan.sources[home] = corpus
        step.parameters["out"] = f"../sources/{home.name}"
        folder = fold_folder(home, "pretrained", 1)
        return self.add(step, folder=folder, member=member, rate=rate, **shared)

    def add_pseudo_labelling(self, student: str, teachers: list[Step], settings: Tree) -> Step:
        """One fold's teachers label the audio. Students of the same teachers share the table."""
        notebook, dataset = self.recipe.reader.notebook(PSEUDO_LABELLER), self.dataset
        audio = [(path, file_stamp(dataset.root / path)[:2]) for path in dataset.unlabelled]
        groups = (dataset.group_rules, dataset.test[["group", "source"]].to_csv())
        shaping = (keys.training_key(notebook, self.out), audio, groups)
        values = {"member_names": [step.member for step in teachers], "fold": teachers[0].fold}
        values |= {key: value for key, value in settings.items() if key != "rounds"}
        step = self.step(f"{PSEUDO_LABELLER}-{student}", notebook, values, teachers, *shaping)
        step.parameters["table"] = table = f"pseudo-labels/{step.key[:12]}.csv"
        return self.add(step, products=(table,), fold=teachers[0].fold)

    def add_analyses(self, members: dict[str, Variant]) -> None:
        dataset, top, trained = self.dataset, self.recipe.top, list(self.trainings.values())
        everything = digest(
            dataset.clips.drop(columns="path").to_csv(),
            None if dataset.events is None else dataset.events.to_csv(),
            [dataset.left_out, dataset.notes, dataset.submission_header],
            repr(submission_shape(dataset)),
        )

        def add(name: str, values: Tree, needs: list[Step], **changes: Any) -> None:
            notebook = self.recipe.reader.notebook(name)
            values = self.recipe.reader.settings(name, notebook, {}) | values
            code = keys.analysis_key(notebook, self.out)
            order = list(values.get("blends", []))  # the first is submitted, and keys ignore order
            step = self.step(name, notebook, values, needs, name, code, everything, order)
            self.add(step, **changes)

        tables = [f"members/{member}/{part}.csv" for member in members for part in ("oof", "test")]
        chosen: Tree = {"member_names": list(members), "only_folds": top.only_folds}
        target, is_reviewed = target_of(dataset), bool(top.data.corrections or top.data.exclusions)
        add(target.eda, {}, [])
        if target.audit:
            add(target.audit, chosen | {"keep_suspects": is_reviewed}, trained)
        chosen["blends"] = self.blends(members)
        add(target.ensemble, chosen, trained, products=(*RESULTS, *tables))

    def blends(self, members: dict[str, Variant]) -> Tree:
        """Each blend with a weight for every rate and seed of its members."""
        blends = {}
        for name, spec in self.recipe.blends.items():
            weights = {
                member: weight
                for member, own in members.items()
                if (weight := spec.weights.get(own.family, 0.0) if spec.weights else 1.0)
                and own.rate in (spec.sample_rates or [own.rate])
            }
            if weights:
                blends[name] = {"weights": weights, "fitted": spec.fitted, "pooling": spec.pooling}
            else:
                self.plan.notes.append(
                    f"The blend {name} is skipped: this run has none of its members."
                )
        if not blends:
            raise EarmarkError("No blend has a member with a weight above 0 at these sample rates.")
        return blends
