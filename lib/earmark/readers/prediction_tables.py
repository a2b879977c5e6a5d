"""Anyone's table of predictions, as people save them: a row for each clip, in any order."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from earmark.errors import EarmarkError, format_list
from earmark.inference.names import NameIndex
from earmark.inference.submission_format import positive_class
from earmark.inference.text import column_key, normalise_label, unescape_formula
from earmark.readers.columns import USUAL_NAMES
from earmark.readers.tables import Table, header_with, read_table, whole_number

ROW_NAMES = ("row_id", *USUAL_NAMES["fname"])
FOLD_NAMES = ("fold", "kfold", "cv_fold", "fold_id")
WORD = "(?:pred(?:s|icted|ictions?)?|prob(?:s|a|ability)?|oof)"
MARK = re.compile(rf"^(?:{WORD}(?:[_ .-]|$))+|(?:[_ .-]{WORD})+$", re.IGNORECASE)  # as in pred_dog


def read_predictions(
    path: Path, clips: pd.Index, classes: list[str], needed: pd.Index, *, binary: bool = False
) -> tuple[pd.DataFrame, pd.Series | None]:
    """The (needed, classes) numbers of a table about `clips`, and its folds if it has any.

    If the task is `binary`, one column of probabilities stands for both classes.
    """
    table = read_table(path, header_with(*ROW_NAMES, *FOLD_NAMES, *classes, "pred", "prediction"))
    if table is None:
        raise EarmarkError(f"{path.name} needs a header, with fname and {format_list(classes, 3)}.")
    name_at, fold_at = _name_column(table, clips), table.column(*FOLD_NAMES)
    names = pd.Index(table.cells(name_at)).map(unescape_formula)
    meant = names.map(NameIndex(clips).find_all(names).get)
    faults = {
        "has no row for": needed.difference(meant.dropna()),
        "has several rows for": meant[meant.duplicated() & meant.notna()].unique(),
    }
    for fault, own in faults.items():
        if len(own):
            count = f"{len(own):,} of {len(needed):,} clips"
            raise EarmarkError(f"{path.name} {fault} {count}: {format_list(own, 5)}.")
    rows = dict(zip(meant, table.rows, strict=True))
    table = Table(path, table.header, [rows[name] for name in needed])
    unused = [at for at in table.others([name_at]) if at != fold_at]
    columns = _score_columns(table, unused, classes, binary)
    scores = pd.DataFrame({name: _numbers(table, at) for name, at in columns.items()}, needed)
    scores = scores.assign(**dict.fromkeys({*classes} - {*columns}, 1 - scores.iloc[:, 0]))
    folds = None if fold_at is None else pd.Series(table.cells(fold_at), needed).map(whole_number)
    return scores[classes], folds


def as_probabilities(scores: pd.DataFrame, path: Path, *, multilabel: bool) -> pd.DataFrame:
    """Refuse logits and ranks. With one label for each clip, scale the rows to sum to 1."""
    lowest, highest, sums = scores.min(axis=None), scores.max(axis=None), scores.sum(axis=1)
    if lowest < 0 or highest > 1.001:
        advice = "sigmoid" if multilabel else "softmax"
        raise EarmarkError(
            f"{path.name} has values from {lowest:.3g} to {highest:.3g}, so they are not "
            f"probabilities. If they are logits, apply a {advice}. If they are percentages, divide "
            "by 100. Ranks can't be used."
        )
    steps = np.diff(np.sort(scores, axis=0), axis=0) * len(scores)
    if len(scores) > 9 and np.isclose(steps, 1, atol=0.15).mean() > 0.8:
        raise EarmarkError(f"{path.name} has evenly spaced ranks. A blend needs probabilities.")
    if multilabel or np.allclose(sums, 1):
        return scores
    return scores.div(sums, axis=0).fillna(1 / scores.shape[1])


def _name_column(table: Table, clips: pd.Index) -> int:
    """The column that names the most clips. Row numbers match 7.wav only by chance."""
    index, numbering = NameIndex(clips), list(map(str, range(len(table.rows))))
    named = {table.column(name) for name in ROW_NAMES}
    hits = {
        at: (sum(bool(index.matches(cell)) for cell in set(cells)), cells != numbering)
        for at in range(len(table.header))
        if (cells := table.cells(at)) and (at in named or (at < 2 and cells != numbering))
    }
    best = max(hits, key=lambda at: (at in named and hits[at][0] > 0, hits[at]), default=0)
    if best not in hits or not hits[best][0]:
        raise EarmarkError(
            f"No column of {table.path.name} names these clips: {format_list(clips, 3)}. Call the "
            "column of names fname, and check that `oof` and `test` are the right way round."
        )
    return best


def _score_columns(
    table: Table, unused: list[int], classes: list[str], binary: bool
) -> dict[str, int]:
    """By class. A column such as pred_age outranks age, which then holds the true values."""
    headers = {at: unescape_formula(table.header[at]) for at in unused}
    marked = [at for at in unused if MARK.search(headers[at]) and headers[at] not in classes]
    if repeated := [k for k in classes if table.header.count(k) > 1]:
        raise EarmarkError(f"{table.path.name} has two columns named {repeated[0]!r}.")
    key = column_key if len(set(map(column_key, classes))) == len(classes) else normalise_label
    places = {key(normalise_label(header)): at for at, header in headers.items()}
    places |= {key(normalise_label(MARK.sub("", headers[at]))): at for at in marked}
    found = {k: places[own] for k in classes if (own := key(normalise_label(k))) in places}
    lone = marked or list(found.values()) or unused
    if len(lone) == 1 and (len(classes) == 1 or (binary and len(found) < 2)):
        header = MARK.sub("", headers[lone[0]])
        return {(positive_class(header, classes) if binary else None) or classes[0]: lone[0]}
    if lacking := [name for name in classes if name not in found]:
        raise EarmarkError(
            f"{table.path.name} has no column for {format_list(lacking, 8)}. It needs a column of "
            f"predictions under each of these names. It has {format_list(headers.values(), 8)}."
        )
    return found


def _numbers(table: Table, at: int) -> np.ndarray:
    cells = table.cells(at)
    values = pd.to_numeric([cell.replace(",", ".") for cell in cells], errors="coerce")
    for row in np.flatnonzero(~np.isfinite(values)):
        where = table.where(table.rows[row][0])
        raise EarmarkError(f"{where}: {table.header[at]} should be a number, not {cells[row]!r}.")
    return np.asarray(values, float)
