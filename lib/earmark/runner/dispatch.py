"""Running a plan's steps as soon as each is ready. A failure stops only what depends on it."""

from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from earmark.runner.heartbeat import beating
from earmark.runner.pools import Pool
from earmark.runner.progress import Board
from earmark.runner.step import Failure, Step


def run_steps(steps: list[Step], pool: Pool, out: Path) -> dict[str, Failure]:
    """The failures by step. Leaving, by Ctrl-C too, stops the heartbeat and so the kernels."""
    waiting, unfinished = list(steps), {step.name for step in steps}
    running: dict[Future[Failure | None], Step] = {}
    failures: dict[str, Failure] = {}
    board = Board(steps)
    with beating(out) as run, board.bars:
        while True:
            ready = [step for step in waiting if not unfinished & set(step.needs)]
            for step in ready[: pool.jobs - len(running)]:
                waiting.remove(step)
                running[pool.submit(step, run)] = step
            if not running:
                return failures
            for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                step, error = running.pop(future), future.exception()
                failure = (
                    Failure.of(None, type(error).__name__, str(error)) if error else future.result()
                )
                if failure:
                    failures[step.name] = failure
                else:
                    unfinished.remove(step.name)
                board.finish(step, failure)
            board.update(running.values())
