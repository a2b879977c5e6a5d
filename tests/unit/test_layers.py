"""Each folder of the library imports only from those below it."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / "lib/earmark"
LAYERS = [
    *("commands", "pipeline", "migration", "plots", "training", "backbones", "evaluation"),
    *("readers", "data", "inference", "system", "parameters", "errors"),
]


def imported_parts(path):
    """The folders and loose modules of the library that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            above = path.relative_to(PACKAGE.parent).parts[: -getattr(node, "level", 0)]
            module = filter(None, [getattr(node, "module", None)])
            base = ".".join([*above, *module, ""])
            names = [(base + alias.name).split(".") for alias in node.names]
            yield from ((*name, "")[1] for name in names if name[0] == "earmark")


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_below(layer):
    allowed = LAYERS[LAYERS.index(layer) :]
    if layer in ("commands", "pipeline", "migration"):  # these may use what notebooks begin with
        allowed += [path.stem for path in PACKAGE.glob("*.py") if path.stem != "cli"]
    unlisted = {path.name for path in PACKAGE.iterdir() if path.is_dir()} - set(LAYERS)
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]
        for part in imported_parts(path)
        if part not in {*allowed, *unlisted, ""}  # `import earmark` alone loads nothing
    ]
    assert upward == []
