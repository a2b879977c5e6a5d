"""The training loop of both frameworks: schedule, validation, checkpoints and resuming."""

import inspect
import json
import math
import time
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from earmark.data.out_folder import CHECKPOINT, PROGRESS
from earmark.errors import EarmarkError
from earmark.system.files import atomic_write, write_json
from earmark.training.batches import Batch, Batches, in_order
from earmark.training.schedule import Schedule

HISTORY_POINTS = 50
Arrays = list[np.ndarray]


class Learner(Protocol):
    """A network and its optimiser. `variables` are the objects whose values are its weights."""

    variables: list[Any]

    def step(self, batch: Batch, rate: float, done: float) -> tuple[float, np.ndarray]:
        """Learn from a batch, `done` of the way through. Gives the loss and the examples kept."""

    def state(self) -> tuple[Arrays, Arrays]:
        """Copies of the network's weights and of the optimiser's variables."""

    def restore(self, weights: Arrays, optimiser: Arrays | None = None) -> None: ...

    def reset_optimiser(self) -> None:
        """Bring the optimiser back to where it was when this was first called."""


def loss_extras(loss: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Those of `offered` that the loss has a parameter for."""
    asked = inspect.signature(getattr(loss, "forward", loss)).parameters
    return {name: value for name, value in offered.items() if name in asked}


@dataclass
class History:
    """`points` trace the training; `drawn` and `dropped` count by row of the training clips."""

    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # tells trainings apart
    step: int = 0
    seconds: float = 0.0
    resumed_at: list[int] = field(default_factory=list)
    best_score: float = -math.inf
    best_step: int = 0
    points: list[dict[str, float]] = field(default_factory=list)
    recent: list[tuple[float, float]] = field(default_factory=list)
    drawn: dict[str, int] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)

    def table(self) -> pd.DataFrame:
        columns = ["step", "loss", "dropped", "learning_rate", "validation"]
        return pd.DataFrame(self.points, columns=columns)

    def count(self, loss: float, rows: np.ndarray, kept: np.ndarray) -> None:
        self.step += 1
        self.recent.append((loss, 1 - float(kept.mean())))
        for counts, counted in ((self.drawn, rows), (self.dropped, rows[~kept])):
            for row in map(str, counted.tolist()):
                counts[row] = counts.get(row, 0) + 1

    def mark(self, rate: float, validation: float) -> None:
        loss, dropped = np.mean(self.recent, axis=0).tolist()
        point = {"step": self.step, "loss": loss, "dropped": dropped, "learning_rate": rate}
        self.points.append(point | {"validation": validation})
        self.recent = []


def train(
    learner: Learner,
    batches: Batches,
    schedule: Schedule,
    *,
    seed: int,
    folder: Path | None,
    validate: Callable[[], float] | None = None,
    validate_every: int = 1000,
    checkpoint_seconds: float = 20,
    stage: str = "",
    progress: Callable[[History], None] | None = None,
) -> History:
    """Train, continuing from the checkpoint in `folder` if there is one.

    With `validate`, the learner ends with the weights that scored best; otherwise with its last.
    """
    checkpoint = (
        folder / CHECKPOINT.replace(".", f"-{stage}." if stage else ".") if folder else None
    )
    history, best = _resume(learner, checkpoint) if checkpoint else (History(), [])
    started = time.monotonic() - history.seconds
    next_checkpoint, next_progress = time.monotonic() + checkpoint_seconds, 0.0
    for batch in in_order(batches, range(history.step, schedule.steps), seed):
        rate = schedule.rate(history.step)
        loss, kept = learner.step(batch, rate, history.step / schedule.steps)
        if not math.isfinite(loss) or loss > 1e6:
            raise EarmarkError(
                f"The loss diverged at step {history.step + 1} (it is {loss:.3g}). "
                f"Lower learning_rate, which is {schedule.peak:g}."
            )
        history.count(loss, batch.rows, kept)
        last = history.step == schedule.steps
        if validate and (last or history.step % validate_every == 0):
            score = validate()
            history.mark(rate, score)
            if score >= history.best_score:
                history.best_score, history.best_step = score, history.step
                best = learner.state()[0]
        elif last or history.step % max(schedule.steps // HISTORY_POINTS, 1) == 0:
            history.mark(rate, math.nan)
        now = time.monotonic()
        history.seconds = now - started
        if checkpoint and (
            now >= next_checkpoint or (last and history.seconds > checkpoint_seconds)
        ):
            _checkpoint(learner, history, best, checkpoint)
            cost = time.monotonic() - now  # large networks are saved less often
            next_checkpoint = now + max(checkpoint_seconds, 50 * cost)
        if now >= next_progress or last:
            if folder:
                write_json(folder / PROGRESS, {"step": history.step, "steps": schedule.steps})
            if progress:
                progress(history)
            next_progress = now + 0.5
    if best:
        learner.restore(best)
    return history


def _checkpoint(learner: Learner, history: History, best: Arrays, path: Path) -> None:
    groups = dict(zip(("weights", "optimiser", "best"), (*learner.state(), best), strict=True))
    arrays = {f"{g}/{i}": array for g, group in groups.items() for i, array in enumerate(group)}
    arrays["history"] = np.array(json.dumps(asdict(history)).encode())
    with atomic_write(path) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)


def _resume(learner: Learner, path: Path) -> tuple[History, Arrays]:
    try:
        with np.load(path) as saved:
            history = History(**json.loads(saved["history"].item()))
            weights, optimiser, best = (
                [saved[name] for name in saved.files if name.startswith(f"{group}/")]
                for group in ("weights", "optimiser", "best")
            )
    except FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile:
        return History(), []
    learner.restore(weights, optimiser)
    history.resumed_at.append(history.step)
    return history, best
