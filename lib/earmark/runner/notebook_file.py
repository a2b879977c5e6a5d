"""Reading a notebook without running it: its code cells and its parameters."""

import ast
import json
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earmark import parameters
from earmark.errors import EarmarkError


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


def code_cells(path: Path) -> list[tuple[str, list[str]]]:
    return [
        ("".join(cell["source"]), cell["metadata"].get("tags", []))
        for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]
        if cell["cell_type"] == "code"
    ]


def read_notebook(path: Path) -> NotebookFile:
    try:
        cells = code_cells(path)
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
