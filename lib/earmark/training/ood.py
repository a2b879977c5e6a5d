"""What a saved model needs to detect out-of-distribution audio: embeddings, and a threshold."""

from dataclasses import replace

import numpy as np

from earmark.data.clips import Clips
from earmark.inference import ood
from earmark.inference.cards import Card, Familiarity, Network
from earmark.inference.waves import Wave
from earmark.training.model import Model

KNOWN_KEPT = 0.95  # the share of in-distribution clips that reach the threshold
MAX_EXAMPLES = 1000
NOISY_CLIPS, NOISE_SNR_DB = 32, 10
NOISE_DIRECTIONS = 2  # more would keep more noisy clips, but let other noisy sounds in


class _NoisyClips(Clips):
    """The same clips with white noise added."""

    def wave(self, row: int) -> Wave:
        clean = super().wave(row).normalised()
        noise = np.random.default_rng(len(clean)).standard_normal(len(clean), np.float32)
        return Wave.of(
            clean + noise * clean.std() / 10 ** (NOISE_SNR_DB / 20), self.rate, self.level
        )

    def kind(self, name: str) -> str:
        return super().kind(f"noise{NOISE_SNR_DB}-{name}")


def _noise_directions(model: Model, train: Clips, clean: np.ndarray) -> np.ndarray:
    """(directions, width): where added noise moves the embedding most. Distances ignore these."""
    rows = np.argsort(train.audio_ids)[:NOISY_CLIPS]  # mostly the same in every fold, so cached
    noisy = model.embed(_NoisyClips(**vars(train[rows])))
    none = np.zeros((1, clean.shape[1]), np.float32)
    shifts = ood.directions(noisy, none) - ood.directions(clean[rows], none)
    count = min(NOISE_DIRECTIONS, clean.shape[1] // 16)  # a narrow embedding has none to spare
    return np.linalg.svd(shifts, full_matrices=False).Vh[:count]


def with_familiarity(
    network: Network, model: Model, train: Clips, unseen: np.ndarray | Card
) -> Network:
    """Add embeddings of training clips, and the similarity to them that most known sounds reach.

    That is measured on `unseen`, the embeddings of held-out clips, whose labels play no part. A
    frozen trunk was trained on none of the clips, so its training clips count too, against other
    groups. A final fit holds nothing out, and takes the threshold from a fold's card.
    """
    if len(train) > MAX_EXAMPLES:  # each class's first clip, then each one's second, and so on
        order = np.random.default_rng(0).permutation(len(train))
        turn = (train.targets[order] > 0.5).cumsum(axis=0, dtype=np.int32)
        place = turn[np.arange(len(train)), train.targets[order].argmax(axis=1)]
        count = max(MAX_EXAMPLES, ood.NEIGHBOURS * turn.shape[1])
        train = train[order[np.argsort(place, kind="stable")][:count]]
    embeddings = model.embed(train)
    noise = _noise_directions(model, train, embeddings)
    examples, known = ood.directions(embeddings, noise), np.zeros(0)
    if isinstance(unseen, np.ndarray):
        known = ood.similarity(ood.directions(unseen, noise) @ examples.T)
    if model.frozen and len(set(train.groups)) > ood.NEIGHBOURS:
        related = train.groups[:, None] == train.groups
        known = np.append(known, ood.similarity(np.where(related, 0, examples @ examples.T)))
    path = network.files[-1].with_suffix(".examples.npy")
    kept = np.vstack([noise, examples])  # only their directions count, so 8 bits are enough
    np.save(path, np.rint(127 * kept / (np.abs(kept).max(axis=1)[:, None] + 1e-12)).astype(np.int8))
    if len(known):
        threshold = float(np.quantile(known, 1 - KNOWN_KEPT, method="weibull"))
        spread = float(known.std()) + 1e-3
    elif isinstance(unseen, Card) and (borrowed := unseen.networks[0].familiarity):
        threshold, spread = borrowed.threshold, borrowed.spread
    else:
        return network
    return replace(network, familiarity=Familiarity(path, threshold, spread, len(noise)))
