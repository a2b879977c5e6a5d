"""Whether a table's targets are numbers, which columns hold them, and reading their cells."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from earmark.data import labels
from earmark.errors import EarmarkError
from earmark.inference.names import words
from earmark.inference.text import to_number
from earmark.readers.columns import NO_LABEL, WORDS
from earmark.readers.listings import LabelsTable, Listing
from earmark.readers.problems import Problems

BETWEEN = "\t"  # joins a row's several targets until they are read
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
AS_CLASSES = "If the targets are classes, use --set data.target=classes"


def is_named_as_number(header: str) -> bool:
    """True for age and GrammarScore, and false for age_group."""
    named = set(words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)))
    return bool(named & WORDS["number"]) and not named & WORDS["category"]


def _numbers_in(cells: Sequence[str]) -> set[float]:
    """The different numbers in a column, if most of its filled cells hold one."""
    numbers = [to_number(cell) for cell in cells if cell]
    found = [number for number in numbers if not math.isnan(number)]
    return set(found) if 2 * len(found) > len(numbers) else set()


def choose_columns(tables: list[LabelsTable], first: LabelsTable, *, guess: bool) -> None:
    """Take as the label the numeric columns that the user names, or the sample submission does.

    With `guess`, a table that has no label and only columns such as valence and arousal gives all.
    """
    options, table = first.folder.options, first.table
    sample = next((own for own in tables if own.is_sample), None)
    names = [table.header[at] for at in first.unused()]
    if named := options.columns.label:
        names = labels.split(named) if table.column(named) is None else []
    elif sample:
        names = [sample.table.header[at] for at in sample.table.others([sample.at["fname"]])]
    elif "label" in first.at or not guess or not all(map(is_named_as_number, names)):
        return
    columns = [at for name in names if (at := table.column(name)) is not None]
    if not names or len(columns) < len(names) or options.target == "classes":
        return
    values = [_numbers_in(table.cells(at)) for at in columns]
    if not named and not options.target and (not all(values) or set().union(*values) <= {0, 1}):
        return  # such as a column of 0 and 1 for each class
    for own in tables:
        found = [at for name in names if (at := own.table.column(name)) is not None]
        if len(found) == len(names) and not own.is_sample:
            _join(own, found)


def _join(own: LabelsTable, columns: list[int]) -> None:
    own.questions.pop("label", None)
    own.at["label"], table = columns[0], own.table
    if len(columns) > 1:
        own.targets = [table.header[at] for at in columns]
        header = ["" if at in columns else name for at, name in enumerate(table.header)]
        rows = [(n, [*row, BETWEEN.join(row[at] for at in columns)]) for n, row in table.rows]
        own.table = replace(table, header=[*header, " and ".join(own.targets)], rows=rows)
        own.at["label"] = len(header)


def kind_of_target(
    cells: list[str], table: LabelsTable | None, sample: LabelsTable | None
) -> tuple[bool, str]:
    """Whether the training `cells` are numbers, and why. Words for classes need no reason."""
    numbers, header = _numbers_in(cells), table.header("label") if table else ""
    if table and table.targets:
        return True, "several columns of numbers are asked for"
    if not numbers or (table and table.has_plural_labels()):
        return False, ""
    if any(number % 1 for number in numbers):
        if not is_named_as_number(header):
            _require_decimal_commas(cells)
        return True, "they have fractions"
    if len(numbers) > 2 and is_named_as_number(header):
        return True, f"their column is named {header}"
    if len(numbers) > 2 and sample and len(sample.table.header) == 2:
        is_floated = any("." in cell for cell in cells)  # then 3.0 says no more than 3
        for cell in sample.table.cells(1):
            if to_number(cell) % 1 > 0 or (_numbers_in([cell]) and "." in cell and not is_floated):
                return True, f"the sample submission has {cell}"
        if is_named_as_number(sample.table.header[1]):
            return True, f"the sample submission asks for {sample.table.header[1]}"
    return False, "they are whole numbers"


def is_regression(answers: Iterable[str], submitted: Iterable[str], header: str) -> bool:
    """Whether a submission's cells and the true ones are numbers, and not classes' numbers."""
    answers = list(answers)
    true, given = _numbers_in(answers), _numbers_in(list(submitted))
    if not given or true <= {0, 1} or any(cell.count(",") > 1 for cell in answers):
        return False
    if any(number % 1 for number in true):
        return words(header) not in (["labels"], ["tags"])
    return len(true) > 2 and (is_named_as_number(header) or any(number % 1 for number in given))


def _require_decimal_commas(cells: list[str]) -> None:
    """3,7 may be the classes 3 and 7, if most of what follows a comma also begins a cell."""
    parts = [cell.split(",") for cell in cells]
    later = {part for own in parts for part in own[1:]}
    if later and len(later & {own[0] for own in parts}) >= 0.8 * len(later):
        raise EarmarkError(
            f"Is {next(cell for cell in cells if ',' in cell)!r} a number or two classes? "
            "Say which with --set data.target=number or --set data.multilabel=true."
        )


def read_numbers(rows: list[Listing], names: list[str], problems: Problems) -> None:
    """Put each row's label in the clip table's form: its numbers, with spaces between them."""
    commas = {cell for row in rows for cell in row.label.split(BETWEEN) if "," in cell}
    unclear = commas if all(map(THOUSANDS.fullmatch, commas)) else set()
    for row in rows:
        cells = row.label.split(BETWEEN)
        if row.split == "test" and set(cells) <= {"", "NA", "nan", *NO_LABEL}:
            row.label = ""
            continue
        if row.split == "train" and not row.label:
            continue  # another table may have it, and otherwise it is reported as missing
        for name, cell in zip(names, cells, strict=False):
            if cell in unclear:
                line = f"{row.where}: {name} is {cell!r}, which may be in thousands or a decimal"
                problems.add("with an unclear comma", line, "Write 1234 or 1.234, with no comma.")
            elif math.isnan(to_number(cell)):
                line = f"{row.where}: {name} is {repr(cell) if cell else 'blank'}, not a number"
                problems.add("that are not numbers", line, AS_CLASSES)
        row.label = " ".join(f"{to_number(cell):.12g}" for cell in cells)
