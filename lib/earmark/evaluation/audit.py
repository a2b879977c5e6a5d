"""The label audit: which labels the models that never met a clip disagree with most."""

import os
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.evaluation.truth import Truth, learnable_rows
from earmark.inference.logits import logits, probabilities
from earmark.inference.text import escape_formula
from earmark.readers.tables import write_table
from earmark.system.files import file_digest, read_json, write_json

WRONG_IF_VERIFIED, WRONG_IF_UNVERIFIED = 0.02, 0.25
COLUMNS = ["fname", "label", "suggested", "score"]
RECORD = "steps/suspects.json"


def suspects(dataset: Dataset, oof: pd.DataFrame) -> pd.DataFrame:
    """Clips whose label is not the prediction, likeliest mistake first.

    `score` is the chance that the label is wrong, by Bayes' rule from the prediction and from how
    often a verified or unverified label is taken to be wrong. Clips that the user has reviewed are
    left out, and so are those of a class that their model never met.
    """
    rows = learnable_rows(dataset, oof.index)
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
    """Write OUT/suspects.csv, or beside it if that would change a list that is not ours alone.

    A list is the user's once they have edited it, and with `in_use`, when a recipe may name it.
    """
    written = read_json(out / RECORD)
    rows = [[*row[:3], f"{row[3]:.5g}"] for row in table.itertuples(index=False)]
    newest = written.get("newest", {})
    for number in count(1):
        path = out / ("suspects.csv" if number == 1 else f"suspects-{number}.csv")
        ours = path.is_file() and file_digest(path) == written.get(path.name)
        unchanged = newest == {"file": path.name, "rows": rows}
        if not os.path.lexists(path) or (ours and (unchanged or not in_use)):
            break
    safe = [[*map(escape_formula, row[:3]), row[3]] for row in rows]
    write_table(path, COLUMNS, safe, for_spreadsheets=True)
    written |= {path.name: file_digest(path), "newest": {"file": path.name, "rows": rows}}
    write_json(out / RECORD, written)
    return path


def newest_suspects(out: Path) -> tuple[str, pd.DataFrame]:
    """The name of the list written last, and its rows as they were written. Empty if none was."""
    newest = read_json(out / RECORD).get("newest", {})
    table = pd.DataFrame(newest.get("rows", []), columns=COLUMNS).astype({"score": float})
    return newest.get("file", ""), table.set_index("fname", drop=False)
