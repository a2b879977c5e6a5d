"""Keeping a training true when its cell is interrupted, or run again.

Each weight remembers, as attributes, what it held before each stage of training, and which
training it last finished.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from earmark.errors import EarmarkError
from earmark.training.loop import History, Learner

STARTS, TRAINED = "earmark_starts", "earmark_trained"


def has_begun(learner: Learner, stage: str) -> bool:
    return any(stage in vars(variable).get(STARTS, {}) for variable in learner.variables)


@contextmanager
def from_the_start(learner: Learner, stage: str, *, remember: bool) -> Iterator[None]:
    """Train from where this stage first began. If that fails, the weights are as they were."""
    before = learner.state()[0] if remember else [None] * len(learner.variables)
    first = []
    for variable, value in zip(learner.variables, before, strict=True):
        starts = vars(variable).setdefault(STARTS, {})
        first.append(starts.setdefault(stage, value))
        for later in list(starts)[list(starts).index(stage) + 1 :]:
            del starts[later]
    if remember:
        learner.restore(first)
        learner.reset_optimiser()
    try:
        yield
    except BaseException:
        if remember:
            learner.restore(before)  # type: ignore[arg-type]
        raise


def mark_trained(learner: Learner, history: History) -> None:
    for variable in learner.variables:
        vars(variable)[TRAINED] = history.token


def require_trained(variables: Iterable[Any], history: History) -> None:
    """Refuse a model whose weights are not those that `history` tells of."""
    tokens = [vars(variable).get(TRAINED) for variable in variables]
    if tokens and (None in tokens or history.token not in tokens):
        raise EarmarkError(
            "This model is not the one that was trained: a cell has built it, or a part of it, "
            "again. Run every cell from the one that builds it. Nothing was saved or replaced."
        )
