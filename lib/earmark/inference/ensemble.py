"""A card's networks, loaded: clips in, probabilities out."""

import pickle
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference import ood
from earmark.inference.cards import Card, Network
from earmark.inference.graphs import Graph
from earmark.inference.logits import combine, logits, probabilities
from earmark.inference.metadata import Row, encode
from earmark.inference.waves import Wave, centred
from earmark.inference.windows import Outputs, Windows, in_threads, over_windows, pool

SILENT_DBFS = -90
SILENT_LOGIT = -16
STEPS_IN_SPAN = 4
FirstStage = tuple[Path, int, Windows | None]  # a graph, with the rate and windows of its input


class Clip(NamedTuple):
    """A clip at each rate that the networks take, its recorded level in dBFS, and its metadata."""

    waves: dict[int, Wave]
    decibels: float
    metadata: Row | None = None

    @classmethod
    def of(cls, samples: dict[int, np.ndarray], level: str, metadata: Row | None = None) -> "Clip":
        samples = {rate: centred(values, level) for rate, values in samples.items()}
        widest = samples[max(samples)]
        power = float(widest @ widest) / max(len(widest), 1)
        waves = {rate: Wave.of(values, rate, level) for rate, values in samples.items()}
        return cls(waves, 10 * np.log10(power + 1e-20), metadata)


class Term(NamedTuple):
    """Networks of a detector that share their windows: of `seconds`, one every `hop` seconds.

    `run` takes windows, each at every rate, and gives (windows, frames, classes) logits. Without
    frames of their own, the networks give one for each window.
    """

    seconds: float
    hop: float
    has_frames: bool
    run: Callable[[list[dict[int, np.ndarray]]], np.ndarray]
    shift: float = 0.0

    @property
    def earliest(self) -> float:
        """Shifted windows begin before the recording does, so that its first frames don't wait."""
        return -2 * self.shift


class Ensemble:
    """A loaded model. A first graph that several networks share is loaded once and run once."""

    def __init__(self, card: Card, *, threads: int, trust_code: bool = False) -> None:
        self.card, self.threads = card, threads
        self.classes, self.networks = card.classes, card.networks
        self.rates = sorted({network.sample_rate for network in card.networks})
        self.level = card.networks[0].level
        self._kind = {"multilabel": card.multilabel, "numeric": card.numbers is not None}
        self._loaded: dict[Path, Any] = {}
        for network in card.networks:
            for path in set(network.files) - set(self._loaded):
                if network.windows:
                    self._loaded[path] = Graph(path)
                else:
                    self._loaded[path] = _unpickle(path, network.python, trust_code)
            if known := network.familiarity:
                self._loaded[known.examples] = ood.directions(np.load(known.examples))

    def scores(self, clips: Sequence[Clip], *, closed_set: bool = False) -> np.ndarray:
        """(clips, classes). Unless `closed_set`, a silent or unfamiliar clip's scores shrink."""
        results = self._results(clips, self.networks)
        powers = [network.power for network in self.networks]
        scores = combine([own for own, _ in results], powers, **self._kind)
        if self.card.numbers:
            return scores
        if closed_set or self.level == "peak":  # a model of format 1 keeps its predictions
            return scores
        margins = np.zeros(len(clips))
        for network, (_, embeddings) in zip(self.networks, results, strict=True):
            if (known := network.familiarity) and embeddings is not None:
                noise, examples = np.split(self._loaded[known.examples], [known.noise_rows])
                cosines = ood.directions(embeddings, noise) @ examples.T
                margin = (ood.similarity(cosines) - known.threshold) / known.spread
                margins += margin * network.power / sum(powers)
        margins[[clip.decibels < SILENT_DBFS for clip in clips]] = -np.inf
        return scores * ood.shrinkage(margins)[:, None]

    def embeddings(self, clips: Sequence[Clip]) -> np.ndarray:
        """The first network's vector for each clip."""
        if (vectors := self._results(clips, self.networks[:1])[0][1]) is None:
            raise EarmarkError("This model has no embedding. Choose another member.")
        return vectors

    def terms(self) -> list[Term]:
        """What adds up to a detector's logits. Silent windows get `SILENT_LOGIT`."""
        terms = []
        for span in sorted({network.span for network in self.networks} - {0}):
            networks = [network for network in self.networks if network.span == span]
            rate = networks[0].sample_rate
            hop = round(span * rate) // STEPS_IN_SPAN / rate
            terms.append(Term(span, hop, False, partial(self._spans, networks)))
        framed = [network for network in self.networks if not network.span]
        for (first, rate, windows), group in _by_first_stage(framed).items():
            assert windows is not None
            hop = (windows.hop or windows.length // 2) / rate
            run = partial(self._frames, first, rate, group)
            shift = min(network.shift for network in group.values())
            terms.append(Term(windows.length / rate, hop, True, run, shift))
        return terms

    def _frames(
        self, first: Path, rate: int, group: dict[int, Network], windows: list[dict]
    ) -> np.ndarray:
        """Each window is centred and scaled by itself, since the recording is not yet known."""
        cuts = np.stack([centred(window[rate], self.level) for window in windows])
        highest, lowest = cuts.max(axis=1), cuts.min(axis=1)
        cuts /= np.maximum(highest, -lowest)[:, None] + np.float32(1e-20)
        outputs, silent = self._run(first, group, cuts), (highest - lowest < 1e-7)[:, None, None]
        terms = [
            network.power * np.where(silent, np.float32(SILENT_LOGIT), outputs[f"frames {at}"])
            for at, network in group.items()
        ]
        return np.sum(terms, axis=0)

    def _spans(self, networks: list[Network], windows: list[dict]) -> np.ndarray:
        clips = [Clip.of(window, self.level) for window in windows]
        silent = np.array([[clip.decibels < 2 * SILENT_DBFS] for clip in clips])
        terms = [
            network.power * np.where(silent, SILENT_LOGIT, logits(scores, multilabel=True))
            for network, (scores, _) in zip(networks, self._results(clips, networks), strict=True)
        ]
        return np.array(terms, np.float32).sum(axis=0)[:, None]

    def _results(
        self, clips: Sequence[Clip], networks: list[Network]
    ) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """Each network's probabilities, and its embeddings if it has any."""
        results: dict[int, tuple[np.ndarray, np.ndarray | None]] = {}
        for (first, rate, windows), group in _by_first_stage(networks).items():
            waves = [clip.waves[rate] for clip in clips]
            if windows is None:
                scores = self._loaded[first]([wave.normalised() for wave in waves])
                results |= dict.fromkeys(group, (np.asarray(scores), None))
                continue
            if self.card.detector and not group[min(group)].span:
                waves = [_filling(wave, windows.length) for wave in waves]
            outputs = self._over_windows(first, group, clips, waves, windows)
            for at, network in group.items():
                values = [own[f"scores {at}"] for own in outputs]
                if network.pooling == "features":
                    values = self._once_for_each(network, clips, values)
                scores = pool(values, network.pooling, logits=network.pool_logits, **self._kind)
                name = next((n for n in (f"embedding {at}", "embedding") if n in outputs[0]), None)
                vectors = np.array([own[name].mean(axis=0) for own in outputs]) if name else None
                results[at] = (scores, vectors)
        return [results[at] for at in range(len(networks))]

    def _over_windows(
        self,
        first: Path,
        group: dict[int, Network],
        clips: Sequence[Clip],
        waves: list[Wave],
        windows: Windows,
    ) -> list[Outputs]:
        """Each clip's outputs. Where networks read metadata, clips don't share a batch."""
        run = partial(self._run, first, group)
        if not any(network.metadata for network in group.values()):
            return over_windows(run, waves, windows, self.threads)

        def alone(at: int) -> Outputs:
            return over_windows(partial(run, row=clips[at].metadata), [waves[at]], windows)[0]

        return list(in_threads(alone, range(len(clips)), self.threads))

    def _once_for_each(
        self, network: Network, clips: Sequence[Clip], features: list[np.ndarray]
    ) -> list[np.ndarray]:
        """The last graph's outputs on the mean of each clip's features, as its only window."""
        last = self._loaded[network.files[-1]]
        rows = np.array([encode(network.metadata, clip.metadata or {}) for clip in clips])
        means = np.array([own.mean(axis=0) for own in features])
        values = last({last.input: means, "metadata": rows})
        return list(values["logits" if network.pool_logits else "scores"][:, None])

    def _run(
        self, first: Path, group: dict[int, Network], samples: np.ndarray, row: Row | None = None
    ) -> Outputs:
        def second_input(network: Network) -> Outputs:
            return {"metadata": np.tile(encode(network.metadata, row or {}), (len(samples), 1))}

        shared = self._loaded[first]({"samples": samples} | second_input(group[min(group)]))
        kept = {name: shared[name] for name in {"embedding"} & set(shared)}
        for at, network in group.items():
            if network.pooling == "features":
                kept[f"scores {at}"] = shared[self._loaded[network.files[-1]].input]
                continue
            values = shared | second_input(network)
            for path in network.files[1:]:
                values = self._loaded[path](values)
            if "frames" in values:
                kept[f"frames {at}"] = values["frames"]
                values["scores"] = probabilities(values["frames"].max(axis=1), multilabel=True)
            kept[f"scores {at}"] = values["logits" if network.pool_logits else "scores"]
            if values.get("embedding") is not shared.get("embedding"):
                kept[f"embedding {at}"] = values["embedding"]
        return kept


def _filling(wave: Wave, length: int) -> Wave:
    """A short clip, reflected up to a detector's window. Zeros would shift its spectrogram."""
    if not length // 10 <= len(wave) < length:
        return wave
    return Wave(np.pad(wave.codes, (0, length - len(wave)), "reflect"), wave.scale)


def _by_first_stage(networks: list[Network]) -> dict[FirstStage, dict[int, Network]]:
    sharing: dict[FirstStage, dict[int, Network]] = {}
    for at, network in enumerate(networks):
        start = (network.files[0], network.sample_rate, network.windows)
        sharing.setdefault(start, {})[at] = network
    return sharing


def _unpickle(path: Path, python: str, trust_code: bool) -> Any:
    running = f"{sys.version_info.major}.{sys.version_info.minor}"
    if python and python != running:
        raise EarmarkError(
            f"{path} was pickled under Python {python}, and could crash Python {running}. "
            "Either export the model (earmark export OUT model/) and run model/predict.py under "
            f"Python {python}, or train this member again. Other members still work with --member."
        )
    if not trust_code:
        raise EarmarkError(
            f"{path} is Python code, and loading it runs it. If you trust where it came from, "
            "add --trust-code (in Python, trust_code=True). Or choose another --member."
        )
    try:
        return pickle.loads(path.read_bytes())
    except Exception as error:  # whatever the pickled code raises
        raise EarmarkError(f"{path} doesn't load here: {error!r}") from error
