"""Running steps on a Dask cluster. A lost worker's step goes to another, and resumes there."""

import logging
import queue
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from earmark.errors import EarmarkError
from earmark.pipeline.execute import execute
from earmark.pipeline.pools import Outcome, Pool, asked_threads, shared_settings
from earmark.pipeline.preload import start_server
from earmark.pipeline.step import Failure, Step
from earmark.system import hardware

_free_slots: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
for _slot in [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in hardware.gpus()] or [{}]:
    _free_slots.put(_slot)


def _on_worker(
    step: Step, settings: dict[str, str], threads: int | None, run: str
) -> Failure | None:
    """A worker runs one step on each GPU that it sees, or one on its cores."""
    slot = _free_slots.get()
    try:
        with start_server() as server:
            return execute(step, server, settings | slot, threads, run)
    finally:
        _free_slots.put(slot)


class ClusterPool:
    def __init__(self, client: Any, address: str, asked: int | None) -> None:
        self.client, self.address, self.asked = client, address, asked
        self.executor = client.get_executor(pure=False)
        workers = len(client.nthreads())
        self.description = f"on the cluster at {address}, which has {workers} workers now"

    def try_submit(self, step: Step, run: str, running: Sequence[Step]) -> Outcome | None:
        if self.asked and len(running) >= self.asked:
            return None
        self.require_alive([])
        return self.executor.submit(_on_worker, step, shared_settings(), asked_threads(), run)

    def require_alive(self, finished: Collection[Outcome]) -> None:
        if self.client.status != "running" or any(future.cancelled() for future in finished):
            raise EarmarkError(
                f"The Dask scheduler at {self.address} has stopped. Finished work is kept: "
                "start a scheduler, and the same command continues from here."
            )


@contextmanager
def connect(address: str, asked: int | None) -> Iterator[Pool]:
    try:
        from distributed import Client
    except ImportError:
        raise EarmarkError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)  # a lost scheduler's
    logging.getLogger("distributed.batched").setLevel(logging.CRITICAL + 1)  # tracebacks
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EarmarkError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        yield ClusterPool(client, address, asked)
