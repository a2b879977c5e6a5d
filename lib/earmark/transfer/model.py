"""A trunk under a classifier: scoring clips chunk by chunk, saving and loading."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from earmark.data.split import Split
from earmark.data.waves import Wave
from earmark.runtime.odds import probabilities
from earmark.runtime.windows import pool
from earmark.system.files import digest
from earmark.training.ridge import Ridge
from earmark.transfer.backend import device
from earmark.transfer.embeddings import Chunks, Embeddings, embed
from earmark.transfer.trunk import Trunk
from earmark.transfer.trunks import Loaded, build, save_state, save_trunk

POOLINGS = ("mean", "max")


def classifier(sizes: Sequence[int]) -> nn.Sequential:
    """Linear layers of these sizes, with a ReLU between each two."""
    layers = [
        layer
        for pair in zip(sizes, sizes[1:], strict=False)
        for layer in (nn.Linear(*pair), nn.ReLU())
    ]
    return nn.Sequential(*layers[:-1]).to(device())


def ridge_head(embeddings: Embeddings, train: Split, *, penalty: float) -> nn.Sequential:
    """A linear classifier on each clip's mean vector, fitted in closed form and calibrated."""
    fitted = Ridge(embeddings.pooled(train), penalty).classifier(
        train.targets, multilabel=train.multilabel
    )
    head = classifier(fitted.weights.shape)
    head[0].load_state_dict(
        {"weight": torch.tensor(fitted.weights.T), "bias": torch.tensor(fitted.bias)}
    )
    return head


@dataclass
class Head:
    """From a clip's chunks to its probabilities.

    A ridge head pools logits over the louder chunks, since it was fitted on their mean. Any other
    pools the probabilities of all chunks, as Khadkevich does.
    """

    network: nn.Sequential
    ridge: bool
    multilabel: bool
    pooling: str

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return self.network(torch.from_numpy(vectors).to(device())).double().cpu().numpy()

    def over_time(self, chunks: Chunks) -> np.ndarray:
        return probabilities(self.logits(chunks.vectors()), multilabel=self.multilabel)

    def score(self, chunks: Chunks, pooling: str | None = None) -> np.ndarray:
        how = pooling or self.pooling
        if not self.ridge:
            return pool(self.over_time(chunks), how, multilabel=self.multilabel)
        logits = self.logits(chunks.vectors(skip_quiet=True))
        return probabilities(pool(logits, how, multilabel=True), multilabel=self.multilabel)


@dataclass
class Model:
    """`embeddings` is the cache of a frozen trunk, and None for one that was trained."""

    trunk: Loaded
    head: Head
    embeddings: Embeddings | None

    def chunks(self, split: Split) -> Iterable[Chunks]:
        if self.embeddings:
            return (self.embeddings.of_clip(split, row) for row in range(len(split)))
        return embed(self.trunk.network, split.waves(), described=False)

    def predict(self, split: Split) -> dict[str, np.ndarray]:
        """(clips, classes) probabilities under each pooling."""
        rows = [[self.head.score(chunks, how) for how in POOLINGS] for chunks in self.chunks(split)]
        return {how: np.array([row[at] for row in rows]) for at, how in enumerate(POOLINGS)}

    def save(self, folder: Path) -> dict[str, Any]:
        """A frozen trunk is stored once per experiment, under OUT/trunks."""
        shared = f"../../../trunks/{digest(self.trunk.design, self.trunk.fingerprint)}"
        place = shared if self.embeddings else "trunk"
        save_trunk(self.trunk, (folder / place).resolve())
        save_state(self.head.network, folder / "head.safetensors")
        settings = {name: getattr(self.head, name) for name in ("ridge", "multilabel", "pooling")}
        return {"kind": "transfer", "trunk": place, "design": self.trunk.design, "head": settings}


class Ensemble:
    """Saved folds, ready to score. A trunk that several share is loaded, and run, once."""

    def __init__(self, saved: Sequence[tuple[Path, dict[str, Any]]]) -> None:
        trunks: dict[Path, Trunk] = {}
        self.models: list[tuple[Trunk, Head]] = []
        for folder, card in saved:
            place = (folder / card["trunk"]).resolve()
            if place not in trunks:
                trunks[place] = build(card["design"], place)
            state = safetensors.torch.load_file(folder / "head.safetensors")
            kernels = [state[key] for key in sorted(state) if key.endswith("weight")]
            network = classifier([kernels[0].shape[1], *(kernel.shape[0] for kernel in kernels)])
            network.load_state_dict(state)
            self.models.append((trunks[place], Head(network, **card["head"])))

    def scores(self, waves: Sequence[Wave], pooling: str | None) -> list[np.ndarray]:
        @cache
        def chunks(trunk: Trunk, described: bool) -> list[Chunks]:
            return list(embed(trunk, waves, described=described))

        return [
            np.array([head.score(clip, pooling) for clip in chunks(trunk, head.ridge)])
            for trunk, head in self.models
        ]

    def embeddings(self, waves: Sequence[Wave]) -> np.ndarray:
        """The first fold's trunk, averaged over each clip's louder chunks."""
        clips = embed(self.models[0][0], waves, described=False)
        return np.array([chunks.vectors(skip_quiet=True).mean(axis=0) for chunks in clips])
