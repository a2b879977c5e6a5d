"""Out-of-distribution detection: how much a clip sounds like the training clips."""

import numpy as np

NEIGHBOURS = 3
MOST_KEPT, LEAST_KEPT = 0.1, 0.001  # of an unfamiliar clip's scores


def directions(embeddings: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
    """Unit vectors. Given `noise` directions, signed square roots with those projected out."""
    embeddings = np.asarray(embeddings, np.float32)
    if noise is not None and len(noise):
        embeddings = np.sign(embeddings) * np.sqrt(np.abs(embeddings))
        embeddings = embeddings - embeddings @ noise.T @ noise
    return embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-12)


def similarity(cosines: np.ndarray) -> np.ndarray:
    """For each row of (clips, examples), the mean cosine to the nearest few examples."""
    count = min(NEIGHBOURS, cosines.shape[1])
    return np.partition(cosines, -count, axis=1)[:, -count:].mean(axis=1)


def shrinkage(margins: np.ndarray) -> np.ndarray:
    """What to multiply a clip's scores by, from how far above the threshold it is, in spreads."""
    shrunk = np.maximum(MOST_KEPT * np.exp(np.minimum(margins, 0)), LEAST_KEPT)
    return np.where(margins >= 0, 1, shrunk)
