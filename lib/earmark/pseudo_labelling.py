"""Pseudo-labelling: one fold's trained models label more audio for a student."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark.analysis import open_trained
from earmark.data.clips import Clips
from earmark.data.groups import relatives
from earmark.data.out_folder import keep_edits, training_folder
from earmark.data.pseudo import PLACE, as_clips
from earmark.data.scan_audio import scan_audio
from earmark.errors import EarmarkError
from earmark.experiment import Experiment, is_interactive
from earmark.inference.cards import Card
from earmark.inference.ensemble import Clip, Ensemble
from earmark.system import hardware, written

CLIPS_AT_ONCE = 64


@dataclass(frozen=True)
class Teachers:
    """The models that some `members` trained on one `fold`, with equal blend weights."""

    experiment: Experiment
    members: list[str]
    fold: int

    @cached_property
    def _ensemble(self) -> Ensemble:
        out, folds = self.experiment.out, self.experiment.dataset.folds
        if self.experiment.dataset.numeric:
            raise EarmarkError("Pseudo-labels are for classes. Leave out `teachers`.")
        cards = [Card.read(training_folder(out, name, self.fold, folds)) for name in self.members]
        networks = [
            replace(own, power=own.power / len(cards)) for card in cards for own in card.networks
        ]
        card = replace(cards[0], networks=networks)
        return Ensemble(card, threads=hardware.threads(), trust_code=True)

    @property
    def audio(self) -> str:
        """Which recordings there are to label: "unlabelled", or else "test", or else "training"."""
        dataset = self.experiment.dataset
        if dataset.unlabelled:
            return "unlabelled"
        return "test" if (dataset.test["audio_id"] != "").any() else "training"

    def clips(self, *, window_seconds: float = 5, most_files: int = 2000) -> Clips:
        """The clips to label. None of them belongs to a group that this fold holds out.

        They come from a random choice of at most `most_files` recordings. A soundscape, and any
        other recording of more than two windows, is cut into windows of `window_seconds`.
        """
        dataset, rate = self.experiment.dataset, self._ensemble.rates[0]
        rows = dataset.test if self.audio == "test" else dataset.train
        paths = dataset.unlabelled or rows["path"].unique().tolist()
        paths = sorted(np.random.default_rng(0).permutation(paths)[:most_files].tolist())
        if dataset.unlabelled:
            facts = scan_audio(dataset.root, paths, self._ensemble.rates, level=dataset.level)
            rows = pd.DataFrame(facts).assign(path=paths, group="", end=np.nan)
        rows = rows[rows["path"].isin(paths) & (rows["audio_id"] != "")]
        # Of a recording that is listed as windows, the last one tells the length.
        rows = rows.sort_values(["path", "end"]).drop_duplicates("path", keep="last")
        rows = rows.assign(seconds=rows["end"].fillna(rows["seconds"])).reset_index(drop=True)
        held_out = set(dataset.train["source"][dataset.train["fold"] == self.fold])
        places = []
        for row, groups in zip(rows.to_dict("records"), relatives(dataset, rows), strict=True):
            windows = row["seconds"] / window_seconds
            is_cut = windows > 2 or (windows >= 1 and row["end"] > 0)
            starts = window_seconds * np.arange(int(windows)) if is_cut else [np.nan]
            if not groups & held_out:
                places += [(row["path"], row["audio_id"], s, s + window_seconds) for s in starts]
        if not places:
            raise EarmarkError(
                f"Fold {self.fold} has nothing to pseudo-label: all {self.audio} recordings are "
                "unreadable or belong to a group that it holds out. Add audio of other groups."
            )
        return as_clips(dataset, pd.DataFrame(places, columns=PLACE), rate)

    def predict(self, clips: Clips) -> np.ndarray:
        """The teachers' (clips, classes) probabilities."""
        at_rates, parts = [clips.at_rate(rate) for rate in self._ensemble.rates], []
        for start in range(0, len(clips), CLIPS_AT_ONCE):
            rows = range(len(clips))[start : start + CLIPS_AT_ONCE]
            batch = [Clip({own.rate: own.wave(row) for own in at_rates}, 0) for row in rows]
            parts.append(self._ensemble.scores(batch, closed_set=True))
        return np.vstack(parts)

    def save(self, clips: Clips, scores: np.ndarray, table: str) -> Path:
        """Write the clips' (clips, classes) pseudo-labels for a student, and return the file.

        `table` is a path inside the experiment's folder, or by hand, inside its `by-hand` folder.
        """
        out, dataset = self.experiment.out, self.experiment.dataset
        paths = [path.removeprefix(f"{dataset.root}/") for path in clips.paths]
        place = zip(paths, clips.audio_ids, clips.starts, clips.ends, strict=True)
        parts = [pd.DataFrame(place, columns=PLACE), pd.DataFrame(scores, columns=dataset.classes)]
        path = out / "by-hand" / table if is_interactive() else out / table
        for line in keep_edits(out, [path]):
            print(line)
        written.write(path, pd.concat(parts, axis=1).round(5).to_csv(index=False).encode())
        return path


def open_teachers(
    out: str, data: str, members: list[str], *, fold: int, notebook: dict[str, Any]
) -> Teachers:
    """Open one fold's trained models, to pseudo-label audio for a student of the same fold.

    Args:
        out: The experiment's folder. With no `out` or `data`, small models are trained on the demo.
        data: A data folder or name, or "" for the data of `out`.
        members: The teachers' names, or an empty list for all members that have trained this fold.
        fold: The fold. Its teachers were not trained on the clips that it holds out.
        notebook: The calling notebook's `globals()`.

    Returns:
        Teachers with the methods `clips`, `predict` and `save`, and their `experiment`.

    Example:
        teachers = em.open_teachers(out, data, [], fold=1, notebook=globals())
        clips = teachers.clips(window_seconds=5)
        teachers.save(clips, teachers.predict(clips), "pseudo-labels.csv")
    """
    experiment = open_trained(out, data, notebook=notebook)
    trained = sorted(path.parent.name for path in experiment.out.glob(f"members/*/fold{fold}"))
    if not (members or trained):
        raise EarmarkError(
            f"No member in {experiment.out} has trained fold {fold}. Train one first."
        )
    return Teachers(experiment, members or trained, fold)
