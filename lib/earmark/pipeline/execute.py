"""Executing one step in a kernel of its own, and stamping it: here, or on a cluster's worker."""

import os
import time
from contextlib import closing, suppress

from filelock import FileLock

from earmark.data.out_folder import (
    CHECKPOINT,
    PROGRESS,
    PROVENANCE,
    STEP_VARIABLE,
    keep_edits,
    set_aside,
)
from earmark.pipeline.keys import training_key
from earmark.pipeline.notebook_file import read_notebook
from earmark.pipeline.paths import input_digests
from earmark.pipeline.preload import kernel_environment
from earmark.pipeline.step import WORK, Failure, Step
from earmark.system import hardware, written
from earmark.system.forkserver import ForkServer, WorkerDiedError
from earmark.system.terminal import print_lines

SCRAPS = (CHECKPOINT.replace(".", "*."), PROGRESS, ".*.partial*")


def execute(
    step: Step, server: ForkServer, settings: dict[str, str], threads: int | None, run: str
) -> Failure | None:
    """Run the step unless it is done. `run` names the runner whose heartbeat keeps it going."""
    step.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(step.folder / ".lock"):  # waits out an earlier attempt that is still ending
        if step.is_done():
            return None
        if step.trains and training_key(read_notebook(step.notebook), step.out) != step.code:
            return Failure(None, "Its code is not what the run began with. Run the command again.")
        started = time.monotonic()
        environment = kernel_environment(threads or hardware.threads(), step.notebook.parent)
        try:
            step.mark("running")
            failure = _run(step, server, environment | settings | {STEP_VARIABLE: step.key}, run)
        except InterruptedError as error:  # the step stays marked as running
            return Failure(None, str(error))
        except WorkerDiedError as error:
            failure = Failure.of(None, "MemoryError", str(error))
        except (OSError, RuntimeError) as error:  # the latter: no kernel could start
            failure = Failure.caused_by(error)
        if failure is None:
            _finish(step, time.monotonic() - started)
            return None
        with suppress(OSError):  # on a full disk, the step stays marked as running
            step.mark("failed", cell=failure.cell, cause=failure.cause)
        return failure


def _run(step: Step, server: ForkServer, environment: dict[str, str], run: str) -> Failure | None:
    step.working_directory.mkdir(exist_ok=True)
    with closing(server.fork()) as worker:
        call = "earmark.pipeline.headless:run_notebook"
        text, failure = worker.call(call, step, environment, run)
    with suppress(OSError):
        step.working_directory.rmdir()  # if it is empty
    print_lines(keep_edits(step.out, [step.executed]))  # if it was saved since the run began
    written.write(step.executed, text.encode())
    if failure:
        return failure
    if changed := dict(step.inputs.items() - input_digests(list(step.inputs), step.out).items()):
        return Failure(
            None,
            f"{min(changed)}, which a parameter names, changed during the run. If you edited it, "
            "run the command again. If the notebook writes it, give a path that doesn't exist yet, "
            "with no folder: each step has a working directory of its own.",
        )
    if step.trains and not (step.folder / PROVENANCE).exists():
        return Failure(None, "The notebook saved no predictions. It must call run.finish().")
    return None


def _finish(step: Step, seconds: float) -> None:
    """Stamp the step as done, with the files that it made. Its checkpoints are then deleted."""
    if step.working_directory.exists():
        if os.path.lexists(step.folder / WORK):
            set_aside(step.out, step.folder / WORK)
        step.working_directory.rename(step.folder / WORK)
    scraps = [path for pattern in SCRAPS for path in step.folder.glob(pattern) if path.is_file()]
    files = {name: size for name, size in step.sizes().items() if step.out / name not in scraps}
    step.mark("done", seconds=round(seconds, 1), files=files)
    for scrap in scraps:
        scrap.unlink()
