"""The clip table, with what is known about the data as a whole."""

import csv
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data import summary as describe
from earmark.data.clips import Clips
from earmark.data.folds import quantile_bins
from earmark.data.out_folder import keep_edits
from earmark.errors import EarmarkError
from earmark.inference.listing import EXPERIMENT_MARKER
from earmark.inference.submission_format import SAMPLED_ROWS
from earmark.inference.text import escape_formula
from earmark.system import written
from earmark.system.files import digest, read_json, write_json

FORMAT = 3
HEADER = (
    "fname,label,split,fold,verified,source,usage,correction,excluded,path,audio_id,seconds,rate,"
    "channels,codec,problem,group,annotated,secondary,start,end,scored"
)
COLUMNS: dict[str, Any] = dict.fromkeys(HEADER.split(","), str) | {"fold": "Int64"}
COLUMNS |= dict.fromkeys(["verified", "source", "excluded", "rate", "channels", "scored"], int)
COLUMNS |= dict.fromkeys(["seconds", "start", "end"], float)
PLAIN_CLIP = {"annotated": "", "secondary": "", "start": np.nan, "end": np.nan, "scored": 1}
LATER_COLUMNS = {"group": ""} | PLAIN_CLIP  # an earlier clip table may end before any of these
EVENT_COLUMNS = {"fname": str, "start": float, "end": float, "label": str, "present": int}
PRESENT, ABSENT, UNKNOWN = 1, 0, -1  # an event's `present`
ANNOTATIONS, METADATA = "annotations.csv", "metadata.csv"


def _as_csv(table: pd.DataFrame) -> bytes:
    return table.to_csv(index=False, lineterminator="\n").encode()


def _read_csv(path: Path, columns: dict[str, Any]) -> pd.DataFrame:
    blank = {name: [""] for name in ("fold", "start", "end")}
    return pd.read_csv(path, dtype=columns, keep_default_na=False, na_values=blank)


def _earlier_cells(out: Path, root: Path) -> list[str]:
    """`submission_cells` for formats 1 and 2, whose own submission has the sample's shape."""
    for path in filter(Path.is_file, [out / "submission.csv", root / "sample_submission.csv"]):
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            rows = islice(csv.reader(file), 1, 1 + SAMPLED_ROWS)
            return [row[1] for row in rows if len(row) == 2]
    return []


@dataclass(frozen=True)
class Dataset:
    """The clip table of an experiment, with its classes, folds and annotations.

    Attributes:
        clips: A row for each clip, as in `clips.csv`. `train` and `test` are its two parts,
            indexed by `fname`. `group` is a clip's value under `grouped_by`, such as a speaker.
            `source` numbers the groups, joined where they hold identical audio. A clip with a
            `start` and `end` is that part of the file at `path`. With `scored` as 0, it is for
            training only.
        classes: The class names, in the order of the targets' columns.
        numeric: Whether the targets are numbers. Then `classes` names them, and a `label` has a
            clip's numbers with spaces between. `target_reason` says why, where there was a doubt.
        events: None for clip data. Otherwise each clip is a recording, and this table has their
            `fname`, `start`, `end` (in seconds), `label` and `present`: 1 for an event, 0 for a
            rejected detection, and -1 for a span in which the label is unknown.
        left_out: The problem of each training file that is not in `clips`.
        extras: The tables' unused columns, by `path`, as in `metadata.csv`.
        group_rules: How groups are read from paths, as in `groups.py`.
        submission_cells: The start of the sample submission's second column.
        submission_rows: Its row ids, where each is a window of `submission_window` seconds.
        unlabelled: Paths under `root` that have not been decoded.
    """

    clips: pd.DataFrame
    root: Path
    classes: list[str]
    multilabel: bool
    description: str
    folds_given: bool
    submission_header: list[str]
    left_out: dict[str, str]
    notes: list[str]
    level: str = "peak"  # how clips are scaled; format 1 had only this way
    metric: str = ""  # the recipe's choice; empty for the one that suits the data
    numeric: bool = False
    target_reason: str = ""
    grouped_by: str = ""
    group_rules: list[list[Any]] = field(default_factory=list)
    extras: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    events: pd.DataFrame | None = field(default=None, repr=False)
    submission_rows: list[str] = field(default_factory=list, repr=False)
    submission_window: float = 0.0
    submission_cells: list[str] = field(default_factory=list, repr=False)
    unlabelled: list[str] = field(default_factory=list, repr=False)

    summary, cautions, remarks = describe.summary, describe.cautions, describe.remarks
    problem_files, duplicates = describe.problem_files, describe.duplicates
    examples = describe.examples

    def __post_init__(self) -> None:
        if lacking := {k: v for k, v in LATER_COLUMNS.items() if k not in self.clips}:
            object.__setattr__(self, "clips", self.clips.assign(**lacking))

    @cached_property
    def train(self) -> pd.DataFrame:
        return self.clips[self.clips["split"] == "train"].set_index("fname", drop=False)

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.clips[self.clips["split"] == "test"].set_index("fname", drop=False)

    @property
    def has_only_reviews(self) -> bool:
        """Whether a search's verdicts are all that is known. They are then scored too."""
        return bool((self.train["annotated"] == "reviewed").all())

    @cached_property
    def folds(self) -> list[int]:
        return sorted(int(fold) for fold in self.train["fold"].unique())

    @cached_property
    def fingerprint(self) -> str:
        """A digest of everything that affects training. Test labels are not part of it."""
        shaping = ["fname", "label", "fold", "verified", "source", "correction", "excluded"]
        train = self.train[[*shaping, "audio_id"]].to_csv(index=False)
        test = self.test[["fname", "audio_id"]].to_csv(index=False)
        chosen = [setting for setting in (self.level, self.metric) if setting not in ("peak", "")]
        for name, plain in PLAIN_CLIP.items():
            values = (self.clips if name in ("start", "end") else self.train)[name]
            if (values.dropna() != plain).any():
                chosen.append(values.to_csv(index=False))
        if self.events is not None:
            trained_on = self.events[self.events["fname"].isin(self.train.index)]
            chosen.append(trained_on.to_csv(index=False))
        return digest(train, test, self.classes, self.multilabel, *chosen)

    @cached_property
    def learnable(self) -> pd.Index:
        """The clips that can be scored, because their fold's model is trained on their class.

        A clip with several labels, or with events, is always scored, on the classes that can be.
        """
        is_scored = self.train["scored"] == 1
        if self.numeric:
            return self.train.index[is_scored]
        return self.train.index[is_scored & (self._scorable.any(axis=1) | self.multilabel)]

    @cached_property
    def unscorable(self) -> list[str]:
        """Classes that no model both trains on and is scored on, such as one recording's."""
        scorable = self._scorable[self.train["scored"] == 1].any(axis=0)
        return np.array(self.classes, object)[~scorable].tolist()

    @cached_property
    def _scorable(self) -> np.ndarray:
        """(clips, classes): the labels that also occur outside the groups of the clip's fold."""
        has, groups = self.targets(self.train["label"]) > 0, self.train["source"]
        result = has.copy()
        for rows in self.train.groupby("fold").indices.values():
            result[rows] &= has[~groups.isin(groups.iloc[rows])].any(axis=0)
        return result

    def noting(self, *notes: str) -> Dataset:
        """The data set with more sentences for `cautions` to show."""
        return replace(self, notes=[*self.notes, *notes])

    def column(self, header: str) -> pd.Series:
        """An unused column of the tables, as identifiers for the rows of `clips`."""
        return self.clips["path"].map(self.extras[header]).fillna("")

    def targets(self, cells: pd.Series) -> np.ndarray:
        """(clips, classes) of 0 and 1, or the numbers, from cells of the `label` column."""
        if self.numeric:
            rows = [cell.split() or [0] * len(self.classes) for cell in cells]
            return np.array(rows, float).reshape(len(rows), len(self.classes))
        return labels.to_targets(cells.tolist(), self.classes, multilabel=self.multilabel)

    def in_ranges(self) -> Dataset:
        """Numeric data with ranges of its first target as classes. Other data is returned as is."""
        if not self.numeric:
            return self
        is_train = self.clips["split"] == "train"
        values = pd.Series(self.targets(self.train["label"])[:, 0], self.clips.index[is_train])
        bins = values.groupby(quantile_bins(values.to_numpy()))
        names = bins.transform(lambda own: f"{self.classes[0]} {own.min():g} to {own.max():g}")
        clips = self.clips.assign(label=names.reindex(self.clips.index, fill_value=""))
        classes = names[values.sort_values().index].unique().tolist()
        return replace(self, clips=clips, classes=classes, numeric=False)

    def split(self, rows: pd.DataFrame, rate: int) -> Clips:
        """These rows of the clip table, with their audio at `rate`. Test labels are withheld."""
        return Clips(
            names=rows["fname"].to_numpy(object),
            paths=np.array([f"{self.root}/{path}" for path in rows["path"].tolist()], object),
            audio_ids=rows["audio_id"].to_numpy(object),
            groups=rows["source"].to_numpy(),
            targets=self.targets(rows["label"].where(rows["split"] == "train", "")).astype("f"),
            verified=rows["verified"].to_numpy(bool),
            seconds=rows["seconds"].to_numpy(float),
            recorded_rates=rows["rate"].to_numpy(int),
            annotated=rows["annotated"].replace("", "clip").to_numpy(object),
            rate=rate,
            level=self.level,
            multilabel=self.multilabel,
            numeric=self.numeric,
            starts=rows["start"].to_numpy(float),
            ends=rows["end"].to_numpy(float),
        )

    def write_clips(self, path: Path, kind: str = "") -> None:
        """Write the clip table for a spreadsheet. It replaces only our output of this `kind`."""
        table = self.clips.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
        written.write(path, _as_csv(table.astype(COLUMNS)), kind)

    def save(self, out: Path) -> list[str]:
        """Write the tables into `out`. Gives a sentence on each edited one that was moved aside."""
        names = [name for name in self.__dataclass_fields__ if name not in ("clips", "extras")]
        facts = {name: getattr(self, name) for name in names} | {"events": self.events is not None}
        facts["extras"] = len(self.extras.columns) > 0
        facts["root"] = os.path.relpath(self.root.resolve(), out.resolve())
        derived = {"fingerprint": self.fingerprint, "folds": self.folds}  # for `predict`
        write_json(out / EXPERIMENT_MARKER, {"format": FORMAT} | facts | derived)
        kept = []
        extras = self.extras.reset_index(names="") if facts["extras"] else None
        tables = {"clips.csv": self.clips, ANNOTATIONS: self.events, METADATA: extras}
        for name, table in tables.items():
            path = out / name
            if table is not None and not (path.is_file() and path.read_bytes() == _as_csv(table)):
                kept += keep_edits(out, [path])
                written.write(path, _as_csv(table))
        return kept

    @classmethod
    def load(cls, out: Path) -> Dataset:
        """Read an experiment of this or an earlier format."""
        facts = read_json(out / EXPERIMENT_MARKER)
        if not facts:
            why = f"it has no {EXPERIMENT_MARKER}" if out.exists() else "there is no such folder"
            raise EarmarkError(f"{out} is not an experiment: {why}.")
        if facts.pop("format") > FORMAT:
            raise EarmarkError(f"{out} was written by a newer Earmark. Upgrade to open it.")
        facts = {k: v for k, v in facts.items() if k not in ("fingerprint", "folds")}
        facts["root"] = (out / facts["root"]).resolve()
        if "submission_cells" not in facts:
            facts["submission_cells"] = _earlier_cells(out, facts["root"])
        if facts.pop("extras", False):
            facts["extras"] = pd.read_csv(out / METADATA, dtype=str, index_col=0, na_filter=False)
        has_events = facts.pop("events", False)
        events = _read_csv(out / ANNOTATIONS, EVENT_COLUMNS) if has_events else None
        return cls(clips=_read_csv(out / "clips.csv", COLUMNS), events=events, **facts)
