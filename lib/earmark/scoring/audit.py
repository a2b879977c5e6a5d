"""The label audit: which labels the models that never met a clip disagree with most."""

from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.data.ingest.tables import defused, write_table
from earmark.runtime.odds import logits, probabilities
from earmark.scoring.metrics import Truth
from earmark.system.files import file_digest, read_json, write_json

WRONG_IF_VERIFIED, WRONG_IF_UNVERIFIED = 0.02, 0.25
COLUMNS = ["fname", "label", "suggested", "score"]


def suspects(dataset: Dataset, oof: pd.DataFrame) -> pd.DataFrame:
    """Clips whose label is not the prediction, likeliest mistake first.

    `score` is the chance that the label is wrong, by Bayes' rule from the prediction and from how
    often a verified or unverified label is taken to be wrong. Clips that the user has reviewed are
    left out, and so are those of a class that their model never met.
    """
    rows = dataset.train.loc[oof.index.intersection(dataset.learnable, sort=False)]
    truth = Truth.of(dataset, rows)
    scores, guesses = truth.scores(oof), truth.guesses(oof)
    prior = np.where(rows["verified"], WRONG_IF_VERIFIED, WRONG_IF_UNVERIFIED)
    if dataset.multilabel:
        guesses[np.arange(len(rows)), scores.argmax(axis=1)] = 1
        against = np.abs(truth.targets - scores).max(axis=1)
    else:
        against = 1 - (truth.targets * scores).sum(axis=1)
    odds = logits(against, multilabel=True) + np.log(prior / (1 - prior) / (len(truth.classes) - 1))
    names = [np.array(truth.classes)[row > 0].tolist() for row in guesses]
    suggested = [labels.join(row) if dataset.multilabel else row[0] for row in names]
    table = rows.assign(suggested=suggested, score=probabilities(odds, multilabel=True), odds=odds)
    reviewed = (rows["correction"] != "") | (rows["excluded"] == 1)
    table = table[(guesses != truth.targets).any(axis=1) & ~reviewed]
    return table.sort_values("odds", ascending=False, kind="stable")[COLUMNS]


def questions(table: pd.DataFrame) -> pd.Series:
    """Each suspect as a question to put to a listener."""
    asked = [f"{row.label}, or {row.suggested}? ({row.score:.2f})" for row in table.itertuples()]
    return pd.Series(asked, table.index, dtype=object)


def write_suspects(out: Path, table: pd.DataFrame, *, in_use: bool = False) -> Path:
    """Write OUT/suspects.csv, or beside it if the user has edited it or a recipe relies on it."""
    record = out / "steps" / "suspects.json"
    written = read_json(record)
    for number in range(1, 10**6):
        path = out / ("suspects.csv" if number == 1 else f"suspects-{number}.csv")
        ours = path.exists() and file_digest(path) == written.get(path.name)
        if not path.exists() or (ours and not (in_use and number == 1)):
            break
    rows = [[*map(defused, row[:3]), f"{row[3]:.5g}"] for row in table.itertuples(index=False)]
    write_table(path, COLUMNS, rows, for_spreadsheets=True)
    write_json(record, written | {path.name: file_digest(path)})
    return path
