"""A recipe: which members to train and how to blend them, checked before any work.

A member's settings are the parameters cell of its notebook, so a new notebook needs no code here.
"""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML, YAMLError

from earmark.backbones.weights import PUBLISHED
from earmark.data.options import DataOptions, Settings
from earmark.errors import EarmarkError, suggest
from earmark.evaluation.metrics import metric_name
from earmark.migration.recipes import migrate_member, old_parameters
from earmark.parameters import checked, explain, safe_name
from earmark.pipeline import paths
from earmark.pipeline.notebook_file import NotebookFile, read_notebook, references
from earmark.readers.tables import read_text
from earmark.system import shipped

FORMAT = 3
FROM_RUNNER = ("out", "data", "member", "fold", "sample_rate", "seed")
MEMBER_KEYS = (
    "notebook",
    "suits",
    "sample_rate",
    "pretrain",
    "sweep",
    "teachers",
    "pseudo",
    "after",
)
IMPORT_KEYS = {"from", "oof", "test"}
DATA_PATHS = ("corrections", "exclusions", "reviews", "reviewed_audio")
PSEUDO_LABELLER = "09_pseudo_label"

Tree = dict[str, Any]
Index = Annotated[int, Field(ge=0)]
Rate = Annotated[int, Field(ge=1000, le=384000)]
Values = Annotated[list[Any], Field(min_length=1)]
Kind = Literal["clips", "multi-label clips", "short events", "long events"]


def _listed(value: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    values = value if isinstance(value, list) else [value]
    return [item for at, item in enumerate(values) if item not in values[:at]]


class BlendSpec(Settings):
    """`weights` by member, with all of them equal if it is empty."""

    weights: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = {}
    fitted: bool = False
    sample_rates: list[Rate] = []
    pooling: Literal["mean", "max"] | None = None


class ImportSpec(Settings):
    """A member that is not trained: an earlier experiment, or tables of predictions."""

    experiment: str = Field("", alias="from")
    oof: str = ""
    test: str = ""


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

    `sweep` has the values to try, by parameter. `teachers` pseudo-label audio for the member, with
    `pseudo` as the number of `rounds` and the settings of the notebook that does so. The member
    runs `after` all the folds of those members, and reads their predictions.
    """

    notebook: NotebookFile
    notebook_name: str
    suits: list[Kind] | None
    rates: list[int]
    settings: Tree
    pretrain: tuple[str, Tree] | None
    sweep: dict[str, list[Any]]
    teachers: list[str]
    pseudo: Tree
    after: list[str]

    def resolved(self) -> Tree:
        more: Tree = {"sweep": self.sweep, "teachers": self.teachers, "pseudo": self.pseudo}
        more["after"] = self.after
        if self.pretrain:
            differing = {k: v for k, v in self.pretrain[1].items() if v != self.settings[k]}
            more["pretrain"] = {"source": self.pretrain[0]} | differing
        tree = {"notebook": self.notebook_name, "sample_rate": self.rates} | self.settings
        if self.suits is not None:
            tree["suits"] = self.suits
        return tree | {key: value for key, value in more.items() if value}


@dataclass(frozen=True)
class Recipe:
    """`notes` are sentences for the user, about settings that were migrated or members skipped."""

    path: Path
    top: RecipeSettings
    members: dict[str, MemberSpec]
    blends: dict[str, BlendSpec]
    notes: list[str]
    reader: Reader
    imports: dict[str, ImportSpec]

    @property
    def seeds(self) -> list[int]:
        return _listed(self.top.seed)

    def resolved(self, home: Path) -> str:
        """YAML with every default filled in: a recipe itself, once it is saved in `home`."""
        members = {name: spec.resolved() for name, spec in self.members.items()}
        for name, imported in self.imports.items():
            members[name] = imported.model_dump(by_alias=True, exclude_defaults=True)
        tree = self.top.model_dump() | {
            "format": FORMAT,
            "members": dict.fromkeys(self.top.members) | members,  # a blend may name a dropped one
            "blends": {name: blend.model_dump() for name, blend in self.blends.items()},
        }
        yaml, text = YAML(), io.StringIO()
        yaml.default_flow_style = None
        yaml.dump(paths.relative_to(tree, home), text)
        return text.getvalue()


def read_yaml(text: str, where: str) -> Any:
    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f" on line {mark.line + 1}" if mark else ""
        raise EarmarkError(f"{where} is not valid YAML{line}: {problem}") from None


def load_recipe(name: str, changes: Sequence[str] = (), *, has_events: bool = False) -> Recipe:
    """The recipe in a file or of a shipped name, with `KEY=VALUE` changes.

    `has_events` says whether the data has event times, which the migration of old recipes needs.
    """
    path = shipped.find("params", name)
    tree = _read_tree(path, ())
    reader = Reader(path.parent, changes)
    top, members, notes = reader.top(tree), {}, []
    imports = {
        safe_name("members", member): reader.imported(f"members.{member}", given)
        for member, given in top.members.items()
        if _is_imported(given)
    }
    for member, given in top.members.items():
        if given is not None and member not in imports:
            given, said = migrate_member(
                safe_name("members", member),
                given,
                stated_format=tree.get("format"),
                has_events=has_events,
                parameters_of=reader.parameters_of,
            )
            members[member] = reader.member(f"members.{member}", given)
            trained = top.members.keys() - imports.keys()
            _require_known(f"members.{member}.teachers: ", members[member].teachers, trained)
            _require_known(f"members.{member}.after: ", members[member].after, top.members)
            notes += said
    if not members and not imports:
        raise EarmarkError(f"{path.name} needs at least one member under `members`.")
    blends = {safe_name("blends", name): blend for name, blend in top.blends.items() if blend}
    for name, blend in blends.items():
        _require_known(f"blends.{name}.weights.", blend.weights, top.members)
    blends = blends or {"fitted": BlendSpec(fitted=True)}
    return Recipe(path, top, members, blends, notes, reader, imports)


def _is_imported(given: Tree | None) -> bool:
    return given is not None and not IMPORT_KEYS.isdisjoint(given) and "notebook" not in given


def data_settings(changes: Sequence[str]) -> RecipeSettings:
    """The top-level settings alone, for reading data without a recipe."""
    return Reader(Path.cwd(), changes).top({"members": {}})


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
        inherited |= _read_tree(other, (*above, path))["members"]
    members = _validated(tree).members
    if inherited:
        _require_known("members.", [name for name in members if members[name] is None], inherited)
    for name, own in members.items():
        inherited[name] = None if own is None else (inherited.get(name) or {}) | own
    return tree | {"members": inherited}


def _validated(tree: Tree) -> RecipeSettings:
    if isinstance(tree.get("format"), int) and tree["format"] > FORMAT:
        raise EarmarkError("This recipe was written by a newer Earmark. Upgrade to use it.")
    _require_fields("", tree, RecipeSettings, "members_from")
    for name, blend in tree["blends"].items() if isinstance(tree.get("blends"), dict) else ():
        _require_fields(f"blends.{name}.", blend, BlendSpec)
    try:
        return RecipeSettings.model_validate(tree)
    except ValidationError as error:
        raise EarmarkError(explain("", error)) from None


def _require_known(prefix: str, keys: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            raise EarmarkError(f"Unknown key {prefix}{key}. {suggest(str(key), known)}")


def _require_fields(prefix: str, tree: Any, model: type[BaseModel], *more: str) -> None:
    if isinstance(tree, dict):
        _require_known(prefix, tree, [*model.model_fields, *more])
        for key, field in model.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                _require_fields(f"{prefix}{key}.", tree.get(key), field.annotation)


def _parsed_change(change: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in change.partition("="))
    if not equals:
        raise EarmarkError(f"--set takes KEY=VALUE, such as --set steps=100, not {change!r}.")
    return key, read_yaml(text, f"--set {key}") if text else ""


class Reader:
    """Reads the parts of a recipe that lies in `folder`, with the changes of `--set`."""

    def __init__(self, folder: Path, changes: Sequence[str]) -> None:
        self.folder, self.changes = folder, [_parsed_change(change) for change in changes]

    def located(self, text: str) -> str:
        """A path is looked for in the recipe's folder first, or for `--set` in the caller's."""
        if text in paths.strings_in(self.changes):
            return paths.located(text, [Path.cwd(), self.folder])
        return paths.located(text, [self.folder, Path.cwd()])

    def notebook(self, name: str) -> NotebookFile:
        return read_notebook(shipped.find("notebooks", name, self.folder))

    def parameters_of(self, name: str) -> list[str]:
        """Empty if there is no such notebook. Reading the member then says so."""
        with suppress(EarmarkError):
            return list(self.notebook(name).parameters)
        return []

    def top(self, tree: Tree) -> RecipeSettings:
        for key, value in self.changes:
            for place in self._places(tree, key, value):
                name = key.rpartition(".")[2]
                place[name] = value
                if isinstance(place.get("sweep"), dict):  # one value ends a sweep over it
                    place["sweep"] = {k: own for k, own in place["sweep"].items() if k != name}
        top = _validated(tree)
        for key in DATA_PATHS:
            setattr(top.data, key, paths.map_strings(getattr(top.data, key), self.located))
        return top

    def _places(self, tree: Tree, key: str, value: Any) -> list[Tree]:
        """Where `--set` puts a key: as written if it is dotted, else in each member that has it."""
        *above, last = key.split(".")
        members = {name: given for name, given in tree["members"].items() if given is not None}
        known, places = set(RecipeSettings.model_fields), []
        _require_known("", above[:1], [*members, *known])
        if above == ["members"] and value is None:
            _require_known("members.", [last], tree["members"])
        if above or last in known:
            for part in ["members", *above] if above and above[0] in members else above:
                if tree.get(part) is None:
                    tree[part] = {}
                if not isinstance(tree := tree[part], dict):
                    raise EarmarkError(f"--set {key}: {part} has no keys of its own.")
            return [tree]
        for name, given in members.items():
            if _is_imported(given):
                continue
            notebook = str(given.get("notebook"))
            own = [*old_parameters(notebook, self.parameters_of), *self.parameters_of(notebook)]
            own = own or list(self._member_notebook(f"members.{name}", given).parameters)
            own_keys = {*own} - {*FROM_RUNNER} | {"sample_rate"}
            pretrain = given.get("pretrain")
            if last in own_keys:
                places.append(given)
            if isinstance(pretrain, dict) and last in (*pretrain, "source"):
                places.append(pretrain)
            known |= own_keys if pretrain is None else {*own_keys, "source"}
        _require_known("", [last], known)
        return places

    def _member_notebook(self, where: str, given: Tree) -> NotebookFile:
        if not isinstance(given.get("notebook"), str):
            raise EarmarkError(
                f"{where} needs a `notebook`, such as 08_train_clip_cnn, or else `from` or `oof`."
            )
        notebook = self.notebook(given["notebook"])
        needed = [*FROM_RUNNER, "member_names"] if given.get("after") else FROM_RUNNER
        if lacking := [key for key in needed if key not in notebook.parameters]:
            raise EarmarkError(f"{notebook.path.name} needs the parameters {', '.join(lacking)}.")
        return notebook

    def settings(self, where: str, notebook: NotebookFile, given: Tree, *allowed: str) -> Tree:
        """The notebook's own parameters, checked, with the files that they name located."""
        own = [key for key in notebook.parameters if key not in (*FROM_RUNNER, *allowed)]
        _require_known(f"{where}.", given, [*own, *allowed])
        choices = {word for code, _ in notebook.cells for word in references(code).choices}
        words = {word for word in choices if not {".", "/"} & set(word)}

        def value_of(key: str) -> Any:
            def found(text: str) -> str:
                is_word = text in words or (key == "trunk" and text in PUBLISHED)
                if is_word or not paths.could_be_path(text):
                    return text
                if key in given:
                    return self.located(text)
                return paths.located(text, [notebook.path.parent, self.folder])

            parameter = notebook.parameters[key]
            value = paths.map_strings(given.get(key, parameter.default), found)
            return to_jsonable_python(checked(f"{where}.{key}", value, parameter.kind))

        return {key: value_of(key) for key in own}

    def imported(self, where: str, given: Any) -> ImportSpec:
        _require_known(f"{where}.", given, IMPORT_KEYS)
        given = paths.map_strings(checked(where, given, dict[str, str]), self.located)
        spec = ImportSpec.model_validate(given)
        if bool(spec.experiment) == bool(spec.oof) or (spec.experiment and spec.test):
            raise EarmarkError(f"{where} takes either `from`, or `oof` and `test`.")
        for path in filter(None, [spec.oof, spec.test]):
            if not Path(path).is_file():
                raise EarmarkError(f"{where}: there is no file {path}.")
        return spec

    def member(self, where: str, given: Tree) -> MemberSpec:
        notebook = self._member_notebook(where, given)

        def part(key: str, kind: Any, default: Any) -> Any:
            value = default if given.get(key) is None else given[key]
            return checked(f"{where}.{key}", value if default == {} else _listed(value), kind)

        settings = self.settings(where, notebook, given, *MEMBER_KEYS)
        sweep = {
            key: _listed([self.settings(f"{where}.sweep", notebook, {key: v})[key] for v in values])
            for key, values in part("sweep", dict[str, Values], {}).items()
        }
        teachers, pseudo = part("teachers", list[str], []), part("pseudo", Tree, {})
        rates = Annotated[list[Rate], Field(min_length=1)]
        return MemberSpec(
            notebook,
            str(notebook.path) if "." in given["notebook"] else given["notebook"],
            None if given.get("suits") is None else part("suits", list[Kind], []),
            part("sample_rate", rates, notebook.parameters["sample_rate"].default),
            settings,
            self._pretraining(f"{where}.pretrain", notebook, settings, part("pretrain", Tree, {})),
            sweep,
            teachers,
            self._pseudo(f"{where}.pseudo", pseudo) if teachers else {},
            part("after", list[str], []),
        )

    def _pretraining(
        self, where: str, notebook: NotebookFile, settings: Tree, given: Tree
    ) -> tuple[str, Tree] | None:
        if not given or settings.get("mode") == "scratch":
            return None
        if not {"mode", "weights"} <= set(settings):
            raise EarmarkError(f"{where}: {notebook.path.name} has no trunk to pretrain.")
        source = checked(f"{where}.source", given.get("source"), str | None)
        values = settings | given | {"mode": "scratch", "weights": ""}
        own = self.settings(where, notebook, values, "source")
        return (self.located(source), own) if source and not settings["weights"] else None

    def _pseudo(self, where: str, given: Tree) -> Tree:
        rounds = checked(f"{where}.rounds", given.get("rounds", 1), Annotated[int, Field(ge=1)])
        notebook = self.notebook(PSEUDO_LABELLER)
        own = self.settings(where, notebook, given, "rounds", "member_names", "table")
        return {"rounds": rounds} | own
