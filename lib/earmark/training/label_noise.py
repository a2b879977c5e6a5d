"""Vetting unverified labels before a network trains on them, from the training folds alone."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.timbre import timbres
from earmark.inference.logits import probabilities
from earmark.training.ridge import Ridge

ROUNDS = 8
PENALTY = 0.3
MOST_WRONG = 0.4


def vet_labels(train: Clips, features: Callable[[Clips], np.ndarray] = timbres) -> Clips:
    """`train` with each unverified label replaced by the posterior of its true class.

    This is expectation-maximisation of: an unverified label is right, or with some probability is
    another class. The evidence on a clip is what a classifier of all other sources makes of its
    sound. Where that says little, or the labels turn out clean, the posterior is the given label.
    Tables with several labels per clip are returned as they are.
    """
    from scipy.optimize import minimize

    if train.verified.all() or train.multilabel:
        return train
    ridge, given, vetted, wrong = (
        Ridge(features(train), train.groups),
        train.targets,
        train.targets,
        0.2,
    )

    def joint(slope: float, wrong: float) -> np.ndarray:
        doubt = np.where(train.verified, 1e-3, wrong)[:, None]
        likelihood = given * (1 - doubt) + (1 - given) * doubt / (given.shape[1] - 1)
        return probabilities(slope * scores, multilabel=False) * likelihood

    def negative_log_likelihood(guess: np.ndarray) -> float:
        """A few imagined clips, a fifth of them wrong, settle what the real ones leave open."""
        imagined = 2 * np.log(guess[1]) + 8 * np.log(1 - guess[1])
        return float(-(np.log(joint(*guess).sum(axis=1)).sum() + imagined) / len(given))

    for _ in range(ROUNDS):
        scores = ridge.left_out(vetted, PENALTY).astype(float)
        slope, wrong = minimize(
            negative_log_likelihood, [5.0, wrong], bounds=[(0, 20), (1e-3, MOST_WRONG)]
        ).x
        posterior = joint(slope, wrong)
        posterior /= posterior.sum(axis=1, keepdims=True)
        vetted = np.where(train.verified[:, None], given, posterior).astype(np.float32)
    return train.relabelled(vetted)


def doubted(given: Clips, vetted: Clips, classes: list[str]) -> pd.DataFrame:
    """The clips that vetting moved to another class, surest first."""
    before, after = given.targets.argmax(axis=1), vetted.targets.argmax(axis=1)
    columns = {"label": np.array(classes)[before], "trained as": np.array(classes)[after]}
    table = pd.DataFrame(columns | {"belief": vetted.targets.max(axis=1)}, given.names)
    return table[before != after].sort_values("belief", ascending=False)
