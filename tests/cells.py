"""Running the cells of a shipped notebook, or the manual's examples, so each is written once."""

import json
import re
from pathlib import Path

import nbformat

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def code_cells(name):
    (path,) = NOTEBOOKS.glob(f"{name}*.ipynb")
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [
        ("".join(cell["source"]), cell["metadata"].get("tags", []))
        for cell in cells
        if cell["cell_type"] == "code"
    ]


def run_cells(name, before=None, *, after=None, namespace=None, **parameters):
    """The notebook's names after its cells have run, up to the first whose text has `before`.

    To go on in an earlier call's `namespace`, name a text of the last cell that ran in `after`.
    """
    namespace = namespace or {"__name__": "__main__"}
    for source, tags in code_cells(name):
        if before and before in source:
            break
        if after:
            after = None if after in source else after
        elif "display" not in tags:
            exec(source, namespace)
        if "parameters" in tags:
            assert set(parameters) <= set(namespace), set(parameters) - set(namespace)
            namespace |= parameters
    return namespace


def manual_cells(*headings):
    """The Python examples of docs/notebooks.md: the first two, then those under `headings`."""
    page = (NOTEBOOKS.parent / "docs/notebooks.md").read_text(encoding="utf-8")
    sections = {part.partition("\n")[0]: part for part in re.split(r"(?m)^##+ ", page)}
    chosen = "".join(sections[name] for name in ("A notebook from nothing", *headings))
    return re.findall(r"(?s)```python\n(.*?)```", chosen)


def recipe_of(folder, sources):
    """A two-fold recipe whose one member is a notebook of these cells, the parameters first."""
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    cells[0].metadata["tags"] = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "mine.ipynb")
    (folder / "mine.yaml").write_text("folds: 2\nmembers:\n  mine: {notebook: mine.ipynb}\n")
    return folder / "mine.yaml"
