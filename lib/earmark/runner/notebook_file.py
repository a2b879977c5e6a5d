"""Reading a notebook without running it: its parameters, and the code that shapes its results."""

import ast
import json
import typing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from earmark import parameters
from earmark.errors import EarmarkError
from earmark.system.files import code_shape, digest

PACKAGE = Path(parameters.__file__).parent
DISPLAY_TAG = "display"
# These decide which clips and settings a training gets. Its key covers what they decided.
UPSTREAM = ("earmark.runner", "earmark.standalone", "earmark.tagging", "earmark.store.provenance")


@dataclass(frozen=True)
class Parameter:
    default: Any
    kind: Any
    comment: str


@dataclass(frozen=True)
class NotebookFile:
    """`cells` holds the source and tags of each code cell."""

    path: Path
    cells: list[tuple[str, list[str]]]
    parameters: dict[str, Parameter]

    def code_key(self, *, display: bool) -> str:
        """A fingerprint of the code cells and every module that they import, bar comments.

        Without `display`, it leaves out the cells with that tag and `earmark.display`. The
        parameters cell is left out too, since the values in force are counted apart.
        """
        skipped = UPSTREAM if display else (*UPSTREAM, "earmark.display")
        shapes, pending = [], []
        for source, tags in self.cells:
            if "parameters" not in tags and (display or DISPLAY_TAG not in tags):
                shapes.append(_without_imports(_shape(source), "earmark.display"))
                pending += _imports(_shape(source))
        modules: dict[str, str] = {}
        while pending:
            name = pending.pop()
            if (
                name not in modules
                and not name.startswith(skipped)
                and (path := _module(name, self.path.parent))
            ):
                modules[name] = _module_shape(path)
                pending += [*_imports(modules[name]), name.rpartition(".")[0]]
        return digest([shape for shape in shapes if shape], modules)


def read_notebook(path: Path) -> NotebookFile:
    try:
        cells = [
            ("".join(cell["source"]), cell["metadata"].get("tags", []))
            for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]
            if cell["cell_type"] == "code"
        ]
        source = next((source for source, tags in cells if "parameters" in tags), None)
        if source is None:
            raise EarmarkError(f"{path.name} needs a cell tagged `parameters`.")
        return NotebookFile(path, cells, _parameters(source))
    except (ValueError, KeyError, SyntaxError) as error:
        raise EarmarkError(
            f"{path.name} must be a notebook whose parameters cell holds only literals: {error}"
        ) from error


def _parameters(source: str) -> dict[str, Parameter]:
    found, lines = {}, source.splitlines()
    names = vars(typing) | vars(parameters)
    for node in ast.parse(source).body:
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            continue
        default = ast.literal_eval(node.value)
        kind: Any = Any if default is None else type(default)
        if isinstance(node, ast.AnnAssign):
            try:
                kind = eval(ast.unparse(node.annotation), dict(names))  # the user's own notebook
            except NameError:
                kind = Any
        target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
        comment = lines[(node.end_lineno or 1) - 1].partition("  # ")[2]
        found[ast.unparse(target)] = Parameter(default, kind, comment)
    return found


@cache
def _shape(source: str) -> str:
    try:
        return code_shape(source)
    except SyntaxError:  # IPython's magics
        return source


def _module_shape(path: Path) -> str:
    return _shape(path.read_text(encoding="utf-8"))


def _without_imports(shape: str, package: str) -> str:
    return "\n".join(line for line in shape.splitlines() if not line.startswith(f"from {package}"))


@cache
def _imports(shape: str) -> list[str]:
    """Every name that the code imports, with each `from a import b` as both a and a.b."""
    found = []
    for line in shape.splitlines():
        words = line.replace(",", " ").split()
        if words[:1] == ["import"]:
            found += words[1:]
        elif words[:1] == ["from"] and words[2:3] == ["import"]:
            found += [words[1], *(f"{words[1]}.{name}" for name in words[3:])]
    return found


def _module(name: str, beside: Path) -> Path | None:
    """The file of one of Earmark's modules, or of the user's own beside the notebook."""
    root = PACKAGE.parent if name.partition(".")[0] == "earmark" else beside
    stem = root / name.strip(".").replace(".", "/")
    options = (Path(f"{stem}.py"), stem / "__init__.py") if name else ()
    return next((path for path in options if path.is_file()), None)
