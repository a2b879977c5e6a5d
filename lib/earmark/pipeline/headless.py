"""Running one step's notebook through papermill. This happens in a worker of the fork server."""

import signal
import tempfile
import threading

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from pydantic_core import to_jsonable_python

from earmark.pipeline.kernel import Kernel
from earmark.pipeline.step import Failure, Step
from earmark.system.processes import wait_for_runner

ERROR_BANNER = "papermill-error-cell-tag"

nbformat.validate(nbformat.v4.new_notebook())  # compiles the schema once, for every fork


def run_notebook(step: Step, environment: dict[str, str], run: str) -> tuple[str, Failure | None]:
    """The executed notebook's text, and its first fault. `run` names the runner to follow."""
    started: list[NotebookNode] = []
    abandoned, crash = threading.Event(), None
    with tempfile.TemporaryDirectory(prefix="earmark-") as sockets:
        kernel = Kernel(sockets, step.working_directory, environment)

        def end_with_runner() -> None:
            wait_for_runner(step.out, run)
            abandoned.set()
            kernel.process.kill()

        threading.Thread(target=end_with_runner, daemon=True).start()
        try:
            papermill.execute_notebook(
                str(step.notebook).replace("{", "{{").replace("}", "}}"),  # it is a template
                None,
                to_jsonable_python(step.parameters),  # papermill would make a tuple a string
                kernel_name="python3",
                language="python",
                progress_bar=False,
                start_timeout=300,
                km=kernel,
                on_notebook_start=lambda notebook: started.append(notebook),
            )
        except papermill.PapermillExecutionError as error:
            crash = Failure.of(None, error.ename, error.evalue)
        except DeadKernelError:
            status = kernel.process.exitcode
            crash = Failure(None, f"The kernel crashed, with exit status {status}.")
            if status == -signal.SIGKILL:
                crash = Failure.of(None, "MemoryError", "the kernel was killed")
        finally:
            kernel.process.kill()
            if abandoned.is_set():
                raise InterruptedError("the runner stopped")
    notebook = started[0]
    notebook.cells = [c for c in notebook.cells if ERROR_BANNER not in c.metadata.get("tags", [])]
    notebook.metadata.papermill.update(input_path=step.notebook.name, output_path=None)
    return nbformat.v4.writes(notebook) + "\n", _first_fault(notebook, crash)


def _first_fault(notebook: NotebookNode, crash: Failure | None) -> Failure | None:
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(cells, 1):
        for output in cell.outputs:
            if output.output_type == "error":  # papermill alone would let sys.exit(0) pass
                return Failure.of(number, output.ename, output.evalue)
    begun = sum(bool(cell.metadata.papermill.start_time) for cell in cells)
    return Failure(begun, crash.cause) if crash else None
