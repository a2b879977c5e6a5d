"""The training loop of both frameworks: validation, checkpoints, resuming and rerunning."""

import inspect
import json
import math
import random
import time
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from earmark.data.out_folder import CHECKPOINT, PROGRESS
from earmark.errors import EarmarkError
from earmark.system.files import atomic_write, write_json
from earmark.training import stages
from earmark.training.batches import Batch, Batches, in_order
from earmark.training.schedule import Schedule

HISTORY_POINTS = 50
TRAINING_PER_SAVING = 50  # checkpoints take at most one part in so many of the time
LARGEST_LOSS = 1e6
# So that a training cell can run again, each weight and the optimiser have an attribute with what
# they held before each stage. Each weight has another, naming the training that it last finished.
STARTS, TRAINED = "ear_mark_starts", "earmark_trained"
Arrays = list[np.ndarray]
Examples = Batches | Iterable[Any]


class Learner(Protocol):
    """A network and its optimiser. `parts` are its modules, and `variables` their weights."""

    parts: list[Any]
    variables: list[Any]
    optimiser: Any

    def step(self, batch: Batch, rate: float, done: float) -> tuple[float, np.ndarray]:
        """Train on a batch. Return the mean loss, and which examples had a loss above zero."""

    def state(self) -> tuple[Arrays, Arrays]:
        """Copies of the network's weights and of the optimiser's variables."""

    def restore(self, weights: Arrays, optimiser: Arrays | None = None) -> None: ...

    def seed(self, seed: int) -> None:
        """Seed the framework's random numbers, such as dropout's."""


def loss_extras(loss: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Those of `offered` that the loss has a parameter for."""
    asked = inspect.signature(getattr(loss, "forward", loss)).parameters
    return {name: value for name, value in offered.items() if name in asked}


@dataclass
class History:
    """What `run.fit` returns. `table()` has the loss and the validation score by step.

    For each row of the training clips, `drawn` counts how often it was in a batch, and `dropped`
    how often its loss was masked to zero.
    """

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

    def count(self, loss: float, rows: np.ndarray | None, kept: np.ndarray) -> None:
        self.step += 1
        self.recent.append((loss, 1 - float(kept.mean())))
        if rows is not None:
            for row, was_kept in zip(map(str, rows.tolist()), kept, strict=True):
                self.drawn[row] = self.drawn.get(row, 0) + 1
                if not was_kept:
                    self.dropped[row] = self.dropped.get(row, 0) + 1

    def mark(self, rate: float, validation: float) -> None:
        loss, dropped = np.mean(self.recent, axis=0).tolist()
        point = {"step": self.step, "loss": loss, "dropped": dropped, "learning_rate": rate}
        self.points.append(point | {"validation": validation})
        self.recent = []


def table_of(history: Any) -> pd.DataFrame:
    """A History of ours or of Keras's, a DataFrame, or anything that makes one, as a table."""
    if isinstance(history, History):
        return history.table()
    table = pd.DataFrame(vars(history)["history"] if hasattr(history, "set_params") else history)
    return table.reset_index(drop=table.index.name is None)


def try_conversion(learner: Learner, examples: Examples) -> None:
    """Convert the learner's network to ONNX, unless an `em.Model` of its weights has done so."""
    if learner.parts and not any(stages.TRIED in vars(v) for v in learner.variables):
        inputs = np.asarray(next(batches_of(examples, range(1), 0)).inputs, np.float32)
        batches = [inputs[[0, -1]], inputs[[0, 0, -1]]]
        for stage in map(stages.as_stage, learner.parts):
            batches, given = [stage(x) for x in batches], batches
            stages.try_conversion(stage, given)


def batches_of(examples: Examples, steps: range, seed: int) -> Iterator[Batch]:
    """The batch of each step. A loader is gone through as many times as that takes."""
    if callable(examples):
        return in_order(examples, steps, seed)
    if not isinstance(examples, Iterable):
        raise EarmarkError("run.fit takes a DataLoader, or a function that returns an em.Batch.")
    random.seed(seed << 32 | steps.start)
    np.random.seed([seed, steps.start])
    return (Batch(x, y) for x, y, *_ in islice(_epochs(examples), len(steps)))


def _epochs(loader: Iterable[Any]) -> Iterator[Any]:
    while (first := next(epoch := iter(loader), None)) is not None:
        yield first
        yield from epoch
    raise EarmarkError("The loader has no batches. Lower its batch_size, or set drop_last=False.")


def train(
    learner: Learner,
    examples: Examples,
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
    name = CHECKPOINT.replace(".", f"-{stage}.") if stage else CHECKPOINT
    checkpoint = folder / name if folder else None
    history, best = _resume(learner, checkpoint) if checkpoint else (History(), [])
    started = time.monotonic() - history.seconds
    next_checkpoint, next_progress = time.monotonic() + checkpoint_seconds, 0.0
    for batch in batches_of(examples, range(history.step, schedule.steps), seed):
        if batch.verified is None:
            batch = batch._replace(verified=np.ones(len(batch.inputs), bool))
        rate = schedule.rate(history.step)
        loss, kept = learner.step(batch, rate, history.step / schedule.steps)
        if not math.isfinite(loss) or loss > LARGEST_LOSS:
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
        is_due = now >= next_checkpoint or (last and history.seconds > checkpoint_seconds)
        if checkpoint and is_due:
            _checkpoint(learner, history, best, checkpoint)
            cost = time.monotonic() - now
            next_checkpoint = now + max(checkpoint_seconds, TRAINING_PER_SAVING * cost)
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


def has_begun(learner: Learner, stage: str) -> bool:
    return any(stage in vars(variable).get(STARTS, {}) for variable in learner.variables)


def _mark_start(owner: Any, stage: str, value: Any = None) -> Any:
    """What `owner` held when this stage first began. Any later stage is forgotten."""
    starts = vars(owner).setdefault(STARTS, {})
    starts.setdefault(stage, value)
    for later in list(starts)[list(starts).index(stage) + 1 :]:
        del starts[later]
    return starts[stage]


@contextmanager
def from_the_start(learner: Learner, stage: str) -> Iterator[None]:
    """Train from where this stage first began. If that fails, the weights are put back."""
    weights, optimiser = learner.state()
    first = [_mark_start(v, stage, w) for v, w in zip(learner.variables, weights, strict=True)]
    learner.restore(first, _mark_start(learner.optimiser, stage, optimiser))
    try:
        yield
    except BaseException:
        learner.restore(weights)
        raise


def mark_trained(learner: Learner, stage: str, history: History) -> None:
    for variable in learner.variables:
        _mark_start(variable, stage)
        vars(variable)[TRAINED] = history.token


def require_trained(variables: Iterable[Any], history: History) -> None:
    """Refuse a model whose weights are not those that `history` describes."""
    tokens = [vars(variable).get(TRAINED) for variable in variables]
    if tokens and (None in tokens or history.token not in tokens):
        raise EarmarkError(
            "This model is not the one that was trained: a cell has built it, or a part of it, "
            "again. Run every cell from the one that builds it. Nothing was saved or replaced."
        )
