"""Writing a submission in the competition's format, and scoring one as Kaggle does."""

from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.data.ingest.listings import USUAL_NAMES
from earmark.data.ingest.tables import Table, header_with, key, read_table, write_table
from earmark.errors import EarmarkError, some
from earmark.scoring import metrics
from earmark.scoring.predictions import ranked


def submission(dataset: Dataset, predictions: pd.DataFrame) -> pd.DataFrame:
    """The sample submission's rows and columns: three labels, or one score per class."""
    names = dataset.test.index
    _require_same_clips(predictions.index.tolist(), names.tolist(), "the sample submission")
    scores = predictions.loc[names, dataset.classes]
    default = ["fname", *(dataset.classes if dataset.multilabel else ["label"])]
    header = dataset.submission_header if len(dataset.submission_header) > 1 else default
    if len(header) > 2:
        scores.columns = pd.Index([labels.identity(name) for name in dataset.classes])
        cells = (
            scores[[labels.identity(name) for name in header[1:]]].map("{:.7g}".format).to_numpy()
        )
    else:
        top = np.array(dataset.classes)[ranked(scores.to_numpy())]
        cells = np.array([[labels.join(row, " ")] for row in top.tolist()], object)
    return pd.DataFrame(np.column_stack([names.to_numpy(object), cells]), columns=header)


def write_submission(path: Path, table: pd.DataFrame) -> None:
    write_table(path, table.columns.tolist(), table.to_numpy().tolist())


def _require_same_clips(
    ours: list[str], theirs: list[str], source: str, *, extra: bool = False
) -> None:
    index = pd.Index(ours)
    faults = {
        "repeats": index[index.duplicated()].tolist(),
        "has no row for": sorted(set(theirs) - set(ours)),
        f"has rows that {source} lacks:": [] if extra else sorted(set(ours) - set(theirs)),
    }
    if found := [
        f"The submission {fault} {some(names, 5)}." for fault, names in faults.items() if names
    ]:
        raise EarmarkError(" ".join(found))


def _read(path: Path) -> tuple[Table, list[str]]:
    table = read_table(path, header_with(*USUAL_NAMES["fname"]))
    at = table.column(*USUAL_NAMES["fname"]) if table else None
    if table is None or at is None:
        raise EarmarkError(f"{path} needs a header with a column named fname.")
    return table, [cells[at].replace("\\", "/") for _, cells in table.rows]


def score_file(submitted: Path, truth: Path) -> pd.DataFrame:
    """The score of all scored clips, and of each usage. Ignored rows don't count."""
    (guesses, guessed), (answers, names) = _read(submitted), _read(truth)
    label, usage = answers.column(*USUAL_NAMES["label"]), answers.column("usage")
    split = answers.column("split")
    if label is None:
        raise EarmarkError(f"{truth} needs a column named label.")
    rows = pd.DataFrame(
        [
            (name, cells[label], "" if usage is None else cells[usage].capitalize())
            for name, (_, cells) in zip(names, answers.rows, strict=True)
            if cells[label] and (split is None or cells[split] != "train")
        ],
        columns=["fname", "label", "usage"],
    ).drop_duplicates()
    rows = rows[rows["usage"] != "Ignored"]
    if rows.empty or rows["fname"].duplicated().any():
        raise EarmarkError(f"{truth} must give each scored clip exactly one row with a label.")
    _require_same_clips(guessed, rows["fname"].tolist(), truth.name, extra=True)
    by_name = dict(zip(guessed, (cells for _, cells in guesses.rows), strict=True))
    cells = [by_name[name] for name in rows["fname"]]
    if (at := guesses.column("label", "labels")) is not None or len(guesses.header) == 2:
        metric, possible = "map3", np.ones(len(rows))
        known = {labels.identity(text) for text in rows["label"]}
        made = [_guesses(row[1 if at is None else at], known) for row in cells]
        if not known & {guess for row in made for guess in row}:
            raise EarmarkError(
                f"No guess in {submitted} is a label in {truth}. The submission goes first."
            )
        pairs = zip(map(labels.identity, rows["label"]), made, strict=True)
        earned = np.array([metrics.average_precision(*pair) for pair in pairs])
    else:
        plural = key(answers.header[label]) in ("labels", "tags")
        metric, earned, possible = _score_columns(guesses, cells, rows["label"].tolist(), plural)
    parts = {"All": np.ones(len(rows), bool)}
    parts |= {name: (rows["usage"] == name).to_numpy() for name in ("Public", "Private")}
    scores = {
        k: (at.sum(), earned[at].sum() / possible[at].sum()) for k, at in parts.items() if at.any()
    }
    return pd.DataFrame.from_dict(scores, "index", columns=["clips", metric])


def _guesses(cell: str, known: set[str]) -> list[str]:
    """The labels in a cell. A lone label with a space in it needs no quotes."""
    parts = [cell] if labels.identity(cell) in known else labels.split(cell, " ")
    return [labels.identity(part) for part in parts]


def _score_columns(
    guesses: Table, cells: list[list[str]], answers: list[str], plural: bool
) -> tuple[str, np.ndarray, np.ndarray]:
    classes = [labels.identity(name) for name in guesses.header[1:]]
    try:
        scores = np.array([row[1:] for row in cells], float)
    except ValueError as error:
        raise EarmarkError(f"{guesses.path} has a score that is not a number: {error}") from error
    if not np.isfinite(scores).all():
        raise EarmarkError(f"{guesses.path} has a score that is not a finite number.")
    several = plural or any(
        labels.identity(text) not in classes and "," in text for text in answers
    )
    written = [
        labels.join(map(labels.identity, labels.parts(t, multilabel=several))) for t in answers
    ]
    metric = metrics.main_metric(several)
    targets = labels.to_targets(written, classes, multilabel=True)
    if not targets.any():
        raise EarmarkError(f"The columns of {guesses.path} are not the classes in the truth.")
    return metric, *metrics.per_clip_scores(targets, scores, metric)
