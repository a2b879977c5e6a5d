"""A finished experiment as a model in Python: tags, timelines, events and embeddings."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from earmark.errors import EarmarkError
from earmark.inference import search, tagging
from earmark.inference.ensemble import Ensemble
from earmark.inference.tagging import Audio, Recording
from earmark.inference.timeline import timeline
from earmark.pipeline.finished import finished_card
from earmark.system import hardware


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)


class Tagger:
    """The experiment's first blend, or one `member`. Its graphs stay loaded between calls."""

    def __init__(
        self, out: str | PathLike[str], member: str | None = None, *, trust_code: bool = False
    ) -> None:
        card = finished_card(Path(out), member)
        self.classes = card.classes
        self.ensemble = Ensemble(card, threads=hardware.threads(), trust_code=trust_code)

    def predict(
        self, audio: Audio, sample_rate: int | None = None, *, closed_set: bool = False
    ) -> pd.DataFrame:
        """A row of class probabilities for each clip. Arrays need `sample_rate`.

        Unless `closed_set`, a silent or unfamiliar clip's scores shrink toward zero. A file that
        can't be scored gets a row of NaN, and a warning.
        """
        rows = tagging.tag(self.ensemble, audio, sample_rate, closed_set=closed_set, warn=_warn)
        scores = np.reshape(list(rows.values()), (len(rows), len(self.classes)))
        return pd.DataFrame(scores, pd.Index(list(rows), name="fname"), self.classes)

    def embed(self, audio: Audio, sample_rate: int | None = None) -> pd.DataFrame:
        """One vector per clip, from the first fold of the blend's first member."""
        clips = tagging.decoded(self.ensemble, tagging.named(audio, _warn), sample_rate, _warn)
        parts = [
            pd.DataFrame(self.ensemble.embeddings(batch), pd.Index(names, name="fname"))
            for names, batch in tagging.batched(clips)
        ]
        if not parts:
            raise EarmarkError("None of the clips has readable audio.")
        return pd.concat(parts)

    def timeline(
        self,
        audio: Recording,
        sample_rate: int | None = None,
        *,
        window: float = 2.0,
        hop: float | None = None,
        threshold: float = 0.5,
        closed_set: bool = False,
    ) -> pd.DataFrame:
        """For each window of one recording: its label, then the probability of every class.

        The index is (start, end) in seconds. The label is "" for a silent or unfamiliar window, or
        where no class reaches `threshold`.
        """
        (name, recording), *others = tagging.named(audio, _warn).items()
        if others:
            raise EarmarkError("A timeline is of one recording. Call it once for each.")
        found = timeline(
            self.ensemble,
            name,
            recording,
            sample_rate,
            window=window,
            hop=hop,
            threshold=threshold,
            closed_set=closed_set,
            warn=_warn,
        )
        index = pd.MultiIndex.from_tuples(found.spans, names=["start", "end"])
        table = pd.DataFrame(found.scores, index, self.classes)
        table.insert(0, "label", found.labels, allow_duplicates=True)
        return table

    def events(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        threshold: float | None = None,
        window: float = 2.0,
        hop: float | None = None,
    ) -> pd.DataFrame:
        """When each sound occurs in these recordings: fname, start, end, label and score.

        Files that can't be read get a warning, and are listed in `attrs["unreadable"]`.
        """
        recordings = tagging.named(audio, _warn)
        settings = {"threshold": threshold, "window": window, "hop": hop}
        rows, unreadable = [], []
        for name, events, note in search.each(self.ensemble, recordings, settings, sample_rate):
            if note:
                _warn(note)
            if events is None:
                unreadable.append(name)
            rows += [(name, *event) for event in events or []]
        types = {"fname": str, "start": float, "end": float, "label": str, "score": float}
        table = pd.DataFrame(rows, columns=list(types)).astype(types)
        table.attrs["unreadable"] = unreadable
        return table

    def close(self) -> None:
        """Free the graphs now, and not when the tagger is collected."""
        vars(self).pop("ensemble", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    out: str | PathLike[str], member: str | None = None, *, trust_code: bool = False
) -> Tagger:
    """The blend of a finished experiment, or one of its members, ready to tag audio.

    `trust_code` allows members that are pickled Python, which runs as it loads.
    """
    return Tagger(out, member, trust_code=trust_code)
