"""Executing one step through papermill, in a kernel of its own: here, or on a cluster's worker."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
from filelock import FileLock
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from papermill.engines import NBClientEngine
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from earmark.runner.heartbeat import Listener
from earmark.runner.notebook_file import read_notebook
from earmark.runner.step import Failure, Step
from earmark.store.out import CHECKPOINT, PROGRESS, PROVENANCE, STEP_VARIABLE
from earmark.system import hardware
from earmark.system.files import atomic_write

THREAD_VARIABLES = ("EARMARK_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
PYTHON = {"kernel_name": "python3", "language": "python"}
for noisy in ("papermill", "blib2to3"):
    logging.getLogger(noisy).setLevel(logging.CRITICAL + 1)


def execute(
    step: Step, environment: dict[str, str], threads: int | None, run: str
) -> Failure | None:
    """Run the step unless it is done. `run` names the runner whose heartbeat keeps it going."""
    step.folder.mkdir(parents=True, exist_ok=True)
    step.executed.parent.mkdir(exist_ok=True)
    with FileLock(step.folder / ".lock"):  # waits out an earlier attempt that is still ending
        if step.is_done():
            return None
        if step.trains and read_notebook(step.notebook).code_key(display=False) != step.code:
            return Failure(None, "Its code is not what the run began with. Run the command again.")
        started = time.monotonic()
        try:
            step.mark("running")
            failure = _papermill(step, _environment(step, environment, threads), run)
        except InterruptedError as error:  # the step stays marked as running
            return Failure(None, str(error))
        except (OSError, RuntimeError) as error:  # the latter: no kernel could start
            failure = Failure.of(None, type(error).__name__, str(error))
        with suppress(OSError):  # on a full disk, the step stays marked as running
            if failure:
                step.mark("failed", cell=failure.cell, cause=failure.cause)
                return failure
            scraps = [
                step.folder / CHECKPOINT,
                step.folder / PROGRESS,
                *step.folder.glob(".*.partial*"),
            ]
            files = {k: size for k, size in step.sizes().items() if step.out / k not in scraps}
            step.mark("done", seconds=round(time.monotonic() - started, 1), files=files)
            for scrap in filter(Path.is_file, scraps):
                scrap.unlink()
            return None
        return failure or Failure.of(None, "OSError", "No space left on device")


def _environment(step: Step, extra: dict[str, str], threads: int | None) -> dict[str, str]:
    search = [str(step.notebook.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    own = {
        STEP_VARIABLE: step.key,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(p) for p in search if p),
    }
    own |= dict.fromkeys(THREAD_VARIABLES, str(threads or hardware.threads()))
    own["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    return dict(os.environ) | own | extra


def _papermill(step: Step, environment: dict[str, str], run: str) -> Failure | None:
    kernels: list[subprocess.Popen[bytes]] = []
    command = [sys.executable, "-m", "earmark.runner.kernel", str(os.getpid())]
    command += ["-f", "{connection_file}"]

    class OwnKernel(AsyncKernelManager):
        """This Python, whatever the notebook's metadata says, on sockets that no other can take."""

        @property
        def kernel_spec(self) -> KernelSpec:
            return KernelSpec(argv=command, language="python", display_name="Python 3")

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            self.transport, self.ip = "ipc", f"{sockets}/kernel"
            self.connection_file = f"{sockets}/kernel.json"
            quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            await super().start_kernel(
                **options | quiet | {"cwd": str(step.executed.parent), "env": environment}
            )
            kernels.append(self.provisioner.process)  # type: ignore[union-attr]

    def follow_runner() -> None:
        listener = Listener(step.out, run)
        while not finished.wait(0.1):
            if kernels and not listener.hears():
                abandoned.set()
                kernels[0].kill()

    # Papermill's own pieces, since its one call would rewrite the file twice for every cell.
    notebook = parameterize_notebook(
        load_notebook_node(str(step.notebook)), step.parameters, **PYTHON
    )
    crash, finished, abandoned = None, threading.Event(), threading.Event()
    threading.Thread(target=follow_runner, daemon=True).start()
    try:
        with tempfile.TemporaryDirectory(prefix="earmark-") as sockets:
            NBClientEngine.execute_notebook(
                notebook,
                PYTHON["kernel_name"],
                progress_bar=False,
                start_timeout=300,
                kernel_manager_class=OwnKernel,
                shutdown_kernel="immediate",
            )
    except DeadKernelError:
        code = kernels[0].wait()
        crash = Failure(None, f"The kernel crashed, with exit status {code}.")
        if code == -signal.SIGKILL:
            crash = Failure.of(None, "MemoryError", "the kernel was killed")
    finally:
        finished.set()
        for kernel in kernels:
            kernel.kill()
    if abandoned.is_set():
        raise InterruptedError("the runner stopped")
    with atomic_write(step.executed) as scratch:
        nbformat.write(notebook, scratch)
    return _first_fault(step, notebook, crash)


def _first_fault(
    step: Step, notebook: nbformat.NotebookNode, crash: Failure | None
) -> Failure | None:
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(cells, 1):
        for output in cell.outputs:
            if output.output_type == "error":  # papermill alone would let sys.exit(0) pass
                return Failure.of(number, output.ename, output.evalue)
        if crash and cell.metadata.papermill.status != "completed":
            return Failure(number, crash.cause)
    if not crash and step.trains and not (step.folder / PROVENANCE).exists():
        return Failure(
            None, "The notebook saved no predictions: it must end with the fold's finish()."
        )
    return crash
