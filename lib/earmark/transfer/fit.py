"""One optimisation step in PyTorch, as the training loop needs it."""

import numpy as np
import torch
from torch import nn

from earmark.training.batches import Batch
from earmark.training.loop import Arrays
from earmark.transfer.backend import device, training_precision


class TorchLearner:
    """Trains `head`, and `trunk` too if one is given. Without it, batches hold embeddings.

    A frozen trunk is thus never in the graph: neither its weights nor its statistics can move.
    """

    def __init__(
        self,
        head: nn.Module,
        trunk: nn.Module | None,
        *,
        multilabel: bool,
        optimiser: str = "sgd",
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        precision: str = "auto",
    ) -> None:
        self.network = head if trunk is None else nn.Sequential(trunk, head)
        self.multilabel, self.precision = multilabel, precision
        self.weights = list(self.network.parameters())
        self.optimiser: torch.optim.Optimizer
        if optimiser == "sgd":
            self.slots = ["momentum_buffer"] if momentum else []
            self.optimiser = torch.optim.SGD(
                self.weights, momentum=momentum, weight_decay=weight_decay, fused=True
            )
        else:
            self.slots = ["step", "exp_avg", "exp_avg_sq"]
            self.optimiser = torch.optim.AdamW(self.weights, weight_decay=weight_decay, fused=True)

    def step(self, batch: Batch, rate: float, done: float) -> tuple[float, np.ndarray]:
        inputs, targets = (torch.from_numpy(x).to(device()).float() for x in batch[:2])
        self.optimiser.param_groups[0]["lr"] = rate
        with training_precision(self.precision):
            logits = self.network.train()(inputs).float()
        if self.multilabel:
            loss = nn.functional.binary_cross_entropy_with_logits(logits, targets) * logits.shape[1]
        else:
            loss = nn.functional.cross_entropy(logits, targets)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.item(), np.ones(len(targets), bool)

    def state(self) -> tuple[Arrays, Arrays]:
        """A weight that gets no gradient has no optimiser state, and stands as empty arrays."""
        states = [self.optimiser.state.get(weight, {}) for weight in self.weights]
        slots = [state.get(slot, torch.empty(0)) for state in states for slot in self.slots]
        return _copies(list(self.network.state_dict().values())), _copies(slots)

    def restore(self, weights: Arrays, optimiser: Arrays | None = None) -> None:
        keys = self.network.state_dict()
        self.network.load_state_dict(dict(zip(keys, map(torch.tensor, weights), strict=True)))
        saved = iter(optimiser or [])
        for weight in self.weights if optimiser else []:
            for slot in self.slots:
                value = torch.tensor(next(saved), device=weight.device)
                if value.numel():  # the fused kernels need each slot laid out like its weight
                    laid_out = value if slot == "step" else torch.empty_like(weight).copy_(value)
                    self.optimiser.state[weight][slot] = laid_out


def _copies(tensors: list[torch.Tensor]) -> Arrays:
    return [tensor.detach().cpu().numpy().copy() for tensor in tensors]
