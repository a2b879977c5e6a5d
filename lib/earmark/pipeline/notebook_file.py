"""Reading a notebook without running it: its code cells and its parameters."""

import json
from dataclasses import dataclass
from pathlib import Path

from earmark.errors import EarmarkError
from earmark.parameters import Parameter, declared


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
        return NotebookFile(path, cells, declared(source))
    except (ValueError, KeyError, SyntaxError) as error:
        raise EarmarkError(
            f"{path.name} must be a notebook whose parameters cell holds only literals: {error}"
        ) from error
