"""Running a plan's steps as soon as each is ready. A failure stops only what depends on it."""

from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from earmark.pipeline.heartbeat import heartbeat
from earmark.pipeline.pools import Pool
from earmark.pipeline.progress import Board
from earmark.pipeline.step import Failure, Step


def run_steps(steps: list[Step], pool: Pool, out: Path) -> dict[str, Failure]:
    """The failures by step. Leaving, by Ctrl-C too, stops the heartbeat and so the kernels."""
    waiting, unfinished = list(steps), {step.name for step in steps}
    running: dict[Future[Failure | None], Step] = {}
    failures: dict[str, Failure] = {}
    board = Board(steps)
    with heartbeat(out) as run, board.bars:
        while True:
            for step in [step for step in waiting if not unfinished & set(step.needs)]:
                if future := pool.try_submit(step, run, list(running.values())):
                    waiting.remove(step)
                    running[future] = step
                    board.start(step)
            if not running:
                return failures
            board.update(running.values())
            done = wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done
            pool.require_alive(done)
            for future in done:
                step, error = running.pop(future), future.exception()
                failure = (
                    Failure.of(None, type(error).__name__, str(error)) if error else future.result()
                )
                if failure:
                    failures[step.name] = failure
                else:
                    unfinished.remove(step.name)
                board.finish(step, failure)
