"""`earmark find`: the cells of the notebook 14_find, less those that only show things."""

import warnings
from pathlib import Path
from typing import Any

from earmark.errors import EarmarkError, suggest
from earmark.inference.progress import warn
from earmark.inference.tagging import AudioWarning
from earmark.parameters import checked
from earmark.pipeline.notebook_file import read_notebook
from earmark.system import hardware, shipped


def find(files: dict[str, Any], options: dict[str, Any], changes: list[str]) -> None:
    """`files` and `options` are the notebook's parameters that the command line names."""
    notebook = read_notebook(shipped.find("notebooks", "14_find"))
    options = {key: value for key, value in options.items() if value is not None}
    repeat = [f"--{key}={value}" for key, value in options.items()]
    given = files | options | {"repeat": repeat + [f"--set={own}" for own in changes]}
    if changes:
        given |= _settings(changes)
    for key, value in given.items():
        if key not in notebook.parameters:
            raise EarmarkError(f"Unknown key {key}. {suggest(key, notebook.parameters)}")
        given[key] = checked(key, value, notebook.parameters[key].kind)
    hardware.reuse_buffers()
    names: dict[str, Any] = {"__name__": "__main__"}
    with warnings.catch_warnings(action="always", category=AudioWarning):
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        for number, (source, tags) in enumerate(notebook.cells, 1):
            if "display" not in tags:
                exec(compile(source, f"{notebook.path}, code cell {number}", "exec"), names)
            if "parameters" in tags:
                names |= given


def _settings(changes: list[str]) -> dict[str, Any]:
    from earmark.pipeline.recipe import Reader, data_settings

    data = data_settings([own for own in changes if own.startswith("data.")]).data
    others = Reader(Path.cwd(), [own for own in changes if not own.startswith("data.")]).changes
    return dict(others) | {"data": data.model_dump()}
