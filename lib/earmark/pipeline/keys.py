"""Fingerprints of the code that shapes a step: its cells, and every file that they bring in."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from earmark.errors import EarmarkError
from earmark.pipeline import imports
from earmark.pipeline.notebook_file import NotebookFile, code_cells
from earmark.system.files import code_shape, digest

PACKAGE = Path(__file__).parents[1]
DISPLAY_TAG = "display"
FRAMEWORKS = {
    **dict.fromkeys(("torch", "torchaudio", "torchvision", "timm", "lightning"), "torch"),
    **dict.fromkeys(("tensorflow", "keras", "kapre"), "tensorflow"),
    "transformers": "torch",
}
# Parts of Earmark that no key covers. They choose a step's clips, settings and place, and the key
# holds what they chose. One that a notebook imports itself is covered all the same.
UPSTREAM = (
    *("__init__", "cli", "commands", "pipeline", "migration", "errors", "training/provenance"),
    *("readers", "data/scan_audio", "data/options", "data/summary", "inference/listing"),
    *("system/downloads", "system/shipped", "system/processes", "system/forkserver"),
)
# These show or judge what was trained, so only an analysis's key covers them.
DOWNSTREAM = (
    *("plots", "system/terminal"),
    *("evaluation/leaderboard", "evaluation/submission", "evaluation/audit"),
)


@dataclass(frozen=True)
class _Code:
    """`cells` and `own_files` are the user's. `modules` are the names that those import."""

    cells: list[str]
    own_files: dict[Path, str]
    library_files: dict[Path, str]
    modules: list[str]


def training_key(notebook: NotebookFile, out: Path) -> str:
    """Leaves out comments, cells tagged `display`, `earmark.plots` and Earmark's messages.

    The parameters cell is left out too, since the values in force are counted apart.
    """
    code = _gather(notebook, out, display=False)
    return _key(code, {path: _shape(text, False) for path, text in code.library_files.items()})


def analysis_key(notebook: NotebookFile, out: Path) -> str:
    """Covers what is shown too, and Earmark's modules to the letter."""
    code = _gather(notebook, out, display=True)
    return _key(code, code.library_files)


def frameworks(notebook: NotebookFile, out: Path) -> tuple[str, ...]:
    """Those that the notebook or the user's modules import."""
    tops = {name.partition(".")[0] for name in _gather(notebook, out, display=True).modules}
    return tuple(sorted({FRAMEWORKS[name] for name in tops & FRAMEWORKS.keys()}))


def library_modules(notebook: NotebookFile) -> list[str]:
    """The modules of Earmark that the notebook's cells import."""
    names = [name for source, _ in notebook.cells for name in imports.references(source).modules]
    files = [path for name in names for path in _library_files(name)]
    return [f"earmark.{_label(path).removesuffix('/__init__').replace('/', '.')}" for path in files]


def _key(code: _Code, library_files: dict[Path, str]) -> str:
    cells = [_without_display_imports(_shape(source, True)) for source in code.cells]
    own = sorted((path.name, _shape(source, True)) for path, source in code.own_files.items())
    library = {_label(path): text for path, text in library_files.items()}
    return digest([cell for cell in cells if cell], own, library)


def _gather(notebook: NotebookFile, out: Path, *, display: bool) -> _Code:
    cells = [
        source
        for source, tags in notebook.cells
        if "parameters" not in tags and (display or DISPLAY_TAG not in tags)
    ]
    own_files = _own_files(notebook, cells, out / "notebooks")
    sources = [*cells, *own_files.values()]
    modules = [name for source in sources for name in imports.references(source).modules]
    hidden = () if display else DOWNSTREAM
    pending = [path for name in modules for path in _library_files(name)]
    pending = [path for path in pending if display or not _is_under(path, ("plots",))]
    found: dict[Path, str] = {}
    while pending:
        if (path := pending.pop()) in found:
            continue
        found[path] = _read(path)
        for name in imports.references(found[path]).modules:
            files = imports.relative_files(name, path) if name[:1] == "." else _library_files(name)
            pending += [file for file in files if not _is_under(file, (*UPSTREAM, *hidden))]
    return _Code(cells, own_files, found, modules)


def _own_files(notebook: NotebookFile, cells: list[str], cwd: Path) -> dict[Path, str]:
    """The user's modules and scripts. Where a name could mean several files, all of them count."""
    listed = [Path(p).absolute() for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    roots = {notebook.path.parent, cwd, *(p for p in listed if not any(p.glob("*.dist-info")))}
    defaults = [p.default for p in notebook.parameters.values() if isinstance(p.default, str)]
    generated = {cwd / name for cell in cells for name in imports.references(cell).written}
    found: dict[Path, str] = {}
    while True:
        known, reached = (len(found), len(roots)), set()
        for home, source in [(notebook.path, "\n".join(cells)), *found.items()]:
            parts = cells if home == notebook.path else [source]
            uses = [imports.references(part) for part in parts]
            strings = [*defaults, *(text for use in uses for text in use.strings)]
            places = set(_places(strings, home, cwd))
            if any(use.extends_path for use in uses):
                roots |= {place for place in places if os.path.isdir(place)}
            reached |= {p for p in places if p.suffix in imports.SCRIPTS and os.path.isfile(p)}
            if any(use.opaque for use in uses):
                reached.update(home.parent.glob("*.py"))
            for name in (name for use in uses for name in use.modules):
                reached.update(_own_module_files(name, home, roots))
        for path in reached - {notebook.path, *generated, *found}:
            found[path] = _read(path)
        if known == (len(found), len(roots)):
            return found


def _own_module_files(name: str, importer: Path, roots: set[Path]) -> list[Path]:
    if name.startswith("."):
        return imports.relative_files(name, importer)
    if name.partition(".")[0] == "earmark":
        return []
    in_package = (importer.parent / "__init__.py").is_file()
    folders = roots if in_package else {*roots, importer.parent}  # a script's folder is searched
    return [path for folder in folders for path in imports.module_files(name, folder)]


def _places(strings: list[str], home: Path, cwd: Path) -> Iterator[Path]:
    """Where each string would lead as a path, from the folders that code usually starts at."""
    for text in {"", *(text for text in strings if len(text) < 1000 and text.isprintable())}:
        for base in (cwd, home.parent, home.parent.parent):
            yield Path(os.path.normpath(base / os.path.expanduser(text)))


def _library_files(name: str) -> list[Path]:
    top, _, rest = name.partition(".")
    if top != "earmark":
        return []
    uses_top = rest in ("", "load")
    return [PACKAGE / "__init__.py"] if uses_top else imports.module_files(rest, PACKAGE)


def _label(path: Path) -> str:
    return path.relative_to(PACKAGE).with_suffix("").as_posix()


def _is_under(path: Path, parts: tuple[str, ...]) -> bool:
    return f"{_label(path)}/".startswith(tuple(f"{part}/" for part in parts))


def _read(path: Path) -> str:
    if path.suffix != ".ipynb":
        return path.read_text(encoding="utf-8-sig", errors="backslashreplace")
    try:
        return "\n".join(imports.as_python(source) for source, _ in code_cells(path))
    except (ValueError, KeyError) as error:
        raise EarmarkError(f"{path} is not a notebook: {error}") from error


@cache
def _shape(source: str, messages: bool) -> str:
    try:
        return code_shape(imports.as_python(source), messages=messages)
    except SyntaxError, ValueError:
        return source


def _without_display_imports(shape: str) -> str:
    try:
        tree = ast.parse(shape)
    except SyntaxError, ValueError:
        return shape
    tree.body = [
        node
        for node in tree.body
        if not (names := imports.imported_by(node))
        or not all(f"{name}.".startswith("earmark.plots.") for name in names)
    ]
    return ast.unparse(tree)
