"""A recipe: which members to train and how to blend them, checked before any work.

A member's settings are the parameters cell of its notebook, so a new notebook needs no code here.
"""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError
from ruamel.yaml import YAML, YAMLError

from earmark.backbones.weights import is_graph
from earmark.data.options import DataOptions, Settings
from earmark.errors import EarmarkError
from earmark.evaluation.metrics import metric_name
from earmark.migration.recipes import upgraded_member
from earmark.parameters import Amount, Count, Index, Rate, checked, explain, safe_name
from earmark.pipeline.notebook_file import NotebookFile, read_notebook
from earmark.pipeline.overrides import Tree, require_known, set_value
from earmark.readers.tables import read_text
from earmark.system import shipped

FORMAT = 2
FROM_RUNNER = ("out", "data", "member", "fold", "sample_rate", "seed")
PATH_KEYS = ("source", "weights", "corrections", "exclusions", "reviews", "reviewed_audio")
MEMBER_KEYS = ("notebook", "suits", "sample_rate", "pretrain", "sweep", "teachers", "pseudo")
PSEUDO_LABELLER = "09_pseudo_label"
PSEUDO_FROM_RUNNER = ("out", "data", "member_names", "fold", "table")


def _listed(value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    return [item for at, item in enumerate(values) if item not in values[:at]]


class BlendSpec(Settings):
    """`weights` by member, with all of them equal if it is empty."""

    weights: dict[str, Amount] = {}
    fitted: bool = False
    sample_rates: list[Rate] = []
    pooling: Literal["mean", "max"] | None = None


class RecipeSettings(Settings):
    format: int = FORMAT
    description: str = ""
    seed: Index | Annotated[list[Index], Field(min_length=1)] = 0
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    only_folds: Annotated[list[Index], BeforeValidator(_listed)] = []
    metric: Annotated[str, AfterValidator(metric_name)] = ""
    final_fit: bool = False
    data: DataOptions = DataOptions()
    members: dict[str, Tree | None] = {}
    blends: dict[str, BlendSpec | None] = {}


@dataclass(frozen=True)
class MemberSpec:
    """`pretrain` is the corpus to pretrain on, and the settings of that training.

    `sweep` has the values to try by parameter. `teachers` label audio for it, in `rounds`, with
    `pseudo` as the settings of the notebook that does so.
    """

    notebook: NotebookFile
    notebook_name: str
    rates: list[int]
    settings: Tree
    pretrain: tuple[str, Tree] | None
    sweep: dict[str, list[Any]]
    teachers: list[str]
    rounds: int
    pseudo: Tree


@dataclass(frozen=True)
class Recipe:
    path: Path
    top: RecipeSettings
    members: dict[str, MemberSpec]
    blends: dict[str, BlendSpec]

    @property
    def seeds(self) -> list[int]:
        return _listed(self.top.seed)

    def resolved(self, home: Path) -> str:
        """YAML with every default filled in: a recipe itself, once it is saved in `home`."""

        def relative(tree: Any, key: str = "") -> Any:
            if isinstance(tree, dict):
                return {name: relative(part, name) for name, part in tree.items()}
            if isinstance(tree, list):
                return [relative(part, key) for part in tree]
            is_path = key in (*PATH_KEYS, "trunk", "notebook") and os.path.isabs(str(tree))
            return os.path.relpath(Path(tree).resolve(), home.resolve()) if is_path else tree

        members: Tree = dict.fromkeys(self.top.members)  # a blend may name one that is dropped
        for name, spec in self.members.items():
            members[name] = {
                "notebook": spec.notebook_name,
                "sample_rate": spec.rates,
            } | spec.settings
            members[name] |= {
                k: v for k, v in (self.top.members[name] or {}).items() if k == "suits"
            }
            if spec.pretrain:
                differing = {k: v for k, v in spec.pretrain[1].items() if v != spec.settings[k]}
                members[name]["pretrain"] = {"source": spec.pretrain[0]} | differing
            if spec.sweep:
                members[name]["sweep"] = spec.sweep
            if spec.teachers:
                members[name] |= {
                    "teachers": spec.teachers,
                    "pseudo": {"rounds": spec.rounds} | spec.pseudo,
                }
        blends = {name: blend.model_dump() for name, blend in self.blends.items()}
        yaml, text = YAML(), io.StringIO()
        yaml.representer.ignore_aliases = lambda _: True
        yaml.default_flow_style = None
        yaml.dump(relative(self.top.model_dump() | {"members": members, "blends": blends}), text)
        return text.getvalue()


def read_yaml(text: str, where: str) -> Any:
    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f" on line {mark.line + 1}" if mark else ""
        raise EarmarkError(f"{where} is not valid YAML{line}: {problem}") from None


def load_recipe(name: str, changes: Sequence[str] = ()) -> Recipe:
    """The recipe in a file or of a shipped name, with `KEY=VALUE` changes."""
    path = shipped.find("params", name)
    tree = _read_tree(path, ())
    _upgrade(tree)
    for change in changes:
        _apply(tree, change, path.parent)
    _upgrade(tree)
    top = _top(tree)
    for key in set(PATH_KEYS) & set(DataOptions.model_fields):
        setattr(top.data, key, _near(getattr(top.data, key), path.parent))
    members = {
        safe_name("members", name): _member(f"members.{name}", given, path.parent)
        for name, given in top.members.items()
        if given is not None
    }
    if not members:
        raise EarmarkError(f"{path.name} needs at least one member under `members`.")
    blends = {safe_name("blends", name): blend for name, blend in top.blends.items() if blend}
    for name, blend in blends.items():
        require_known(f"blends.{name}.weights.", blend.weights, top.members)
    for name, spec in members.items():
        require_known(f"members.{name}.teachers: ", spec.teachers, top.members)
    return Recipe(path, top, members, blends or {"fitted": BlendSpec(fitted=True)})


def _upgrade(tree: Tree) -> None:
    members = _top(tree).members
    tree["members"] = {name: own and upgraded_member(own) for name, own in members.items()}
    tree["format"] = FORMAT


def data_settings(changes: Sequence[str]) -> RecipeSettings:
    """The top-level settings alone, for reading data without a recipe."""
    tree: Tree = {"members": {}}
    for change in changes:
        _apply(tree, change, Path.cwd())
    return _top(tree)


def _read_tree(path: Path, above: tuple[Path, ...]) -> Tree:
    """The file's content, with the members of the recipes in its `members_from`."""
    tree = read_yaml(read_text(path), path.name)
    if not isinstance(tree, dict):
        raise EarmarkError(f"{path.name} should hold keys and values, starting with `members:`.")
    inherited: Tree = {}
    for name in _listed(tree.pop("members_from", [])):
        other = shipped.find("params", str(name), path.parent)
        if other in (*above, path):
            raise EarmarkError(f"members_from: {name} leads back to {other.name}.")
        inherited |= _top(_read_tree(other, (*above, path))).members
    members = _top(tree).members
    if inherited:
        require_known("members.", [name for name in members if members[name] is None], inherited)
    for name, own in members.items():
        inherited[name] = None if own is None else (inherited.get(name) or {}) | own
    return tree | {"members": inherited}


def _top(tree: Tree) -> RecipeSettings:
    if isinstance(tree.get("format"), int) and tree["format"] > FORMAT:
        raise EarmarkError("This recipe was written by a newer Earmark. Upgrade to use it.")
    _require_fields("", tree, RecipeSettings, "members_from")
    for name, blend in tree["blends"].items() if isinstance(tree.get("blends"), dict) else ():
        _require_fields(f"blends.{name}.", blend, BlendSpec)
    try:
        return RecipeSettings.model_validate(tree)
    except ValidationError as error:
        raise EarmarkError(explain("", error)) from None


def _require_fields(prefix: str, tree: Any, model: type[BaseModel], *more: str) -> None:
    if isinstance(tree, dict):
        require_known(prefix, tree, [*model.model_fields, *more])
        for key, field in model.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                _require_fields(f"{prefix}{key}.", tree.get(key), field.annotation)


def _notebook(where: str, given: Tree, near: Path) -> NotebookFile:
    if not isinstance(given.get("notebook"), str):
        raise EarmarkError(f"{where} needs a `notebook`, such as 02_train_densenet.")
    notebook = read_notebook(shipped.find("notebooks", given["notebook"], near))
    if lacking := [key for key in FROM_RUNNER if key not in notebook.parameters]:
        raise EarmarkError(f"{notebook.path.name} must have the parameters {', '.join(lacking)}.")
    return notebook


def _own_keys(notebook: NotebookFile) -> list[str]:
    return [key for key in notebook.parameters if key not in FROM_RUNNER]


def _member(where: str, given: Tree, near: Path) -> MemberSpec:
    notebook = _notebook(where, given, near)
    own = _own_keys(notebook)

    def settings(prefix: str, values: Tree, *allowed: str) -> Tree:
        require_known(prefix, values, [*own, *allowed])
        cell = notebook.parameters
        return {k: checked(prefix + k, values.get(k, cell[k].default), cell[k].kind) for k in own}

    def located(key: str, value: Any) -> Any:
        is_path = isinstance(value, str) and (
            key == "weights" or (key == "trunk" and ("/" in value or is_graph(value)))
        )
        return _near(value, near) if is_path else value

    chosen = {k: located(k, v) for k, v in settings(f"{where}.", given, *MEMBER_KEYS).items()}
    rates = _listed(given.get("sample_rate", notebook.parameters["sample_rate"].default))
    rates = [checked(f"{where}.sample_rate", rate, Rate) for rate in rates or [None]]
    pretrain = None
    if given.get("pretrain") is not None and chosen.get("mode") != "scratch":
        if not {"mode", "weights"} <= set(own):
            raise EarmarkError(f"{where}.pretrain: {notebook.path.name} has no trunk to pretrain.")
        changes = checked(f"{where}.pretrain", given["pretrain"], Tree)
        values = chosen | changes | {"mode": "scratch", "weights": ""}
        source = _near(checked(f"{where}.pretrain.source", changes.get("source"), str | None), near)
        own_settings = settings(f"{where}.pretrain.", values, "source")
        pretrain = (source, own_settings) if source and not chosen["weights"] else None
    name = given["notebook"] if "." not in given["notebook"] else str(notebook.path)
    sweep = checked(
        f"{where}.sweep",
        given.get("sweep") or {},
        dict[str, Annotated[list[Any], Field(min_length=1)]],
    )
    require_known(f"{where}.sweep.", sweep, own)
    sweep = {
        key: _listed(
            [located(key, settings(f"{where}.sweep.", {key: value})[key]) for value in values]
        )
        for key, values in sweep.items()
    }
    return MemberSpec(
        notebook, name, _listed(rates), chosen, pretrain, sweep, *_teaching(where, given, near)
    )


def _teaching(where: str, given: Tree, near: Path) -> tuple[list[str], int, Tree]:
    teachers = checked(f"{where}.teachers", _listed(given.get("teachers") or []), list[str])
    pseudo = checked(f"{where}.pseudo", given.get("pseudo") or {}, Tree)
    if not teachers:
        return [], 1, {}
    cell = read_notebook(shipped.find("notebooks", PSEUDO_LABELLER, near)).parameters
    own = {key: parameter for key, parameter in cell.items() if key not in PSEUDO_FROM_RUNNER}
    require_known(f"{where}.pseudo.", pseudo, [*own, "rounds"])
    values = {
        k: checked(f"{where}.pseudo.{k}", pseudo.get(k, p.default), p.kind) for k, p in own.items()
    }
    return teachers, checked(f"{where}.pseudo.rounds", pseudo.get("rounds", 1), Count), values


def _apply(tree: Tree, change: str, near: Path) -> None:
    """A dotted key is set as written. A bare one is set wherever a member has it."""
    key, equals, text = (part.strip() for part in change.partition("="))
    if not equals:
        raise EarmarkError(f"--set takes KEY=VALUE, such as --set steps=100, not {change!r}.")
    value = read_yaml(text, f"--set {key}") if text else ""
    if isinstance(value, str | list) and key.rpartition(".")[2] in PATH_KEYS:
        value = _near(value, Path.cwd())
    set_value(
        tree,
        key,
        value,
        list(RecipeSettings.model_fields),
        lambda name, given: _own_keys(_notebook(f"members.{name}", given, near)),
    )


def _near(path: str | list[str] | None, folder: Path) -> Any:
    """A path as it lies from `folder`, if there is such a file; otherwise as it was written."""
    if isinstance(path, list):
        return [_near(str(each), folder) for each in path]
    found = folder / Path(path).expanduser() if path else None
    return str(found.absolute()) if found and found.exists() else path
