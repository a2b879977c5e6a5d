"""Resetting the weights when a training cell is interrupted or run again.

Each weight, and the optimiser, has an attribute with what it held before each stage of training.
Each weight has another that names the training which it last finished.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from earmark.errors import EarmarkError
from earmark.training.loop import History, Learner

STARTS, TRAINED = "earmark_starts", "earmark_trained"


def has_begun(learner: Learner, stage: str) -> bool:
    return any(stage in vars(variable).get(STARTS, {}) for variable in learner.variables)


def mark_start(owner: Any, stage: str, value: Any = None) -> Any:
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
    first = [mark_start(v, stage, w) for v, w in zip(learner.variables, weights, strict=True)]
    learner.restore(first, mark_start(learner.optimiser, stage, optimiser))
    try:
        yield
    except BaseException:
        learner.restore(weights)
        raise


def mark_trained(learner: Learner, stage: str, history: History) -> None:
    for variable in learner.variables:
        mark_start(variable, stage)
        vars(variable)[TRAINED] = history.token


def require_trained(variables: Iterable[Any], history: History) -> None:
    """Refuse a model whose weights are not those that `history` describes."""
    tokens = [vars(variable).get(TRAINED) for variable in variables]
    if tokens and (None in tokens or history.token not in tokens):
        raise EarmarkError(
            "This model is not the one that was trained: a cell has built it, or a part of it, "
            "again. Run every cell from the one that builds it. Nothing was saved or replaced."
        )
