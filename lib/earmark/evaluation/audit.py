"""The label audit: the labels that out-of-fold predictions disagree with most."""

import os
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.evaluation import metrics
from earmark.evaluation.classes import Classes
from earmark.inference.logits import logits, probabilities
from earmark.inference.text import escape_formula
from earmark.system import written
from earmark.system.files import file_digest, read_json, write_json

WRONG_IF_VERIFIED, WRONG_IF_UNVERIFIED = 0.02, 0.25
COLUMNS = ["fname", "label", "suggested", "score"]
RECORD = "steps/suspects.json"  # for the report, since the user may edit the list itself


def suspects(dataset: Dataset, oof: pd.DataFrame) -> pd.DataFrame:
    """Clips whose label is not the prediction, likeliest mistake first.

    `score` is the chance that the label is wrong, by Bayes' rule from the prediction and from how
    often a verified or unverified label is taken to be wrong. Clips that the user has reviewed are
    left out, and so are those of a class that their model was not trained on.
    """
    rows, classes = Classes(dataset, oof.index).learnable, np.array(dataset.classes)
    targets, scores = dataset.targets(rows["label"]), oof.loc[rows.index, classes].to_numpy()
    guesses = metrics.guesses(scores, dataset.multilabel)
    if dataset.multilabel:
        labelled = targets.any(axis=1)  # for these, the top class is a guess however low it scores
        guesses[labelled, scores[labelled].argmax(axis=1)] = True
        against = np.abs(targets - scores).max(axis=1)
    else:
        against = 1 - (targets * scores).sum(axis=1)
    prior = np.where(rows["verified"], WRONG_IF_VERIFIED, WRONG_IF_UNVERIFIED)
    odds = logits(against, multilabel=True) + np.log(prior / (1 - prior) / max(len(classes) - 1, 1))
    names = [classes[row].tolist() for row in guesses]
    suggested = [labels.join(row) if dataset.multilabel else row[0] for row in names]
    table = rows.assign(suggested=suggested, score=probabilities(odds, multilabel=True), odds=odds)
    reviewed = (rows["correction"] != "") | (rows["excluded"] == 1)
    table = table[(guesses != targets).any(axis=1) & ~reviewed]
    return table.sort_values("odds", ascending=False, kind="stable")[COLUMNS]


def write_suspects(out: Path, table: pd.DataFrame, *, in_use: bool = False) -> Path:
    """Write OUT/suspects.csv, or suspects-2.csv and so on if the user has edited that.

    With `in_use`, a recipe may name an earlier list, so no list is changed.
    """
    safe = table.assign(**{column: table[column].map(escape_formula) for column in COLUMNS[:3]})
    text = safe.to_csv(index=False, float_format="%.5g", lineterminator="\n")
    content = text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark
    for name, digest in read_json(out / RECORD).items():  # format 2 kept its own fingerprints
        if (out / name).is_file() and file_digest(out / name) == digest:
            written.record(out / name)
    for number in count(1):
        path = out / ("suspects.csv" if number == 1 else f"suspects-{number}.csv")
        if path.is_file() and path.read_bytes() == content:
            break
        if not os.path.lexists(path) or (written.is_ours(path) and not in_use):
            written.write(path, content)
            break
    write_json(out / RECORD, {"newest": {"file": path.name, "rows": table.to_numpy().tolist()}})
    return path


def newest_suspects(out: Path) -> tuple[str, pd.DataFrame]:
    """The name of the list written last, and its rows as they were written. Empty if none was."""
    newest = read_json(out / RECORD).get("newest", {})
    table = pd.DataFrame(newest.get("rows", []), columns=COLUMNS).astype({"score": float})
    return newest.get("file", ""), table.set_index("fname", drop=False)
