"""A finished experiment as a model in Python: tags, timelines, events and embeddings."""

from __future__ import annotations

from functools import partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference import tagging
from earmark.inference.cards import exported_card
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import THRESHOLD, WINDOW, find_events, timeline
from earmark.inference.stream import Stream
from earmark.inference.tagging import MAX_BYTES, Audio, Recording, Source
from earmark.system import hardware

if TYPE_CHECKING:  # a stream needs no pandas, so each method that makes a table imports it
    import pandas as pd


class Tagger:
    """A trained model, as `earmark.load` returns it. Its graphs stay loaded between calls.

    Several threads may call it at once.

    Attributes:
        classes: The names of the classes, in the order of the columns.
    """

    def __init__(self, ensemble: Ensemble, max_bytes: int = MAX_BYTES) -> None:
        self.ensemble, self.classes, self.max_bytes = ensemble, ensemble.classes, max_bytes

    def _listed(self, audio: Audio, sample_rate: int | None, metadata: Any) -> list[Recording]:
        recordings = tagging.listed(audio, sample_rate, max_bytes=self.max_bytes)
        return tagging.with_metadata(self.ensemble, recordings, metadata)

    def predict(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        closed_set: bool = False,
        metadata: Any = None,
    ) -> pd.DataFrame:
        """Score whole clips.

        Args:
            audio: A path, a folder, a file's bytes, an open file, an array, or a list of these. An
                array is one clip: (samples,), (samples, channels) or (channels, samples).
            sample_rate: The arrays' rate in Hz. Files have their own.
            closed_set: Assume that every clip is of some class. By default, the scores of silent
                and out-of-distribution clips are multiplied by 0.1 or less.
            metadata: For a model that reads metadata: a CSV file or DataFrame with the file names
                and its columns, or one mapping for all clips, such as {"site": "north"}.

        Returns:
            Probabilities or numeric targets, (clips, classes), indexed by file name, or else by
            position. A file that can't be scored gets a warning and a row of NaN.

        Example:
            >>> model.predict(["new.wav", "more_clips/"]).idxmax(axis=1)
        """
        import pandas as pd

        recordings = self._listed(audio, sample_rate, metadata)
        clips = tagging.whole_clips(self.ensemble, recordings)
        rows = tagging.tag(self.ensemble, clips, closed_set)
        names, missing = [own.name for own in recordings], np.full(len(self.classes), np.nan)
        scores = np.reshape([rows.get(name, missing) for name in names], (-1, len(self.classes)))
        return pd.DataFrame(scores, pd.Index(names, name="fname"), self.classes)

    def embed(self, audio: Audio, sample_rate: int | None = None) -> pd.DataFrame:
        """Compute an embedding for each clip, with the first fold of the first member.

        Args:
            audio: Files, folders or arrays, as for `predict`.
            sample_rate: The arrays' rate in Hz.

        Returns:
            A table of (clips, dimensions). Unreadable files get a warning and no row.

        Example:
            >>> vectors = model.embed("more_clips/")
        """
        import pandas as pd

        recordings = tagging.listed(audio, sample_rate, max_bytes=self.max_bytes)
        parts = [
            pd.DataFrame(self.ensemble.embeddings(batch), pd.Index(names, name="fname"))
            for names, batch in tagging.batched(tagging.whole_clips(self.ensemble, recordings))
        ]
        if not parts:
            raise EarmarkError("None of the clips has readable audio.")
        return pd.concat(parts)

    def timeline(
        self,
        audio: Source,
        sample_rate: int | None = None,
        *,
        window: float = WINDOW,
        hop: float | None = None,
        threshold: float = THRESHOLD,
        closed_set: bool = False,
        metadata: Any = None,
    ) -> pd.DataFrame:
        """Score one recording of any length, window by window.

        Args:
            audio: A file or an array.
            sample_rate: The array's rate in Hz.
            window: The length of a window in seconds.
            hop: The seconds from one window to the next. The default is one window.
            threshold: The probability that a class needs to be a window's label.
            closed_set, metadata: As for `predict`.

        Returns:
            A row for each window, indexed by (start, end) in seconds: `label`, then each class's
            probability. The label is "" if the window is silent or no class reaches `threshold`.

        Example:
            >>> model.timeline("night.flac", window=1.0)["owl"].plot()
        """
        import pandas as pd

        recordings = self._listed(audio, sample_rate, metadata)
        if len(recordings) != 1:
            raise EarmarkError("A timeline is of one recording. Call it once for each.")
        work = partial(timeline, window=window, hop=hop, threshold=threshold, closed_set=closed_set)
        for _, found in tagging.each(self.ensemble, work, recordings):
            index = pd.MultiIndex.from_tuples(found.spans, names=["start", "end"])
            table = pd.DataFrame(found.scores, index, self.classes)
            table.insert(0, "label", found.labels, allow_duplicates=True)
            return table
        raise EarmarkError(f"{recordings[0].name} is unreadable or empty.")

    def events(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        threshold: float | None = None,
        window: float = WINDOW,
        hop: float | None = None,
        metadata: Any = None,
    ) -> pd.DataFrame:
        """Find when each sound occurs, in recordings of any length.

        Args:
            audio: Files, folders or arrays, as for `predict`.
            sample_rate: The arrays' rate in Hz.
            threshold: The score that an event needs. The default is a detector's own threshold for
                each class, or 0.5 for a model of clips.
            window: For a model of clips, the length of a window in seconds.
            hop: For a model of clips, the seconds between windows. The default is one window.
            metadata: As for `predict`.

        Returns:
            A row for each event: `fname`, `start` and `end` in seconds, `label` and `score`.
            Unreadable files get a warning, and are listed in the table's `attrs["unreadable"]`.

        Example:
            >>> model.events("season/", threshold=0.8).value_counts("label")
        """
        import pandas as pd

        recordings = self._listed(audio, sample_rate, metadata)
        work = partial(find_events, threshold=threshold, window=window, hop=hop)
        results = tagging.each(self.ensemble, work, recordings)
        found = {recording.name: events for recording, events in results}
        rows = [(name, *event) for name, events in found.items() for event in events]
        types = {"fname": str, "start": float, "end": float, "label": str, "score": float}
        table = pd.DataFrame(rows, columns=list(types)).astype(types)
        table.attrs["unreadable"] = [r.name for r in recordings if r.name not in found]
        return table

    def stream(
        self,
        sample_rate: int,
        *,
        threshold: float | None = None,
        window: float = WINDOW,
        hop: float | None = None,
        metadata: Any = None,
    ) -> Stream:
        """Search audio as it comes. It finds what `events` finds, however the audio is cut.

        Args:
            sample_rate: The audio's rate in Hz. The other arguments are as for `events`.

        Returns:
            A stream. `push(samples)` returns the events that have just ended, and `close()` returns
            the last ones. An event has `start` and `end` in seconds, `label` and `score`.

        Example:
            >>> stream = model.stream(16000)
            >>> for samples in microphone:
            ...     print(stream.push(samples))
            >>> stream.close()
        """
        return Stream(
            self.ensemble, sample_rate, metadata, threshold=threshold, window=window, hop=hop
        )

    def close(self) -> None:
        """Free the graphs' memory now. Leaving a `with` block does the same."""
        vars(self).pop("ensemble", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    out: str | PathLike[str],
    member: str | None = None,
    *,
    trust_code: bool = False,
    max_bytes: int = MAX_BYTES,
) -> Tagger:
    """Load a trained model, to tag or search audio. It needs no training data or framework.

    Args:
        out: The folder of a finished experiment, or one that `earmark export` wrote.
        member: The name of one member. The default is the experiment's blend.
        trust_code: Allow members that are pickled Python, whose code runs as they load.
        max_bytes: Audio that is given as bytes or as an open file is refused past this size.

    Returns:
        A model with `classes` and the methods `predict`, `timeline`, `events`, `stream`, `embed`.

    Example:
        >>> model = em.load("outputs/quick-recordings")
        >>> model.predict("new.wav")
    """
    if member or not (card := exported_card(Path(out).expanduser())):
        if not find_spec("earmark.pipeline"):
            raise EarmarkError(
                f"This copy of Earmark loads only a whole exported model, not {out}."
            )
        from earmark.pipeline.finished import finished_card

        card = finished_card(Path(out), member)
    return Tagger(Ensemble(card, threads=hardware.threads(), trust_code=trust_code), max_bytes)
