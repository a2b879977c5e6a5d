"""A user's review of the labels. It changes what is trained on, and never what is scored."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from earmark.data import labels
from earmark.data.dataset import Dataset
from earmark.data.options import DataOptions
from earmark.errors import EarmarkError, suggest
from earmark.inference.text import unescape_formula
from earmark.readers.problems import Problems
from earmark.readers.tables import header_with, read_table


def with_corrections(dataset: Dataset, options: DataOptions) -> Dataset:
    """The data set with its `correction` and `excluded` columns filled from the named files."""
    problems = Problems()
    excluded = {row["fname"] for _, row in _rows(options.exclusions, dataset, problems)}
    corrections: dict[str, str] = {}
    spelling = {labels.normalise_label(name): name for name in dataset.classes}

    def cell(text: str, where: str) -> str:
        parts = labels.parts(text, multilabel=dataset.multilabel)
        for part in (part for part in parts if labels.normalise_label(part) not in spelling):
            hint = suggest(part, dataset.classes)
            problems.add("with an unknown class", f"{where}: {part!r} is no class. {hint}")
        known = sorted({spelling.get(labels.normalise_label(part), part) for part in parts})
        return labels.join(known) if dataset.multilabel else "".join(known)

    for where, row in _rows(options.corrections, dataset, problems):
        name, original = row["fname"], dataset.train.at[row["fname"], "label"]
        if not row.keys() & {"suggested", "label"}:
            raise EarmarkError(f"{options.corrections} needs a column named suggested.")
        new = cell(row.get("suggested", row.get("label", "")), where)
        if (
            "suggested" in row
            and original != new
            and cell(row.get("label", ""), where) not in ("", original, new)
        ):
            problems.add(
                "with an edited label",
                f"{where}: label is not {original!r}. Put the right label in suggested.",
            )
        if new and corrections.setdefault(name, new) != new:
            problems.add(
                "corrected twice", f"{where}: {name!r} is also corrected to {corrections[name]!r}"
            )
    problems.raise_if_any("the label review")
    clips = dataset.clips
    training = clips["split"] == "train"
    corrected = [corrections.get(name, "") for name in clips["fname"].where(training, "").tolist()]
    dropped = (training & clips["fname"].isin(excluded)).astype(int)
    return replace(dataset, clips=clips.assign(correction=corrected, excluded=dropped))


def _rows(
    path: str | None, dataset: Dataset, problems: Problems
) -> Iterator[tuple[str, dict[str, str]]]:
    if not path:
        return
    if not Path(path).is_file():
        raise EarmarkError(f"The recipe names {path} as a label review, and there is no such file.")
    table = read_table(Path(path), header_with("fname"))
    if table is None:
        raise EarmarkError(f"{path} needs a column named fname, as suspects.csv has.")
    columns = {name: table.column(name) for name in ("fname", "label", "suggested")}
    for line, cells in table.rows:
        row = {name: unescape_formula(cells[at]) for name, at in columns.items() if at is not None}
        row["fname"] = row["fname"].replace("\\", "/")
        if row["fname"] in dataset.train.index:
            yield table.where(line), row
        elif row["fname"] not in dataset.left_out:
            problems.add(
                "that are not training clips",
                f"{table.where(line)}: {row['fname']!r} is not a training clip",
            )
