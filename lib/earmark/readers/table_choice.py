"""Which of a folder's tables label the training clips, and which list the test clips."""

from itertools import combinations
from pathlib import Path

from earmark.errors import EarmarkError, format_list
from earmark.inference.text import column_key
from earmark.readers.listings import LabelsTable, Listing

SEVERAL_LABELS = "Several labels for one clip go in one cell of a column named labels: dog,rain"


def training_tables(
    found: list[LabelsTable], place: Path, passed_over: list[str], *, has_classes: bool
) -> list[LabelsTable]:
    """The tables that label training clips. None, where folders or file names do."""
    tables = [t for t in found if (t.table.path == place if place.is_file() else not t.is_test)]
    tables = [t for t in tables if t.table.path.stem == "esc50"] or tables  # not its listening test
    tables = [t for t in tables if _is_ground_truth(t)] or tables
    if not any("label" in table.at for table in tables) and (place.is_file() or not has_classes):
        for table in found:
            table.take_class_columns()
            table.take_other_column_as_label()
    labelled = [table for table in tables if "label" in table.at or table.lacks]
    for table in labelled:
        if "label" not in table.at:
            raise EarmarkError("\n".join(table.lacks))
    if labelled or (has_classes and place.is_dir()):
        return labelled
    if tables:
        raise EarmarkError(
            f"Which column of {tables[0].table.path.name} holds the labels? It has "
            f"{format_list(filter(None, tables[0].table.header))}. "
            "Name it with --set data.columns.label=NAME. " + SEVERAL_LABELS
        )
    raise EarmarkError(
        f"No labels found in {place}. Put the clips in one folder per class (two or more), add a "
        "table with the columns fname and label, or take them from names such as dog_1.wav with "
        "--set 'data.pattern=<label>_<take>'. For events, add Raven tables, Audacity tracks, or "
        "a table with fname, start, end and label. "
        + f"No cell of {format_list(passed_over, 5)} is the name of an audio file."
        * bool(passed_over)
    )


def tables_of_test_clips(
    found: list[LabelsTable], training: list[LabelsTable]
) -> list[LabelsTable]:
    """The sample submission first. Labels beside the training table outrank those elsewhere."""
    tables = [table for table in found if table.is_test and table not in training]
    homes = {table.table.path.parent for table in training}
    labelled = [table for table in tables if "label" in table.at and not table.is_sample]
    beside = [table for table in labelled if table.table.path.parent in homes] or labelled
    kept = [table for table in tables if table in beside or table not in labelled]
    return sorted(kept, key=lambda table: not table.is_sample)


def refuse_rivals(listed: dict[LabelsTable, list[Listing]]) -> None:
    """Tables may cover different clips, or the same ones. A partial overlap is two versions."""
    covers = {t.table.path: {row.path for row in rows} for t, rows in listed.items()}
    for (first, ours), (second, theirs) in combinations(covers.items(), 2):
        if ours & theirs and ours != theirs:
            raise EarmarkError(
                f"{first.name} and {second.name} both label some of the clips. "
                f"Name the one to use in place of the folder, as in: --data {first}"
            )


def _is_ground_truth(table: LabelsTable) -> bool:
    """Whether the table lies in a folder that says so, as against one of other metadata."""
    folders = table.table.path.relative_to(table.folder.root).parent.parts
    return "label" in table.at and any("groundtruth" in column_key(folder) for folder in folders)
