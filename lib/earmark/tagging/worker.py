"""What runs inside a scoring process. Each process serves one framework, and keeps its models."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from earmark.data.waves import Wave

MODULES = {"densenet": "earmark.densenet.predict", "transfer": "earmark.transfer.model"}
Saved = Sequence[tuple[Path, dict[str, Any]]]

_ensembles: dict[int, Any] = {}


def load(kind: str, saved: Saved) -> None:
    """Load these folds, grouped by sampling rate."""
    module = importlib.import_module(MODULES[kind])
    for rate in {card["sample_rate"] for _, card in saved}:
        _ensembles[rate] = module.Ensemble(
            [pair for pair in saved if pair[1]["sample_rate"] == rate]
        )


def scores(rate: int, waves: Sequence[Wave], pooling: str | None) -> list[np.ndarray]:
    return _ensembles[rate].scores(waves, pooling)


def embeddings(rate: int, waves: Sequence[Wave]) -> np.ndarray:
    return _ensembles[rate].embeddings(waves)
