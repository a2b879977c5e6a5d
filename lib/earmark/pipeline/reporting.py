"""Writing the report when a run ends, in a process that has already imported what it takes."""

import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from earmark.data.dataset import Dataset
from earmark.pipeline.plan import Plan
from earmark.pipeline import report
from earmark.system.forkserver import ForkServer, Worker, WorkerDiedError
from earmark.system.terminal import console


def import_report() -> None:
    for module in pkgutil.iter_modules(report.__path__, f"{report.__name__}."):
        importlib.import_module(module.name)


def write_report(plan: Plan, dataset: Dataset, title: str) -> str:
    """Returns what the report has to tell the user, since a worker has no terminal."""
    from earmark.pipeline.report import index

    with console.capture() as said:
        index.write_report(plan, dataset, title)
    return said.get()


@contextmanager
def reporting(server: ForkServer, plan: Plan, dataset: Dataset, title: str) -> Iterator[None]:
    """Write the report after the block, however that ends."""

    def write(worker: Worker) -> None:
        said = None
        if has_work:  # otherwise the report is most likely current, and the server still starting
            with suppress(WorkerDiedError):
                said = worker.call(f"{__name__}:write_report", plan, dataset, title)
        console.print(write_report(plan, dataset, title) if said is None else said, end="")

    has_work = not all(step.is_done() for step in plan.steps)
    with closing(server.fork()) as worker:
        worker.submit(f"{__name__}:import_report")
        try:
            yield
        except BaseException:
            with suppress(OSError):  # a full disk is named by the error that is on its way
                write(worker)
            raise
        write(worker)
