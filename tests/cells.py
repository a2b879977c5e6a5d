"""Running a shipped notebook's own cells in this process, so that a network is defined once."""

import json
from pathlib import Path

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
