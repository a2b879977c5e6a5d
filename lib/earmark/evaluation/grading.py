"""Scoring a submission file against a table of true labels, as Kaggle does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.errors import EarmarkError, format_list
from earmark.evaluation import metrics
from earmark.evaluation.classes import score_labels
from earmark.evaluation.competition import default_metric, ranking_metric
from earmark.evaluation.event_grading import window_answers
from earmark.evaluation.submission import require_same_clips
from earmark.inference.submission_format import Shape, positive_class, shape_of, window_seconds
from earmark.inference.text import column_key
from earmark.readers.columns import USUAL_NAMES
from earmark.readers.event_tables import holds_events
from earmark.readers.tables import Table, class_columns, header_with, read_table, with_label_column

ROW_NAMES = ("row_id", *USUAL_NAMES["fname"])
NOTHING = "\0"  # starts the names of columns that hold the place of a repeated or missing guess


@dataclass(frozen=True)
class Grade:
    """`scores` has a row for all scored clips and for each usage. `notes` qualify them."""

    scores: pd.DataFrame
    notes: list[str]


def grade(submitted: Path, truth: Path, metric: str = "") -> Grade:
    """Score by `metric`, or by those that suit the submission's shape. Ignored rows don't count."""
    asked = metrics.metric_name(metric)
    table, at = _read(submitted)
    names = [_name(cells[at]) for _, cells in table.rows]
    windows = bool(window_seconds(names)) and (
        column_key(table.header[at]) == "rowid" or holds_events(truth)
    )
    if windows and holds_events(truth):
        (rows, notes), plural = window_answers(names, truth), True
    else:
        (rows, plural), notes = _answers(truth), []
    require_same_clips(names, rows.index.tolist(), truth.name, extra=True)
    label = table.column("label", "labels")
    columns = [n for n in range(len(table.header)) if n != at] if label is None else [label]
    if not columns:
        raise EarmarkError(f"{submitted} has only file names.")
    header = [table.header[n] for n in (at, *columns)]
    cells = pd.DataFrame([row for _, row in table.rows], names).loc[rows.index, columns]

    several = _has_several(rows["label"], plural, [*header[1:], *set(cells.iloc[:, 0])])
    parts = {cell: labels.parts(cell, multilabel=several) for cell in set(rows["label"])}
    spelled = {labels.normalise_label(part): part for row in sorted(parts.values()) for part in row}
    shape = shape_of(header, cells.iloc[:, 0].tolist(), list(spelled.values()), several)
    chosen = [asked] if asked else _usual_metrics(shape, several, windows)
    if shape.kind in ("ranked", "tags"):
        if metrics.find(chosen[0]).reads == "scores":
            raise EarmarkError(f"{chosen[0]} needs probabilities, and {submitted} has labels.")
        most = max(map(metrics.places, chosen)) or 1
        scores = _from_labels(cells.iloc[:, 0], shape, set(spelled), most)
    elif shape.kind == "columns":
        scores = _numbers(cells, submitted).set_axis(
            list(map(labels.normalise_label, header[1:])), axis=1
        )
    else:
        positive = positive_class(header[1], list(spelled.values()))
        if positive is None:
            raise EarmarkError(
                f"{submitted} has one probability, so {truth} needs exactly two classes."
            )
        scores = _from_probability(_numbers(cells, submitted).iloc[:, 0], positive, set(spelled))
        notes.append(f"{header[1]} is read as the probability of the class {positive}.")
    if "log_loss" in chosen and not ((scores >= 0) & (scores <= 1)).all(axis=None):
        raise EarmarkError(f"Log loss needs probabilities between 0 and 1 in {submitted}.")

    unmatched = sorted(text for name, text in spelled.items() if name not in scores.columns)
    if len(unmatched) == len(spelled):
        raise EarmarkError(
            f"No class in {submitted} is a label in {truth}. The submission goes first."
        )
    if unmatched:
        count = rows["label"].map(lambda cell: not set(unmatched).isdisjoint(parts[cell])).sum()
        fault = "are never guessed" if shape.kind in ("ranked", "tags") else "match no class"
        notes.append(
            f"These labels in {truth.name} {fault} in {submitted.name}, and count as "
            f"misses on {count:,} of {len(rows):,} clips: {format_list(unmatched)}."
        )
    join = labels.join if several else "".join
    true = rows["label"].map(
        {c: join(map(labels.normalise_label, row)) for c, row in parts.items()}
    )
    usages = {"All": rows.index} | {
        u: rows.index[rows["usage"] == u] for u in ("Public", "Private")
    }
    results = {
        usage: {"clips": len(clips)}
        | {m: score_labels(true[clips], scores.loc[clips], m, multilabel=several) for m in chosen}
        for usage, clips in usages.items()
        if len(clips)
    }
    return Grade(pd.DataFrame.from_dict(results, "index"), notes)


def _usual_metrics(shape: Shape, multilabel: bool, windows: bool) -> list[str]:
    if shape.kind == "tags":
        return ["macro_f1", "accuracy"]
    if shape.count > 1:
        return ["map3"]
    others = [ranking_metric(multilabel), "roc_auc"] if shape.kind == "columns" else ["accuracy"]
    first = default_metric(shape, multilabel=multilabel, windows=windows)
    return list(dict.fromkeys([first, *others]))


def _name(cell: str) -> str:
    return cell.replace("\\", "/")


def _read(path: Path) -> tuple[Table, int]:
    """The table, and which of its columns has the file names."""
    table = read_table(path, header_with(*ROW_NAMES))
    at = table.column(*ROW_NAMES) if table else None
    if table is None or at is None:
        raise EarmarkError(f"{path} needs a header with a column named fname or row_id.")
    return table, at


def _answers(path: Path) -> tuple[pd.DataFrame, bool]:
    """The label and usage of each scored clip, and whether the labels' heading is plural."""
    table, at = _read(path)
    label, usage = table.column(*USUAL_NAMES["label"]), table.column("usage")
    split = table.column("split")
    if label is None and (classes := class_columns(table, {*range(len(table.header))} - {at})):
        table, label = with_label_column(table, classes), len(table.header)
    if label is None:
        raise EarmarkError(f"{path} needs a column named label. The submission goes first.")
    plural = column_key(table.header[label]) in ("labels", "tags")  # then a blank cell means none
    rows = pd.DataFrame(
        [
            (_name(cells[at]), cells[label], "" if usage is None else cells[usage].capitalize())
            for _, cells in table.rows
            if (cells[label] or plural) and (split is None or cells[split] != "train")
        ],
        columns=["fname", "label", "usage"],
    ).drop_duplicates()
    rows = rows[rows["usage"] != "Ignored"]
    if (rows["label"] == "").all() or rows["fname"].duplicated().any():
        raise EarmarkError(f"{path} must give each scored clip exactly one row with a label.")
    return rows.set_index("fname"), plural


def _has_several(truths: pd.Series, plural: bool, submitted: list[str]) -> bool:
    """A comma joins labels if one of them also stands alone, in either table."""
    joined = {cell for cell in set(truths) if "," in cell}
    alone = {labels.normalise_label(text) for text in (*submitted, *(set(truths) - joined))}
    return plural or any(
        labels.normalise_label(part) in alone for cell in joined for part in labels.split(cell)
    )


def _from_labels(cells: pd.Series, shape: Shape, known: set[str], most: int) -> pd.DataFrame:
    """Scores that give back these guesses in their order. A repeat uses up its place."""

    def guesses(cell: str) -> list[str]:
        parts = (
            [cell] if labels.normalise_label(cell) in known else labels.split(cell, shape.separator)
        )
        made = [labels.normalise_label(part) for part in parts]
        if shape.kind == "ranked":
            made += [""] * (most - len(made))
        return [
            g if g in known and g not in made[:n] else f"{NOTHING}{n}" for n, g in enumerate(made)
        ]

    made = {cell: guesses(cell) for cell in set(cells)}
    columns = {name: at for at, name in enumerate(sorted(set().union(*made.values())))}
    scores = np.zeros((len(cells), len(columns)))
    for row, cell in enumerate(cells.tolist()):
        for place, guess in enumerate(made[cell], 1):
            scores[row, columns[guess]] = 0.5 + 0.5 / place
    return pd.DataFrame(scores, cells.index, list(columns))


def _from_probability(column: pd.Series, positive: str, known: set[str]) -> pd.DataFrame:
    if len(known) > 2:
        raise EarmarkError(f"One probability can't be scored against {len(known)} classes.")
    others = dict.fromkeys(known - {labels.normalise_label(positive)}, 1 - column)
    return pd.DataFrame({labels.normalise_label(positive): column} | others)


def _numbers(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    try:
        scores = cells.astype(float)
    except ValueError as error:
        raise EarmarkError(f"{path} has a score that is not a number: {error}") from error
    if not np.isfinite(scores.to_numpy()).all():
        raise EarmarkError(f"{path} has a score that is not a finite number.")
    return scores
