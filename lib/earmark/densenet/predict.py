"""Scoring whole clips with a DenseNet, and saving and loading it."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from earmark.data.split import Split
from earmark.data.waves import Wave
from earmark.densenet.model import DenseNet
from earmark.runtime.windows import loud, padded, window_starts
from earmark.system import hardware
from earmark.training.ridge import Ridge

LONGEST_SECONDS = 30
SAMPLES_AT_ONCE = 2**19
REFIT_PENALTY = 0.3
SETTINGS = ("crop_samples", "inference", "refitted")
Pieces = list[tuple[int, np.ndarray]]  # each with the number of its clip


class Scorer:
    """Scores each clip as if it were alone: only pieces of equal length share a batch.

    `inference` "whole" gives the network the whole clip, up to 30 seconds at a time. "windows"
    gives it training-sized windows, half a window apart, and leaves out the near-silent ones.
    A clip gets the mean of its pieces' scores or, once `refitted`, the score of their mean vector.
    """

    def __init__(
        self, model: DenseNet, *, crop_samples: int, inference: str, refitted: bool = False
    ) -> None:
        self.model, self.crop_samples, self.inference = model, crop_samples, inference
        self.refitted = refitted
        length = crop_samples if inference == "windows" else None
        signature = [tf.TensorSpec((None, length), tf.float32)]
        self._run = tf.function(
            self._forward, input_signature=signature, autograph=False
        ).get_concrete_function()

    def _forward(self, waves: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        embedding = self.model.embed(self.model.front(waves, quick=True))
        return self.model.heads.call(embedding), embedding

    def _pieces(self, wave: Wave) -> Iterator[np.ndarray]:
        length = self.crop_samples
        if self.inference == "whole":
            length = max(length, min(len(wave), LONGEST_SECONDS * self.model.sample_rate))
        starts = window_starts(len(wave), length, max(length // 2, 1))
        if len(starts) > 1:
            energies = [np.square(wave.normalised(at, at + length)).sum() for at in starts]
            starts = starts[loud(np.array(energies))]
        return (padded(wave.normalised(at, at + length), length) for at in starts)

    def _batches(self, waves: Iterable[Wave]) -> Iterator[Pieces]:
        waiting: dict[int, Pieces] = {}
        for clip, wave in enumerate(waves):
            for piece in self._pieces(wave):
                waiting.setdefault(len(piece), []).append((clip, piece))
                if len(waiting[len(piece)]) * len(piece) >= SAMPLES_AT_ONCE:
                    yield waiting.pop(len(piece))
                elif len(waiting) > 16:
                    yield waiting.pop(min(waiting, key=lambda length: len(waiting[length])))
        yield from waiting.values()

    def outputs(self, waves: Iterable[Wave]) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities (clips, classes) and embeddings (clips, width)."""
        classes, width = self.model.heads.biases.shape[1], self.model.heads.kernels.shape[0]
        sums: dict[int, np.ndarray] = {}  # probabilities, embedding, and a count of pieces

        def run(batch: Pieces) -> list[tuple[int, np.ndarray]]:
            clips, pieces = zip(*batch, strict=True)
            rows = np.hstack(
                [*self._run(tf.constant(np.stack(pieces))), np.ones((len(pieces), 1), np.float32)]
            )
            return list(zip(clips, rows, strict=True))

        batches = self._batches(waves)
        # Each new length makes TensorFlow prepare kernels on one core, so a second batch runs too.
        with ThreadPoolExecutor(min(hardware.threads(), 2)) as pool:
            while group := list(islice(batches, 32)):
                for clip, row in chain.from_iterable(pool.map(run, group)):
                    sums[clip] = sums.get(clip, 0) + row
        totals = np.reshape([sums[clip] for clip in sorted(sums)], (-1, classes + width + 1))
        scores, embeddings = np.hsplit((totals[:, :-1] / totals[:, -1:]).astype("f"), [classes])
        if self.refitted:
            scores = self.model.heads.call(tf.constant(embeddings)).numpy()
        return scores, embeddings

    def refit(self, train: Split) -> None:
        """Replace every head by a ridge regression on the whole, unmixed training clips."""
        ridge = Ridge(self.outputs(train.waves())[1], REFIT_PENALTY)
        fitted = ridge.classifier(train.targets, multilabel=train.multilabel)
        heads, self.refitted = self.model.heads, True
        heads.kernels.assign(np.broadcast_to(fitted.weights[:, None], heads.kernels.shape))
        heads.biases.assign(np.broadcast_to(fitted.bias, heads.biases.shape))

    def __call__(self, waves: Iterable[Wave]) -> np.ndarray:
        return self.outputs(waves)[0]

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the model, and return what `Ensemble` needs to know."""
        self.model.save(folder / "model.keras")
        return {"kind": "densenet"} | {name: getattr(self, name) for name in SETTINGS}


class Ensemble:
    """Saved folds, ready to score. Folds of one member take turns in one traced network."""

    def __init__(self, saved: Sequence[tuple[Path, dict[str, Any]]]) -> None:
        scorers: dict[Path, Scorer] = {}
        self.models: list[tuple[Scorer, list[np.ndarray]]] = []
        for folder, card in saved:
            model = keras.saving.load_model(folder / "model.keras", compile=False)
            if folder.parent not in scorers:
                scorers[folder.parent] = Scorer(model, **{name: card[name] for name in SETTINGS})
            self.models.append((scorers[folder.parent], model.get_weights()))

    def _outputs(self, index: int, waves: Sequence[Wave]) -> tuple[np.ndarray, np.ndarray]:
        scorer, weights = self.models[index]
        scorer.model.set_weights(weights)
        return scorer.outputs(waves)

    def scores(self, waves: Sequence[Wave], pooling: str | None) -> list[np.ndarray]:
        return [self._outputs(index, waves)[0] for index in range(len(self.models))]

    def embeddings(self, waves: Sequence[Wave]) -> np.ndarray:
        """What the first fold's heads read."""
        return self._outputs(0, waves)[1]
