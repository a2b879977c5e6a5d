"""Cutting clips to one length, and pooling the scores of the pieces."""

import numpy as np

QUIET_DECIBELS = 20


def padded(values: np.ndarray, length: int, before: int | None = None) -> np.ndarray:
    """`values` with zeros on both sides up to `length` rows: centred, or `before` rows in."""
    if len(values) >= length:
        return values
    before = (length - len(values)) // 2 if before is None else before
    result = np.zeros((length, *values.shape[1:]), values.dtype)
    result[before : before + len(values)] = values
    return result


def window_starts(total: int, length: int, hop: int) -> np.ndarray:
    """Where windows begin, every `hop`. The last is moved to end with the clip, so all is heard."""
    last = max(total - length, 0)
    return np.unique(np.append(np.arange(0, last, hop), last))


def window_energies(energy: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    running = np.concatenate([[0], np.cumsum(energy, dtype=np.float64)])
    return running[np.minimum(starts + length, len(energy))] - running[starts]


def loud(energies: np.ndarray) -> np.ndarray:
    """Which windows are within `QUIET_DECIBELS` of the loudest. In silence, all are."""
    return energies >= energies.max() * 10 ** (-QUIET_DECIBELS / 10)


def pool(scores: np.ndarray, how: str, *, multilabel: bool) -> np.ndarray:
    """One row of probabilities from (windows, classes), by "mean" or "max"."""
    pooled = scores.max(axis=0) if how == "max" else scores.mean(axis=0)
    return pooled if multilabel else pooled / pooled.sum()
