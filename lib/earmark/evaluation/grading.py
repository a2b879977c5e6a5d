"""Scoring a submission file against a table of true labels, as Kaggle does."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from earmark.data import labels
from earmark.errors import EarmarkError, format_list
from earmark.evaluation import metrics
from earmark.evaluation.classes import score_labels
from earmark.evaluation.competition import default_metric, ranking_metric
from earmark.evaluation.event_grading import window_answers
from earmark.inference.names import NameIndex
from earmark.inference.submission_format import Shape, positive_class, shape_of, window_seconds
from earmark.inference.text import column_key, normalise_label, to_number, unescape_formula
from earmark.readers import numeric_targets
from earmark.readers.columns import USUAL_NAMES
from earmark.readers.event_tables import holds_events
from earmark.readers.tables import Table, class_columns, header_with, read_table, with_label_column

ROW_NAMES = ("row_id", *USUAL_NAMES["fname"])
ORDER = "The submission goes first."
NOTHING = "\0"  # starts the names of columns that hold the place of a repeated or missing guess


class Grade(NamedTuple):
    """`scores` has a row for all scored clips and for each usage. `notes` qualify them."""

    scores: pd.DataFrame
    notes: list[str]


def grade(submitted: Path, truth: Path, metric: str = "") -> Grade:
    """Score by `metric`, or by those that suit the submission's shape. Ignored rows don't count."""
    table, at = _read(submitted)
    names, has_spans = table.cells(at), holds_events(truth)
    if not has_spans and (graded := _grade_numbers(table, at, truth, metrics.metric_name(metric))):
        return graded
    windows = bool(window_seconds(names)) and (has_spans or column_key(table.header[at]) == "rowid")
    rows, notes = window_answers(names, truth) if windows and has_spans else (_answers(truth), [])
    label = table.column("label", "labels")
    if not (columns := table.others([at]) if label is None else [label]):
        raise EarmarkError(f"{submitted} has only file names.")
    header = [table.header[n] for n in (at, *columns)]
    cells = _rows_for(pd.DataFrame([row for _, row in table.rows], names), rows.index)[columns]
    first = cells[columns[0]]

    several = (windows and has_spans) or _has_several(rows, [*header[1:], *set(first)])
    parts = {cell: labels.parts(cell, multilabel=several) for cell in set(rows["label"])}
    spelled = {normalise_label(part): part for row in sorted(parts.values()) for part in row}
    shape = shape_of(header, first.tolist(), list(spelled.values()), several)
    chosen = [metrics.metric_name(metric)] if metric else _usual_metrics(shape, several, windows)
    if has_labels := shape.kind in ("ranked", "tags"):
        if chosen[0] in metrics.NEED_PROBABILITIES:
            raise EarmarkError(f"{chosen[0]} needs probabilities, and {submitted} has labels.")
        scores = _from_labels(first, shape, set(spelled), max(map(metrics.places, chosen)) or 1)
    elif shape.kind == "columns":
        scores = _numbers(cells, submitted).set_axis(map(normalise_label, header[1:]), axis=1)
    else:
        positive = positive_class(header[1], list(spelled.values()))
        if positive is None or len(spelled) > 2:
            raise EarmarkError(f"{submitted} has one probability, so {truth} needs two classes.")
        own = _numbers(cells, submitted)[columns[0]]
        scores = pd.DataFrame(dict.fromkeys(spelled, 1 - own) | {normalise_label(positive): own})
        notes.append(f"{header[1]} is read as the probability of the class {positive}.")
    if "log_loss" in chosen and not ((scores >= 0) & (scores <= 1)).all(axis=None):
        raise EarmarkError(f"Log loss needs probabilities between 0 and 1 in {submitted}.")

    unmatched = sorted(text for name, text in spelled.items() if name not in scores.columns)
    if len(unmatched) == len(spelled):
        raise EarmarkError(f"No class in {submitted} is a label in {truth}. {ORDER}")
    if unmatched:
        count = rows["label"].map(lambda cell: not set(unmatched).isdisjoint(parts[cell])).sum()
        fault = "are never guessed" if has_labels else "match no class"
        notes.append(
            f"These labels in {truth.name} {fault} in {submitted.name}, and count as "
            f"misses on {count:,} of {len(rows):,} clips: {format_list(unmatched)}."
        )
    join = labels.join if several else "".join
    true = rows["label"].map({cell: join(map(normalise_label, row)) for cell, row in parts.items()})

    def scored(own: pd.Index) -> dict[str, float]:
        return {k: score_labels(true[own], scores.loc[own], k, multilabel=several) for k in chosen}

    return Grade(_by_usage(rows, scored), notes)


def _by_usage(truth: pd.DataFrame, scored: Callable[[pd.Index], dict[str, float]]) -> pd.DataFrame:
    """A row of scores for all the truth's clips, and one for each usage that has any."""
    usages = {usage: truth.index[truth["usage"] == usage] for usage in ("Public", "Private")}
    usages = {"All": truth.index} | usages
    results = {k: {"clips": len(own)} | scored(own) for k, own in usages.items() if len(own)}
    return pd.DataFrame.from_dict(results, "index")


def _grade_numbers(table: Table, at: int, path: Path, metric: str) -> Grade | None:
    """The scores of a regression. None if the metric, or else the two tables, say classes."""
    truth, named_at = _read(path)
    columns = table.others([at])
    wanted = [truth.column(table.header[own]) for own in columns]
    if wanted == [None]:
        others = truth.others([named_at])
        if (label := truth.column(*USUAL_NAMES["label"])) is None and len(others) > 1:
            others = [n for n in others if numeric_targets.is_named_as_number(truth.header[n])]
        wanted = [others[0] if len(others) == 1 else label]
    if not (found := [own for own in wanted if own is not None]) or len(found) < len(wanted):
        if metric in metrics.OF_NUMBERS:
            raise EarmarkError(f"{path} must have every column of {table.path.name}. {ORDER}")
        return None
    rows = _usages(truth, named_at).assign(row=range(len(truth.rows))).set_index("fname")
    answers = pd.DataFrame({own: truth.cells(own) for own in found}, rows.index)
    rows = rows[(answers != "").any(axis=1)].query("split != 'train' and usage != 'Ignored'")
    answers = answers.iloc[rows["row"]]
    cells = pd.DataFrame([row for _, row in table.rows], table.cells(at))[columns]
    is_numeric = numeric_targets.is_regression(
        answers.stack(), cells.stack(), truth.header[found[0]]
    )
    if not (metric in metrics.OF_NUMBERS if metric else is_numeric):
        return None
    if rows.empty or rows.index.has_duplicates:
        raise EarmarkError(f"{path} must give each scored clip exactly one row with a number.")
    true, given = _numbers(answers, path), _numbers(_rows_for(cells, rows.index), table.path)

    def scored(own: pd.Index) -> dict[str, float]:
        arrays = true.loc[own].to_numpy(), given.loc[own].to_numpy()
        return {k: metrics.score(*arrays, k) for k in ([metric] if metric else metrics.OF_NUMBERS)}

    return Grade(_by_usage(rows, scored), [])


def _usages(table: Table, at: int) -> pd.DataFrame:
    """The `fname`, `usage` and `split` of each row of the truth."""
    places = {"fname": at, "usage": table.column("usage"), "split": table.column("split")}
    rows = pd.DataFrame({k: "" if n is None else table.cells(n) for k, n in places.items()})
    return rows.assign(usage=rows["usage"].map(str.capitalize))


def _rows_for(submitted: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """The submission's row for each of the truth's names. It may have more rows."""
    theirs = submitted.index.map(NameIndex(names, strict=True).find_all(submitted.index))
    faults = {
        "repeats": list(submitted.index[theirs.duplicated() & theirs.notna()]),
        "has no row for": sorted(set(names) - set(theirs)),
    }
    if said := [f"The submission {k} {format_list(own, 5)}." for k, own in faults.items() if own]:
        raise EarmarkError(" ".join(said))
    return submitted.set_axis(theirs).loc[names]


def _usual_metrics(shape: Shape, multilabel: bool, windows: bool) -> list[str]:
    if shape.kind == "tags":
        return ["macro_f1", "accuracy"]
    if shape.count > 1:
        return ["map3"]
    others = [ranking_metric(multilabel), "roc_auc"] if shape.kind == "columns" else ["accuracy"]
    first = default_metric(shape, multilabel=multilabel, windows=windows)
    return list(dict.fromkeys([first, *others]))


def _read(path: Path) -> tuple[Table, int]:
    """The table without its formula guards, and which of its columns has the file names."""
    table = read_table(path, header_with(*ROW_NAMES))
    if table is None or (at := table.column(*ROW_NAMES)) is None:
        raise EarmarkError(f"{path} needs a header with a column named fname or row_id.")
    for cells in (table.header, *(cells for _, cells in table.rows)):
        cells[:] = map(unescape_formula, cells)
    return table, at


def _answers(path: Path) -> pd.DataFrame:
    """The label and usage of each scored clip, and whether the labels' heading is `plural`."""
    table, at = _read(path)
    label = table.column(*USUAL_NAMES["label"])
    if label is None and (classes := class_columns(table, table.others([at]))):
        table, label = with_label_column(table, classes), len(table.header)
    if label is None:
        raise EarmarkError(f"{path} needs a column named label. {ORDER}")
    plural = column_key(table.header[label]) in ("labels", "tags")  # then a blank cell means none
    rows = _usages(table, at).assign(label=table.cells(label), plural=plural)
    rows = rows.query("(label != '' or plural) and split != 'train' and usage != 'Ignored'")
    rows = rows.drop_duplicates().set_index("fname")
    if (rows["label"] == "").all() or rows.index.has_duplicates:
        raise EarmarkError(f"{path} must give each scored clip exactly one row with a label.")
    return rows


def _has_several(truth: pd.DataFrame, submitted: list[str]) -> bool:
    """A comma joins labels if one of them also stands alone, in either table."""
    joined = {cell for cell in set(truth["label"]) if "," in cell}
    alone = {normalise_label(text) for text in (*submitted, *(set(truth["label"]) - joined))}
    parts = {normalise_label(part) for cell in joined for part in labels.split(cell)}
    return bool(truth["plural"].any() or parts & alone)


def _from_labels(cells: pd.Series, shape: Shape, known: set[str], most: int) -> pd.DataFrame:
    """Scores that give back these guesses in their order. A repeat uses up its place."""

    def guesses(cell: str) -> list[str]:
        parts = [cell] if normalise_label(cell) in known else labels.split(cell, shape.separator)
        made = [normalise_label(part) for part in parts]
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


def _numbers(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    scores = cells.map(to_number).astype(float)
    for row, column in np.argwhere(scores.isna())[:1]:
        raise EarmarkError(
            f"{path} has a score that is not a number: {cells.iat[row, column]!r}, "
            f"for {cells.index[row]}."
        )
    return scores
