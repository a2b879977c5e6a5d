"""A finished experiment as a model: tags, scores over time and embeddings for new audio."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.waves import Wave, hear
from earmark.errors import EarmarkError, nearest
from earmark.runtime.decode import UnreadableAudioError
from earmark.scoring import predictions
from earmark.scoring.blend import combine, geometric_mean
from earmark.scoring.members import Member
from earmark.store.out import MODEL_CARD, fold_folder
from earmark.system.files import read_json
from earmark.system.processes import dismiss, helpers
from earmark.tagging import timeline, worker
from earmark.tagging.inputs import Audio, Clip, named, stream

SECONDS_AT_ONCE = 240
Waves = dict[int, Wave]


class Tagger:
    """The experiment's first blend, or one `member`.

    Models live in one helper process per framework, and stay loaded until `close`.
    """

    def __init__(self, out: str | PathLike[str], member: str | None = None) -> None:
        self.out = Path(out).expanduser().resolve()
        self.dataset = Dataset.load(self.out)
        self.classes = self.dataset.classes
        blend = read_json(self.out / "ensemble" / "blend.json")
        if member is None and not blend:
            raise EarmarkError(f"{out} has no finished blend. Finish the run, or name a member.")
        self.powers: dict[str, float] = {member: 1.0} if member else blend["powers"]
        self.pooling = None if member else blend["pooling"]
        self.saved = [
            pair for name in self.powers for pair in self._folds(name, blend.get("folds", {}))
        ]
        self.rates = sorted({card["sample_rate"] for _, card in self.saved})
        self._groups: dict[tuple[str, int], list[tuple[Path, dict[str, Any]]]] = {}
        for folder, card in self.saved:
            self._groups.setdefault((card["kind"], card["sample_rate"]), []).append((folder, card))
        self._workers = {kind: helpers(1) for kind in {kind for kind, _ in self._groups}}
        for (kind, _), group in self._groups.items():  # a head start; a failure recurs on use
            self._workers[kind].submit(worker.load, group)

    def _folds(self, name: str, folds: dict[str, list[int]]) -> worker.Saved:
        known = [path.name for path in self.out.glob("members/*")]
        if name not in known:
            raise EarmarkError(f"{self.out.name} has no member {name!r}. {nearest(name, known)}")
        member = Member(self.out, name, folds.get(name, self.dataset.folds), self.dataset)
        if not member.is_whole:
            raise EarmarkError(f"Not every fold of {name} is trained and current. Finish the run.")
        folders = [fold_folder(self.out, name, fold) for fold in member.folds]
        saved = [(folder, read_json(folder / MODEL_CARD)) for folder in folders]
        if any(card.get("kind") not in worker.MODULES for _, card in saved):
            raise EarmarkError(
                f"The member {name} saved no model that predict can load, so it can't be used, "
                "alone or in a blend. Choose another with --member."
            )
        return saved

    def predict(self, audio: Audio, sample_rate: int | None = None) -> pd.DataFrame:
        """A row of class probabilities for each clip. Arrays need `sample_rate`.

        An empty or unreadable file gets the class shares of the training data, with a warning.
        """
        clips = named(audio)
        result = predictions.table(clips, self.classes, np.zeros((len(clips), len(self.classes))))
        heard = []
        for names, batch in self._batches(self._heard(clips, sample_rate)):
            result.loc[names] = self._scores(batch)
            heard += names
        for name in result.index.difference(heard):
            result.loc[name] = self._priors()
        return result

    def embed(self, audio: Audio, sample_rate: int | None = None) -> pd.DataFrame:
        """One vector per clip, from the first fold of the blend's first member."""
        ((kind, rate), group), parts = next(iter(self._groups.items())), []
        for names, batch in self._batches(self._heard(named(audio), sample_rate)):
            job = self._workers[kind].submit(
                worker.embeddings, group, [clip[rate] for clip in batch]
            )
            parts.append(pd.DataFrame(job.result(), pd.Index(names, name="fname")))
        if not parts:
            raise EarmarkError("None of the clips has readable audio.")
        return pd.concat(parts)

    def timeline(
        self,
        audio: Clip,
        sample_rate: int | None = None,
        *,
        window: float = 2.0,
        hop: float | None = None,
        threshold: float = 0.5,
    ) -> pd.DataFrame:
        """For each window of one recording: its label, then the probability of every class.

        The index is (start, end) in seconds. The label is "" for a silent window, or where no
        class reaches `threshold`.
        """
        (name, source), *others = named(audio).items()
        if others:
            raise EarmarkError("A timeline is of one recording. Call it once for each.")
        pieces = timeline.windows(
            stream(source, sample_rate, bounded=False), self.rates, window, hop or window
        )
        spans, scores = [], []
        try:
            for keys, batch in self._batches(pieces):
                spans += keys
                scores.append(self._scores(batch))
        except UnreadableAudioError as error:
            raise EarmarkError(f"{name} is unreadable: {error}") from error
        if not spans:
            raise EarmarkError(f"{name} is empty.")
        return timeline.labelled(spans, np.vstack(scores), self.dataset, threshold)

    def _heard(self, clips: dict[str, Any], sample_rate: int | None) -> Iterator[tuple[str, Waves]]:
        for name, source in clips.items():
            try:
                heard, problem = (
                    hear(stream(source, sample_rate, bounded=True), self.rates),
                    "empty",
                )
            except UnreadableAudioError as error:
                heard, problem = None, f"unreadable ({error})"
            if heard:
                yield name, heard.waves
            else:
                warnings.warn(f"{name} is {problem}, so no model has heard it.", stacklevel=4)

    def _batches(
        self, clips: Iterable[tuple[Any, Waves]]
    ) -> Iterator[tuple[list[Any], list[Waves]]]:
        keys, batch, seconds = [], [], 0.0
        for key, waves in clips:
            keys.append(key)
            batch.append(waves)
            seconds += max(len(waves[self.rates[0]]) / self.rates[0], 1)
            if seconds >= SECONDS_AT_ONCE:
                yield keys, batch
                keys, batch, seconds = [], [], 0.0
        yield from [(keys, batch)] if keys else []

    def _scores(self, batch: Sequence[Waves]) -> np.ndarray:
        folds: dict[Path, np.ndarray] = {}
        for (kind, rate), group in self._groups.items():
            waves = [clip[rate] for clip in batch]
            job = self._workers[kind].submit(worker.scores, group, waves, self.pooling)
            folds |= dict(zip((folder for folder, _ in group), job.result(), strict=True))
        return self._blended(folds)

    def _priors(self) -> np.ndarray:
        return self._blended({folder: np.array([card["priors"]]) for folder, card in self.saved})[0]

    def _blended(self, folds: dict[Path, np.ndarray]) -> np.ndarray:
        multilabel = self.dataset.multilabel
        members = [
            geometric_mean(
                [pd.DataFrame(x) for f, x in folds.items() if f.parent.name == name],
                multilabel=multilabel,
            )
            for name in self.powers
        ]
        return combine(members, list(self.powers.values()), multilabel=multilabel).to_numpy()

    def close(self) -> None:
        for process in self._workers.values():
            dismiss(process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
