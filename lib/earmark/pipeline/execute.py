"""Executing one step in a kernel of its own, and stamping it: here, or on a cluster's worker."""

import os
import time
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock

from earmark.data.out_folder import (
    CHECKPOINT,
    PROGRESS,
    PROVENANCE,
    STEP_VARIABLE,
    keep_edits,
)
from earmark.errors import printable
from earmark.pipeline.keys import training_key
from earmark.pipeline.notebook_file import read_notebook
from earmark.pipeline.preload import THREAD_VARIABLES, kernel_environment
from earmark.pipeline.step import Failure, Step
from earmark.system import hardware, written
from earmark.system.files import write_text
from earmark.system.forkserver import ForkServer, WorkerDiedError
from earmark.system.terminal import console


def execute(
    step: Step, server: ForkServer, environment: dict[str, str], threads: int | None, run: str
) -> Failure | None:
    """Run the step unless it is done. `run` names the runner whose heartbeat keeps it going."""
    step.folder.mkdir(parents=True, exist_ok=True)
    step.executed.parent.mkdir(exist_ok=True)
    with FileLock(step.folder / ".lock"):  # waits out an earlier attempt that is still ending
        if step.is_done():
            return None
        if step.trains and training_key(read_notebook(step.notebook), step.out) != step.code:
            return Failure(None, "Its code is not what the run began with. Run the command again.")
        started = time.monotonic()
        try:
            step.mark("running")
            failure = _run(step, server, _environment(step, environment, threads), run)
        except InterruptedError as error:  # the step stays marked as running
            return Failure(None, str(error))
        except WorkerDiedError as error:
            failure = Failure.of(None, "MemoryError", str(error))
        except (OSError, RuntimeError) as error:  # the latter: no kernel could start
            failure = Failure.of(None, type(error).__name__, str(error))
        with suppress(OSError):  # on a full disk, the step stays marked as running
            if failure:
                step.mark("failed", cell=failure.cell, cause=failure.cause)
                return failure
            scraps = [
                *step.folder.glob(CHECKPOINT.replace(".", "*.")),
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
    return hardware.PASSIVE_WAITING | kernel_environment() | own | extra


def _run(step: Step, server: ForkServer, environment: dict[str, str], run: str) -> Failure | None:
    def versions() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in step.rewritten if path.exists()}

    def keep(paths: list[Path]) -> None:
        for line in keep_edits(step.out, paths):  # those that were saved after the run began
            console.print(printable(line))

    keep(step.rewritten)
    before = versions()
    with closing(server.fork()) as worker:
        text, failure = worker.call(
            "earmark.pipeline.headless:run_notebook", step, environment, run
        )
    keep([step.executed])
    write_text(step.executed, text)
    for path, _ in versions() - before:
        written.record(path)
    if not failure and step.trains and not (step.folder / PROVENANCE).exists():
        return Failure(
            None, "The notebook saved no predictions: it must end with the fold's finish()."
        )
    return failure
