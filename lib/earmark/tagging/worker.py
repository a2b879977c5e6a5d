"""What runs inside a scoring process. Each process serves one framework, and keeps its models."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from earmark.data.waves import Wave

MODULES = {"densenet": "earmark.densenet.predict", "transfer": "earmark.transfer.model"}
Saved = Sequence[tuple[Path, dict[str, Any]]]

_ensembles: dict[Path, Any] = {}


def load(saved: Saved) -> None:
    """Load these folds, of one kind and rate, unless this process already has."""
    folder, card = saved[0]
    if folder not in _ensembles:
        _ensembles[folder] = importlib.import_module(MODULES[card["kind"]]).Ensemble(saved)


def scores(saved: Saved, waves: Sequence[Wave], pooling: str | None) -> list[np.ndarray]:
    load(saved)
    return _ensembles[saved[0][0]].scores(waves, pooling)


def embeddings(saved: Saved, waves: Sequence[Wave]) -> np.ndarray:
    load(saved)
    return _ensembles[saved[0][0]].embeddings(waves)
