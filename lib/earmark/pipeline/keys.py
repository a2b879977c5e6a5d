"""Fingerprints of the code that shapes a step: its cells, and the modules that they use."""

import os
import re
import symtable
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from earmark.errors import OLD_IMPORTS, EarmarkError
from earmark.pipeline.notebook_file import NotebookFile, code_cells, parse, references
from earmark.system.files import cache_path, code_shape, digest, read_json, write_json

PACKAGE = Path(__file__).parents[1]
SCRIPTS = (".py", ".ipy", ".ipynb")
FRAMEWORKS = {
    "torch": "torch|torchaudio|torchvision|timm|lightning|transformers"
    "|earmark.(TorchLearner|frozen_trunk|open_trunk|timm_backbone)",
    "tensorflow": "tensorflow|keras|kapre|earmark.(KerasLearner|start_tensorflow)",
}
# No key covers these parts of Earmark. They choose a step's clips, settings and folder, and the key
# holds what they chose. A module that a cell names itself is covered all the same.
BEFORE_A_STEP = (
    r"__init__|cli|commands|pipeline|migration|errors|readers|data/(scan_audio|options)"
    r"|inference/listing|system/(downloads|shipped|processes|written)"
)
# These show, judge, record or use what was trained, so only an analysis's key covers them.
AFTER_TRAINING = (
    r"plots|analysis|evaluation|data/summary|training/(provenance|cell_log|tracebacks)"
    r"|inference/(search|submi\w+|review|names|text)|system/terminal"
)
# The exceptions: a metric may choose a checkpoint, and the others write a fold's predictions.
IN_TRAINING = [f"earmark.evaluation.{name}" for name in ("metrics", "predictions", "frame_scores")]


def training_key(notebook: NotebookFile, out: Path) -> str:
    """Leaves out comments, cells tagged `display`, and the words of Earmark's messages.

    The parameters cell is left out too, since the plan adds the values that are used.
    """
    library = {name: _parsed(code)["shape"] for name, code in training_files(notebook, out).items()}
    return digest(_own_shapes(notebook, out, "parameters", "display"), library)


def training_files(notebook: NotebookFile, out: Path) -> dict[str, str]:
    """The source of each module of Earmark that a training's key covers."""
    names = [*imported_names(notebook, out, "parameters", "display"), *IN_TRAINING]
    skipped = f"{BEFORE_A_STEP}|{AFTER_TRAINING}"
    if "tensorflow" not in frameworks(notebook, out):
        skipped += r"|training/(keras|tensorflow)\w+"
    return _library([name for name in names if not _behind(name).startswith("plots.")], skipped)


def analysis_key(notebook: NotebookFile, out: Path) -> str:
    """Covers what is shown too, and Earmark's modules to the letter."""
    library = _library(imported_names(notebook, out), BEFORE_A_STEP)
    return digest(_own_shapes(notebook, out), library)


def imported_names(notebook: NotebookFile, out: Path, *skipped_tags: str) -> list[str]:
    """What the cells and the user's modules import, with `em.show` as "earmark.show"."""
    cells, files = _own_code(notebook, out, skipped_tags)
    uses = [references(code) for code in (*cells, *files.values())]
    everywhere = [*uses, *(references(code) for code, _ in notebook.cells)]
    aliases = {alias for use in everywhere for alias in use.aliases}
    public = [f"earmark.{name}" for use in uses for own, name in use.attributes if own in aliases]
    return sorted({*public, *(name for use in uses for name in use.modules)})


def frameworks(notebook: NotebookFile, out: Path) -> tuple[str, ...]:
    """The frameworks that the notebook may run on a GPU: "torch", "tensorflow", or none."""
    names = "\n".join(imported_names(notebook, out))
    return tuple(
        name for name, signs in FRAMEWORKS.items() if re.search(rf"(?m)^({signs})\b", names)
    )


def library_modules(notebook: NotebookFile, out: Path) -> list[str]:
    """The modules of Earmark behind the names that the notebook uses."""
    labels = [_label(p) for name in imported_names(notebook, out) for p in _library_files(name)]
    return [f"earmark.{label.removesuffix('/__init__').replace('/', '.')}" for label in labels]


def require_current_imports(notebook: NotebookFile, out: Path) -> None:
    """Refuse a notebook that imports from Earmark something that is not there."""
    for name in imported_names(notebook, out):
        if not name.startswith("earmark.") or name in _public_names() or name.endswith(("*", "__")):
            continue
        files = _library_files(name) or [PACKAGE / "__init__.py"]
        inside = name.removeprefix("earmark.").replace(".", "/")
        defined = symtable.symtable(_read(files[-1]), name, "exec").get_identifiers()
        module = _label(files[-1]).removesuffix("/__init__")
        if inside != module and inside.removeprefix(f"{module}/") not in defined:
            raise EarmarkError(f"{notebook.path.name} uses {name}, which is gone. {OLD_IMPORTS}")


def _own_shapes(notebook: NotebookFile, out: Path, *skipped_tags: str) -> list[object]:
    cells, files = _own_code(notebook, out, skipped_tags)
    shapes = [shape for code in cells if (shape := _shape(code, True))]
    return [shapes, sorted((path.name, _shape(code, True)) for path, code in files.items())]


@cache
def _public_names() -> dict[str, str]:
    """Such as "earmark.show": "plots.page.show", from the list in __init__.pyi."""
    listed = references(_read(PACKAGE / "__init__.pyi")).modules
    return {f"earmark.{name.rpartition('.')[2]}": name.lstrip(".") for name in listed}


def _library_files(name: str) -> list[Path]:
    if name == "earmark.*":
        return [path for public in _public_names() for path in _library_files(public)]
    if not name.startswith("earmark."):
        return []
    return _module_files(_behind(name), PACKAGE)


def _behind(name: str) -> str:
    """Such as "plots.page.show" for "earmark.show"."""
    return _public_names().get(name, name.removeprefix("earmark."))


def _library(names: list[str], skipped: str) -> dict[str, str]:
    """The source of the modules of Earmark behind `names`, and of those that they import, by label.

    No import is followed into a module or folder that the pattern `skipped` matches.
    """
    files = [path for name in names for path in _library_files(name)]
    found: dict[str, str] = {}
    while files:
        if (label := _label(path := files.pop())) in found:
            continue
        found[label] = _read(path)
        for name in _parsed(found[label])["modules"]:
            reached = _relative_files(name, path) if name[0] == "." else _library_files(name)
            files += [file for file in reached if not re.match(rf"({skipped})\b", _label(file))]
    return found


@cache
def _parsed(source: str) -> dict[str, Any]:
    """A module's imports and the digest of its shape, kept on disk since parsing takes a second."""
    path = cache_path("surveys", f"code-{digest(source, _parser_digest())}.json")
    if not (found := read_json(path)):
        found = {"modules": references(source).modules, "shape": digest(_shape(source, False))}
        write_json(path, found)
    return found


@cache
def _parser_digest() -> str:
    names = ("pipeline/keys.py", "pipeline/notebook_file.py", "system/files.py")
    return digest(sys.version, [_read(PACKAGE / name) for name in names])


def _own_code(
    notebook: NotebookFile, out: Path, skipped_tags: Iterable[str]
) -> tuple[list[str], dict[Path, str]]:
    """The cells, and the user's modules and scripts. All files that a name could mean count."""
    cells = [code for code, tags in notebook.cells if set(tags).isdisjoint(skipped_tags)]
    listed = [Path(p).absolute() for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    roots = {notebook.path.parent, *(p for p in listed if not any(p.glob("*.dist-info")))}
    defaults = [p.default for p in notebook.parameters.values() if isinstance(p.default, str)]
    found: dict[Path, str] = {}
    while True:
        known = len(found), len(roots)
        for home, sources in [(notebook.path, cells), *((p, [code]) for p, code in found.items())]:
            uses = [references(code) for code in sources]
            places = _places([*defaults, *(s for use in uses for s in use.strings)], home, out)
            if re.search(r"sys\.path|addsitedir|from sys import", "\n".join(sources)):
                roots |= set(filter(os.path.isdir, places))
            reached = {p for p in places if p.suffix in SCRIPTS and os.path.isfile(p)}
            if any(use.is_dynamic for use in uses):
                reached.update(home.parent.glob("*.py"))
            for name in (name for use in uses for name in use.modules):
                reached.update(_own_module_files(name, home, roots))
            found |= {path: _read(path) for path in reached - {notebook.path, *found}}
        if known == (len(found), len(roots)):
            return cells, found


def _own_module_files(name: str, importer: Path, roots: set[Path]) -> list[Path]:
    if name.startswith("."):
        return _relative_files(name, importer)
    if name.partition(".")[0] == "earmark":
        return []
    in_package = (importer.parent / "__init__.py").is_file()
    folders = roots if in_package else {*roots, importer.parent}  # a script's folder is searched
    return [path for folder in folders for path in _module_files(name, folder)]


def _places(strings: list[str], home: Path, out: Path) -> set[Path]:
    """Where each string would lead as a path, from the folders that code usually starts in."""
    bases = (out / ".work", home.parent, home.parent.parent)
    texts = {"", *(os.path.expanduser(text) for text in strings if text.isprintable())}
    return {Path(os.path.normpath(base / text)) for text in texts for base in bases}


def _module_files(name: str, root: Path) -> list[Path]:
    """The packages that lead to the dotted `name` under `root`, and last the module itself."""
    found: list[Path] = []
    place = root
    for part in name.split("."):
        if part == "*":
            return found + sorted(place.glob("*.py"))
        if not part.isidentifier():
            break
        place = place / part
        if (place / "__init__.py").is_file():
            found.append(place / "__init__.py")
        elif place.with_suffix(".py").is_file():
            return [*found, place.with_suffix(".py")]
    return found


def _relative_files(name: str, importer: Path) -> list[Path]:
    """The same for a name with leading dots, as the file `importer` means it."""
    rest = name.lstrip(".")
    package = importer.parents[min(len(name) - len(rest), len(importer.parents)) - 1]
    return [*package.glob("__init__.py"), *_module_files(rest, package)]


def _label(path: Path) -> str:
    """Such as "training/loop"."""
    return str(path).removeprefix(f"{PACKAGE}/").removesuffix(".py")


def _read(path: Path) -> str:
    if path.suffix == ".ipynb":
        return "\n".join(_shape(code, True) for code, _ in code_cells(path))
    return path.read_text(encoding="utf-8-sig", errors="backslashreplace")


@cache
def _shape(source: str, messages: bool) -> str:
    try:
        return code_shape(parse(source), messages=messages)
    except SyntaxError, ValueError:
        return source
