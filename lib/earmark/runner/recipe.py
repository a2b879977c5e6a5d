"""A recipe: which members to train and how to blend them, checked before any work.

A member's settings are the parameters cell of its notebook, so a new notebook needs no code here.
"""

import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError
from ruamel.yaml import YAML, YAMLError

from earmark.data.ingest.tables import read_text
from earmark.data.options import DataOptions, Settings
from earmark.errors import EarmarkError, nearest
from earmark.migration.recipes import upgraded_member
from earmark.parameters import Amount, Index, Rate, checked, explain, safe_name
from earmark.runner.notebook_file import NotebookFile, read_notebook
from earmark.scoring.formulas import metric_name
from earmark.system import shipped
from earmark.trunks.weights import is_graph

FORMAT = 2
FROM_RUNNER = ("out", "data", "member", "fold", "sample_rate", "seed")
PATH_KEYS = ("source", "weights", "corrections", "exclusions")
MEMBER_KEYS = ("notebook", "sample_rate", "pretrain")
Tree = dict[str, Any]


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
    data: DataOptions = DataOptions()
    members: dict[str, Tree | None] = {}
    blends: dict[str, BlendSpec | None] = {}


@dataclass(frozen=True)
class MemberSpec:
    """`pretrain` is the corpus to pretrain on, and the settings of that training."""

    notebook: NotebookFile
    notebook_name: str
    rates: list[int]
    settings: Tree
    pretrain: tuple[str, Tree] | None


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
            is_path = key in (*PATH_KEYS, "trunk", "notebook") and os.path.isabs(str(tree))
            return os.path.relpath(Path(tree).resolve(), home.resolve()) if is_path else tree

        members: Tree = dict.fromkeys(self.top.members)  # a blend may name one that is dropped
        for name, spec in self.members.items():
            members[name] = {
                "notebook": spec.notebook_name,
                "sample_rate": spec.rates,
            } | spec.settings
            if spec.pretrain:
                differing = {k: v for k, v in spec.pretrain[1].items() if v != spec.settings[k]}
                members[name]["pretrain"] = {"source": spec.pretrain[0]} | differing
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
    for key in ("corrections", "exclusions"):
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
        _require_known(f"blends.{name}.weights.", blend.weights, top.members)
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
        _require_known("members.", [name for name in members if members[name] is None], inherited)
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
        _require_known(prefix, tree, [*model.model_fields, *more])
        for key, field in model.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                _require_fields(f"{prefix}{key}.", tree.get(key), field.annotation)


def _require_known(prefix: str, keys: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            raise EarmarkError(f"Unknown key {prefix}{key}. {nearest(str(key), known)}")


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
        _require_known(prefix, values, [*own, *allowed])
        cell = notebook.parameters
        return {k: checked(prefix + k, values.get(k, cell[k].default), cell[k].kind) for k in own}

    chosen = settings(f"{where}.", given, *MEMBER_KEYS)
    for key in {"trunk", "weights"} & {
        key for key, value in chosen.items() if isinstance(value, str)
    }:
        chosen[key] = (
            _near(chosen[key], near)
            if "/" in chosen[key] or is_graph(chosen[key]) or key == "weights"
            else chosen[key]
        )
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
    return MemberSpec(notebook, name, _listed(rates), chosen, pretrain)


def _apply(tree: Tree, change: str, near: Path) -> None:
    """A dotted key is set as written. A bare one is set wherever a member has it."""
    key, equals, text = (part.strip() for part in change.partition("="))
    if not equals:
        raise EarmarkError(f"--set takes KEY=VALUE, such as --set steps=100, not {change!r}.")
    value = read_yaml(text, f"--set {key}") if text else ""
    if isinstance(value, str) and key.rpartition(".")[2] in PATH_KEYS:
        value = _near(value, Path.cwd())
    *above, last = key.split(".")
    members = {name: given for name, given in tree["members"].items() if given is not None}
    _require_known("", above[:1], [*members, *RecipeSettings.model_fields])
    if above == ["members"] and value is None:
        _require_known("members.", [last], tree["members"])
    if above or last in RecipeSettings.model_fields:
        for part in ["members", *above] if above and above[0] in members else above:
            if tree is not None and tree.get(part) is None:
                tree[part] = {}
            if not isinstance(tree := tree[part], dict):
                raise EarmarkError(f"--set {key}: {part} has no keys of its own.")
        tree[last] = value
        return
    known, places = {*RecipeSettings.model_fields}, []
    for name, given in members.items():
        own = _own_keys(_notebook(f"members.{name}", given, near))
        pretrain = given.get("pretrain")
        known |= {*own, "sample_rate", *(["source"] if pretrain is not None else [])}
        places += [given] if last in (*own, "sample_rate") else []
        places += [pretrain] if isinstance(pretrain, dict) and last in (*pretrain, "source") else []
    _require_known("", [last], known)
    for place in places:
        place[last] = value


def _near(path: str | None, folder: Path) -> Any:
    """A path as it lies from `folder`, if there is such a file; otherwise as it was written."""
    found = folder / Path(path).expanduser() if path else None
    return str(found.absolute()) if found and found.exists() else path
