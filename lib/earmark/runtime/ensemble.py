"""A card's networks, loaded: clips in, probabilities out."""

import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from earmark.errors import EarmarkError
from earmark.runtime import familiarity
from earmark.runtime.cards import Card, Network
from earmark.runtime.graphs import Graph
from earmark.runtime.odds import combine
from earmark.runtime.waves import Wave
from earmark.runtime.windows import Outputs, over_windows, pool

SILENT_DBFS = -90


class Clip(NamedTuple):
    """A clip at each rate that the networks take, and its recorded level in dBFS."""

    waves: dict[int, Wave]
    decibels: float

    @classmethod
    def of(cls, samples: dict[int, np.ndarray], level: str) -> "Clip":
        widest = samples[max(samples)]
        power = float(widest @ widest) / max(len(widest), 1)
        waves = {rate: Wave.of(values, rate, level) for rate, values in samples.items()}
        return cls(waves, 10 * np.log10(power + 1e-20))


class Ensemble:
    """A graph that several networks start with is loaded once, and run once."""

    def __init__(self, card: Card, *, threads: int, trust_code: bool = False) -> None:
        self.card, self.threads = card, threads
        self.classes, self.networks = card.classes, card.networks
        self.rates = sorted({network.sample_rate for network in card.networks})
        self.level = card.networks[0].level
        self._loaded: dict[Path, Any] = {}
        for network in card.networks:
            for path in set(network.files) - set(self._loaded):
                self._loaded[path] = Graph(path) if network.windows else _unpickle(path, trust_code)
            if known := network.familiarity:
                self._loaded[known.examples] = familiarity.directions(np.load(known.examples))

    def scores(self, clips: Sequence[Clip], *, closed_set: bool = False) -> np.ndarray:
        """(clips, classes). Unless `closed_set`, a silent or unfamiliar clip's scores shrink."""
        results = self._results(clips, self.networks)
        powers = [network.power for network in self.networks]
        scores = combine([own for own, _ in results], powers, multilabel=self.card.multilabel)
        if closed_set or self.level == "peak":  # a model of format 1 keeps its predictions
            return scores
        margins = np.zeros(len(clips))
        for network, (_, embeddings) in zip(self.networks, results, strict=True):
            if (known := network.familiarity) and embeddings is not None:
                cosines = familiarity.directions(embeddings) @ self._loaded[known.examples].T
                margin = (familiarity.similarity(cosines) - known.threshold) / known.spread
                margins += margin * network.power / sum(powers)
        margins[[clip.decibels < SILENT_DBFS for clip in clips]] = -np.inf
        return scores * familiarity.shrinkage(margins)[:, None]

    def embeddings(self, clips: Sequence[Clip]) -> np.ndarray:
        """The first network's vector for each clip."""
        if (vectors := self._results(clips, self.networks[:1])[0][1]) is None:
            raise EarmarkError("This model has no embedding. Choose another member.")
        return vectors

    def _results(
        self, clips: Sequence[Clip], networks: list[Network]
    ) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """Each network's probabilities, and its embeddings if it has any."""
        sharing: dict[tuple[Any, ...], dict[int, Network]] = {}
        for at, network in enumerate(networks):
            start = (network.files[0], network.sample_rate, network.windows)
            sharing.setdefault(start, {})[at] = network
        results: dict[int, tuple[np.ndarray, np.ndarray | None]] = {}
        for (first, rate, windows), group in sharing.items():
            waves = [clip.waves[rate] for clip in clips]
            if windows is None:
                scores = self._loaded[first]([wave.normalised() for wave in waves])
                results |= dict.fromkeys(group, (np.asarray(scores), None))
                continue
            outputs = over_windows(partial(self._run, first, group), waves, windows, self.threads)
            for at, network in group.items():
                scores = pool(
                    [own[f"scores {at}"] for own in outputs],
                    network.pooling,
                    logits=network.pool_logits,
                    multilabel=self.card.multilabel,
                )
                name = next((n for n in (f"embedding {at}", "embedding") if n in outputs[0]), None)
                vectors = np.array([own[name].mean(axis=0) for own in outputs]) if name else None
                results[at] = (scores, vectors)
        return [results[at] for at in range(len(networks))]

    def _run(self, first: Path, group: dict[int, Network], samples: np.ndarray) -> Outputs:
        shared = self._loaded[first]({"samples": samples})
        kept = {name: shared[name] for name in {"embedding"} & set(shared)}
        for at, network in group.items():
            values = shared
            for path in network.files[1:]:
                values = self._loaded[path](values)
            kept[f"scores {at}"] = values["logits" if network.pool_logits else "scores"]
            if values.get("embedding") is not shared.get("embedding"):
                kept[f"embedding {at}"] = values["embedding"]
        return kept


def _unpickle(path: Path, trust_code: bool) -> Any:
    if not trust_code:
        raise EarmarkError(
            f"{path} is Python code, and loading it runs it. If you trust where it came from, "
            "add --trust-code (in Python, trust_code=True). Or choose another --member."
        )
    try:
        return pickle.loads(path.read_bytes())
    except Exception as error:  # whatever the pickled code raises
        raise EarmarkError(f"{path} doesn't load here: {error!r}") from error
