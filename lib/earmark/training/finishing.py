"""Finishing a fold: scoring its clips, and writing its tables, graphs and card."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import Dataset
from earmark.data.event_windows import span_for
from earmark.data.out_folder import table_name
from earmark.evaluation import predictions
from earmark.inference.cards import CARD, Card, Network
from earmark.inference.logits import combine
from earmark.inference.windows import Outputs
from earmark.system.files import write_text
from earmark.training import detectors, saving
from earmark.training.model import POOLINGS, Model


@dataclass(frozen=True)
class Finishing:
    """It writes into `folder`. The splits and `events` are those of the notebook's `Fold`."""

    dataset: Dataset
    out: Path
    member: str
    folder: Path
    is_final: bool
    train: Clips
    held_out: Clips
    held_out_recordings: Clips
    test: Clips
    events: pd.DataFrame | None

    def save_models(self, models: list[Model], both_poolings: bool) -> None:
        if self.events is not None:
            models = [model.framewise() for model in models]
        held_out, test = ([m.summarised(part) for m in models] for part in self._to_score())

        def joined(results: list[Outputs], how: str | None) -> np.ndarray:
            own = [result[how or m.pooling] for m, result in zip(models, results, strict=True)]
            powers = [model.blend_weight for model in models]
            return (
                own[0]
                if powers == [1]
                else combine(own, powers, multilabel=self.dataset.multilabel)
            )

        for how in (None, *POOLINGS * both_poolings) if self.events is None else ():
            self.write_tables(joined(held_out, how), joined(test, how), how)
        networks = []
        for number, (model, own) in enumerate(zip(models, held_out, strict=True), 1):
            path = self.folder / ("model.onnx" if len(models) == 1 else f"model-{number}.onnx")
            network = saving.save_model(model, self.train, path, self.out / "trunks")
            if "embedding" in own and self.events is None:
                network = saving.with_familiarity(
                    network, model, self.train, self._unseen(own["embedding"])
                )
            networks.append(network)
        self._write_card(networks, joined(held_out, None))

    def _unseen(self, embeddings: np.ndarray) -> np.ndarray | Card:
        """What tells how familiar new clips are. A final fit has none, and asks a fold."""
        if not self.is_final:
            return embeddings
        cards = sorted((self.out / "members" / self.member).glob(f"fold*/{CARD}"))
        return Card.read(cards[0].parent) if cards else embeddings

    def save_function(self, predict: saving.Function) -> None:
        held_out, test = (saving.apply(predict, part) for part in self._to_score())
        if self.events is None:
            self.write_tables(held_out, test)
        network = saving.save_function(predict, self.train, self.folder / "model.pkl")
        self._write_card([network], held_out)

    def _to_score(self) -> tuple[Clips, Clips]:
        """Recordings are scored later, by what was saved. A few windows serve to check that."""
        if self.events is None:
            return self.held_out, self.test
        return self.held_out[:: len(self.held_out) // saving.CLIPS_CHECKED + 1], self.test[:0]

    def _write_card(self, networks: list[Network], held_out: np.ndarray) -> None:
        card = Card(self.dataset.classes, self.dataset.multilabel, networks)
        saving.require_agreement(card, self._to_score()[0], held_out)
        if self.events is not None:
            card = detectors.detector_card(self.dataset.classes, networks, span_for(self.events))
            parts = {"oof": self.held_out_recordings, "test": self.test}
            best = [
                detectors.score_recordings(card, own, self.folder, k) for k, own in parts.items()
            ]
            self.write_tables(best[0], best[1])
        write_text(self.folder / CARD, card.text(self.folder))

    def write_tables(
        self, held_out: np.ndarray, test: np.ndarray, pooling: str | None = None
    ) -> None:
        """Test clips without audio get the share of training clips in each class."""
        names = self.dataset.test.index
        priors = np.tile(self.train.targets.mean(axis=0), (len(names), 1))
        rows = predictions.table(names, self.dataset.classes, priors)
        rows.loc[self.test.names] = predictions.table(self.test.names, self.dataset.classes, test)
        if not self.is_final:
            oof = predictions.table(self.held_out_recordings.names, self.dataset.classes, held_out)
            predictions.write(self.folder / table_name("oof", pooling), oof)
        predictions.write(self.folder / table_name("test", pooling), rows)
