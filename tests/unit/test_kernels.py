"""Notebooks in kernels that come from the fork server."""

import json
from contextlib import closing

import nbformat
import pytest

from earmark.pipeline import preload
from earmark.pipeline.step import Step
from earmark.system.processes import heartbeat


@pytest.fixture(scope="module")
def server():
    with preload.start_server() as server:
        preload.preload(server, ["earmark.data.labels"])
        yield server


def printed(server, folder, before, *cells):
    """What the last cell prints. The worker first runs `before`, with `preload` imported."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
    nbformat.write(notebook, folder / "n.ipynb")
    step = Step("n", folder / "n.ipynb", {"fold": 3, "band": (4, 9)}, "", folder, folder)
    step.working_directory.mkdir()
    with closing(server.fork()) as worker, heartbeat(folder) as run:
        worker.call("builtins:exec", f"from earmark.pipeline import preload\n{before}", {})
        text, failure = worker.call(
            "earmark.pipeline.headless:run_notebook", step, preload.kernel_environment(1), run
        )
    assert failure is None
    return "".join(json.loads(text)["cells"][-1]["outputs"][0]["text"]).strip()


@pytest.mark.parametrize("forks", sorted({False, preload.FORKS_SAFELY}))
def test_a_notebook_gets_its_parameters_and_a_module_that_it_wrote(server, tmp_path, forks):
    cells = ("%%writefile made.py\nx = 2", "import made\nprint(made.x * fold, band[1])")
    assert printed(server, tmp_path, f"preload.FORKS_SAFELY = {forks}", *cells) == "6 9"


@pytest.mark.skipif(not preload.FORKS_SAFELY, reason="nothing is preloaded")
@pytest.mark.parametrize(
    ("edit", "kept"), [("", "True"), ("preload._source_times[preload.PACKAGE] = 0", "False")]
)
def test_preloaded_modules_are_dropped_once_the_library_is_edited(server, tmp_path, edit, kept):
    cell = "import sys; print('earmark.data.labels' in sys.modules)"
    assert printed(server, tmp_path, edit, cell) == kept


def test_starting_a_kernel_gives_no_deprecation_warning(server, tmp_path):
    """Python warns when a process with threads forks, and of asyncio's old calls."""
    log = tmp_path / "warnings.txt"
    before = f"""import warnings
warnings.simplefilter("always", DeprecationWarning)
warnings.showwarning = lambda *said, file=open({str(log)!r}, "a", 1): print(said, file=file)"""
    assert printed(server, tmp_path, before, "print(fold)") == "3"
    assert log.read_text() == ""
