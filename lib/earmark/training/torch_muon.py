"""The Muon optimiser for PyTorch."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

QUINTIC = (3.4445, -4.775, 2.0315)  # Keller Jordan's
MUON_SIZE = 0.4  # the root mean square of a step, in learning rates
MOMENTUM = 0.9


class Muon(torch.optim.AdamW):
    """The Muon optimiser for convolutions, which PyTorch's own Muon doesn't take.

    A kernel with at least 8 input channels moves along its orthogonalised Nesterov momentum, so it
    learns as fast in its weak directions as in its strong ones. All other weights get AdamW.

    Args:
        weights: the network's `parameters()`.
        weight_decay: decoupled, as in AdamW. Biases and normalisation weights don't decay.
        lr: the learning rate, for a loop of your own. `run.fit` sets it from the schedule.

    Example:
        learner = em.TorchLearner(network, loss, em.Muon(network.parameters(), weight_decay=0.1))
    """

    def __init__(
        self, weights: Iterable[nn.Parameter], weight_decay: float = 0.0, lr: float = 0.001
    ) -> None:
        weights = list(weights)
        groups: list[dict[str, Any]] = [
            {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0},
            {"params": [w for w in weights if w.ndim == 2 or (w.ndim > 2 and w.shape[1] < 8)]},
            {"params": [w for w in weights if w.ndim > 2 and w.shape[1] >= 8]},
        ]
        super().__init__(groups, lr, weight_decay=weight_decay, foreach=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[-1]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            ahead = weight.grad + MOMENTUM * state["momentum"].mul_(MOMENTUM).add_(weight.grad)
            move = orthogonalised(ahead.flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            size = group["lr"] * MUON_SIZE * max(move.shape) ** 0.5
            weight.sub_(move.reshape(weight.shape), alpha=size)
            weight.grad = None  # so that AdamW passes over it
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with all but its faintest singular values moved near 1, by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x, (linear, cubic, quintic) = matrix / (matrix.norm() + 1e-12), QUINTIC
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
