"""Correcting label noise before training, from the training folds alone."""

from collections.abc import Callable

import numpy as np

from earmark.data.clips import Clips
from earmark.data.timbre import timbres
from earmark.inference.logits import probabilities
from earmark.training.ridge import Ridge

ROUNDS = 8
PENALTY = 0.3
MAX_NOISE_RATE = 0.4


def vet_labels(train: Clips, features: Callable[[Clips], np.ndarray] = timbres) -> Clips:
    """Replace each unverified label by the posterior probability of the clip's true class.

    An unverified label is taken to be wrong with some probability, which expectation-maximisation
    estimates. The evidence on a clip is the prediction of a linear classifier that was not trained
    on its group. Where that is weak, or the labels turn out clean, the given label stays.

    Args:
        train: The training clips. Multi-label clips and numeric targets are returned as they are.
        features: Gives (clips, width) for the classifier. The default describes timbre.

    Returns:
        The same clips with soft targets.

    Example:
        train = em.vet_labels(run.train)
    """
    from scipy.optimize import minimize

    if train.verified.all() or train.multilabel or train.numeric:
        return train
    ridge, wrong = Ridge(features(train), train.groups), 0.2
    given = vetted = train.targets

    def joint(slope: float, wrong: float) -> np.ndarray:
        doubt = np.where(train.verified, 1e-3, wrong)[:, None]
        likelihood = given * (1 - doubt) + (1 - given) * doubt / (given.shape[1] - 1)
        return probabilities(slope * scores, multilabel=False) * likelihood

    def negative_log_likelihood(guess: np.ndarray) -> float:
        """With a Beta prior on the noise rate, worth ten clips of which two are wrong."""
        prior = 2 * np.log(guess[1]) + 8 * np.log(1 - guess[1])
        return float(-(np.log(joint(*guess).sum(axis=1)).sum() + prior) / len(given))

    for _ in range(ROUNDS):
        scores = ridge.leave_one_out(vetted, PENALTY).astype(float)
        slope, wrong = minimize(
            negative_log_likelihood, [5.0, wrong], bounds=[(0, 20), (1e-3, MAX_NOISE_RATE)]
        ).x
        posterior = joint(slope, wrong)
        posterior /= posterior.sum(axis=1, keepdims=True)
        vetted = np.where(train.verified[:, None], given, posterior).astype(np.float32)
    return train.relabelled(vetted)
