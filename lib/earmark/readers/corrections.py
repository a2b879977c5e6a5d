"""A user's corrections of the labels. They change what is trained on, and never what is scored."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.data.options import DataOptions
from earmark.errors import EarmarkError, suggest
from earmark.inference.names import NameIndex, RecordingError
from earmark.inference.text import unescape_formula
from earmark.readers.problems import Problems
from earmark.readers.tables import header_with, read_table


def with_corrections(dataset: Dataset, options: DataOptions) -> Dataset:
    """The data set with its `correction` and `excluded` columns filled from the named files."""
    problems, spell = Problems(), labels.speller(dataset.classes)
    excluded = [row["fname"] for _, row in _rows(options.exclusions, dataset, problems)]
    corrections: dict[str, str] = {}

    def cell(text: str, where: str) -> str:
        names = sorted({*map(spell, labels.parts(text, multilabel=dataset.multilabel))})
        for name in (name for name in names if name not in dataset.classes):
            hint = suggest(name, dataset.classes)
            problems.add("with an unknown class", f"{where}: {name!r} is not a class. {hint}")
        return labels.join(names) if dataset.multilabel else "".join(names)

    for where, row in _rows(options.corrections, dataset, problems):
        name, original = row["fname"], dataset.train.at[row["fname"], "label"]
        if not row.keys() & {"suggested", "label"}:
            raise EarmarkError(f"{options.corrections} needs a column named suggested.")
        new = cell(row.get("suggested", row.get("label", "")), where)
        shown = cell(row.get("label", ""), where) if "suggested" in row and new != original else ""
        if shown not in ("", original, new):
            line = f"{where}: label is not {original!r}. Put the right label in suggested."
            problems.add("with an edited label", line)
        if new and corrections.setdefault(name, new) != new:
            line = f"{where}: {name!r} is also corrected to {corrections[name]!r}"
            problems.add("corrected twice", line)
    problems.raise_if_any("the label review")
    names = dataset.clips["fname"].where(dataset.clips["split"] == "train", "")
    corrected, dropped = [corrections.get(name, "") for name in names], names.isin(excluded)
    clips = dataset.clips.assign(correction=corrected, excluded=dropped.astype(int))
    return replace(dataset, clips=clips)


def _rows(path: str | None, dataset: Dataset, problems: Problems) -> Iterator[tuple[str, dict]]:
    """Where each row stands, and its cells, with `fname` as the clip table has it."""
    if not path:
        return
    if not Path(path).is_file():
        raise EarmarkError(f"The recipe names {path} as a label review, and there is no such file.")
    if (table := read_table(Path(path), header_with("fname"))) is None:
        raise EarmarkError(f"{path} needs a column named fname, as suspects.csv has.")
    columns = {name: table.column(name) for name in ("fname", "label", "suggested")}
    index = NameIndex([*dataset.train.index, *dataset.left_out])
    for line, cells in table.rows:
        row = {name: unescape_formula(cells[at]) for name, at in columns.items() if at is not None}
        try:
            row["fname"] = index.find(row["fname"])
        except RecordingError as error:
            remedy = "Each fname must name one training clip, as in suspects.csv."
            problems.add("that are not training clips", f"{table.where(line)}: {error}", remedy)
        if row["fname"] in dataset.train.index:
            yield table.where(line), row
