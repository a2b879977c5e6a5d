"""A data set's layout: which files are training and test clips, and with which labels."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from earmark.data import labels
from earmark.errors import EarmarkError, format_list
from earmark.inference.names import folder_words
from earmark.inference.submission_format import SAMPLED_ROWS
from earmark.inference.text import column_key
from earmark.readers import numeric_targets
from earmark.readers.class_folders import ClassFolders
from earmark.readers.columns import WORDS
from earmark.readers.folder import Folder
from earmark.readers.listings import LabelsTable, Listing, is_sample_submission
from earmark.readers.pattern import NamePattern
from earmark.readers.problems import Problems, listed
from earmark.readers.spans import Span
from earmark.readers.tables import Table, encoding_of

MERGED_FACTS = ("split", "label", "secondary", "verified", "fold", "group", "usage", "annotated")
SEVERAL_LABELS = "Several labels for one clip go in one cell of a column named labels: dog,rain"


@dataclass
class Layout:
    """`listings` have one entry per clip, under its final name.

    `grouped_by` names where their groups came from: a column's header, or data.pattern.
    `classes` are those that the data declares, which may have no clips. `events` name their
    recordings by path. The rest is as in `Dataset`.
    """

    root: Path
    description: str = ""
    listings: list[Listing] = field(default_factory=list)
    multilabel: bool = False
    numeric: bool = False
    target_reason: str = ""
    notes: list[str] = field(default_factory=list)
    grouped_by: str = ""
    classes: list[str] = field(default_factory=list)
    events: list[Span] | None = None
    submission_header: list[str] = field(default_factory=list)
    submission_cells: list[str] = field(default_factory=list)
    submission_rows: list[str] = field(default_factory=list)
    submission_window: float = 0.0
    unlabelled: list[str] = field(default_factory=list)

    def rows(self, split: str) -> list[Listing]:
        return [row for row in self.listings if row.split == split]

    def use_sample(self, sample: Table) -> None:
        """Take the form of the submission from a sample of it."""
        self.submission_header = sample.header
        self.submission_cells = ["".join(cells[1:2]) for _, cells in sample.rows[:SAMPLED_ROWS]]


def clip_layout(place: Path, folder: Folder, found: list[LabelsTable], only: str = "") -> Layout:
    """Clips that are labelled as a whole: by the tables that were `found`, or by their paths."""
    layout = Layout(folder.root, notes=folder.notes)
    options, problems = folder.options, folder.problems
    pattern = NamePattern(options.pattern) if options.pattern else None
    roles = pattern.roles if pattern else []
    placed = ClassFolders(folder.audio)
    folder_classes = {row.label for row in placed.listings if row.split == "train"} - {""}
    training = _training_tables(found, place, folder, "label" in roles or len(folder_classes) > 1)
    origins = [table.describe() for table in training]
    if not training and "label" not in roles:
        if placed.doubt:
            raise EarmarkError(placed.doubt)
        origins.append(placed.description)
    if pattern:
        origins.append(f"names like {options.pattern}")
    tests = _test_tables(found, training)
    sample = next((table for table in tests if table.is_sample), None)
    layout.description = ", ".join(origins + [table.path.name for table in tests])
    layout.classes = [name for table in training for name in table.classes]
    groups = [table.header("group") for table in training if "group" in table.at]
    layout.grouped_by = "data.pattern" if "group" in roles else "".join(groups[:1])

    by_table = {table: table.listings(only) for table in training + tests}
    covered = {table: {row.path for row in rows} for table, rows in by_table.items()}
    for first, second in combinations(training, 2):  # a partial overlap means two versions
        if covered[first] & covered[second] and covered[first] != covered[second]:
            raise EarmarkError(
                f"{first.path.name} and {second.path.name} both label some of the clips. "
                f"Name the one to use in place of the folder, as in: --data {first.path}"
            )
    rows = [row for own in by_table.values() for row in own]
    in_tables = {row.path for row in rows}
    by_folder = []
    for row in placed.listings:
        in_table, in_test_folder = row.path in in_tables, row.split == "test"
        # A test table's row takes its label from a test folder, and overrules a training folder.
        is_labelled_by_folder = not training and in_table == in_test_folder
        if is_labelled_by_folder or (in_test_folder and not in_table and not sample):
            by_folder.append(row)
    if pattern:
        pattern.apply([row for row in rows if row.split == "train"] + by_folder, problems)
        pattern.apply([row for row in rows if row.split == "test"], problems, labels=False)
        problems.raise_if_any(place)
    rows += by_folder
    known = {labels.normalise_label(row.label) for row in rows if row.split == "train"}
    folder_tests = [row for row in by_folder if row.split == "test"]
    if not any(labels.normalise_label(row.label) in known for row in folder_tests):
        for row in folder_tests:
            row.label = ""  # such as test/unknown/
    _read_labels(layout, rows, training, sample, folder)
    layout.listings = merged(rows, problems)
    set_aside_unlabelled(layout, set(folder.audio) - in_tables)
    asked = covered[sample] if sample else set()
    for split in ("train", "test"):
        name_clips([row for row in layout.rows(split) if row.path not in asked])
    remedy = "" if training else "Move such a file into a class's folder, or into one named test."
    blank = [row for row in layout.rows("train") if not row.label]
    for row in (row for row in blank if row.label_unknown or not layout.multilabel):
        problems.add("with no label", f"{row.where}: {row.name!r} has no label", remedy)
    problems.raise_if_any(place)

    if sample:
        layout.use_sample(sample.table)
        layout.listings = [r for r in layout.listings if r.split == "train" or r.path in asked]
    elif unmatched := next(filter(is_sample_submission, folder.tables), None):
        text = f"No row of {unmatched.name} names an audio file"
        if layout.rows("test"):  # a submission in any other form than the sample's is rejected
            raise EarmarkError(
                f"{text}, such as the test clip {layout.rows('test')[0].name!r}. "
                "Give it the test clips' names, or move it out of the data folder."
            )
        layout.notes.append(f"{text}, and there are no test clips, so no submission is written.")
    unused = {*folder.audio} - {*layout.unlabelled, *(row.path for row in layout.listings)}
    others = [table.path.name for table in found if "label" in table.at and table not in covered]
    encodings = {table.path.name: encoding_of(table.path).lower() for table in training}
    legacy = [f"{k} ({v})" for k, v in encodings.items() if not v.startswith(("utf", "ascii"))]
    folder.note("If a table's labels look wrong, save it as UTF-8. Encodings were guessed", legacy)
    folder.note("Clips with a blank cell of labels have no class", [row.name for row in blank])
    folder.note("Audio that no table lists is unused", [] if only else sorted(unused))
    folder.note("Files that are not named as audio or video are skipped", folder.unknown)
    folder.note("Other tables with labels are unused", others)
    return layout


def _read_labels(
    layout: Layout,
    rows: list[Listing],
    training: list[LabelsTable],
    sample: LabelsTable | None,
    folder: Folder,
) -> None:
    """Settle whether the labels are classes or numbers, and put them in the clip table's form."""
    table, options = next(iter(training), None), folder.options
    if options.target:
        layout.numeric, layout.target_reason = options.target == "number", "data.target says so"
    elif not options.multilabel:
        cells = [row.label for row in rows if row.split == "train"]
        layout.numeric, layout.target_reason = numeric_targets.kind_of_target(cells, table, sample)
    if not layout.numeric:
        layout.multilabel = tidy_labels(rows, training, folder)
        return
    layout.classes = (table.targets or [table.header("label")]) if table else ["label"]
    numeric_targets.read_numbers(rows, layout.classes, folder.problems)


def _training_tables(
    found: list[LabelsTable], place: Path, folder: Folder, paths_have_classes: bool
) -> list[LabelsTable]:
    """The tables that label training clips. There are none if folders or file names do."""

    def is_ground_truth(table: LabelsTable) -> bool:
        """FSD50K and ESC-50 come with other tables of labels, which are not for training."""
        above = column_key(str(table.path.parent.relative_to(folder.root)))
        return table.path.stem == "esc50" or ("label" in table.at and "groundtruth" in above)

    tables = [t for t in found if (t.path == place if place.is_file() else not t.is_test)]
    tables = list(filter(is_ground_truth, tables)) or tables
    needs_table = place.is_file() or not paths_have_classes
    if tables:
        numeric_targets.choose_columns(found, tables[0], guess=needs_table)
    if needs_table and not any("label" in table.at for table in tables):
        for table in found:
            table.infer_labels(from_last_column=True)
    labelled = [table for table in tables if "label" in table.at or table.questions]
    if labelled or not needs_table:
        return labelled
    if tables and tables[0].unused():
        tables[0].ask_for_label(tables[0].unused())
        raise EarmarkError(f"{tables[0].questions['label']}\n{SEVERAL_LABELS}")
    skipped = format_list((path.name for path in folder.tables), 5)
    raise EarmarkError(
        f"No labels found in {place}. Put the clips in one folder per class (two or more), add a "
        "table with the columns fname and label, or take them from names such as dog_1.wav with "
        "--set 'data.pattern=<label>_<take>'. For events, add Raven tables, Audacity tracks, or "
        "a table with fname, start, end and label."
        + (f" No labels of these audio files were found in {skipped}." if skipped else "")
    )


def _test_tables(found: list[LabelsTable], training: list[LabelsTable]) -> list[LabelsTable]:
    """The sample submission first. Labels beside the training table outrank those elsewhere."""
    tables = [table for table in found if table.is_test and table not in training]
    homes = {table.path.parent for table in training}
    labelled = [table for table in tables if "label" in table.at and not table.is_sample]
    beside = [table for table in labelled if table.path.parent in homes] or labelled
    kept = [table for table in tables if table in beside or table not in labelled]
    return sorted(kept, key=lambda table: not table.is_sample)


def tidy_labels(rows: list[Listing], tables: list[LabelsTable], folder: Folder) -> bool:
    """Give each class one spelling, and each cell one form. Returns whether it is multi-label."""
    plural = any(table.has_plural_labels() for table in tables)
    if (filled := {row.label for row in rows} - {""}) and all(map(labels.is_list, filled)):
        plural = True
        for row in rows:
            row.label = labels.from_list(row.label)
    cells = [row.label for row in rows if row.split == "train"]
    several = folder.options.multilabel if tables else False
    mark = labels.find_separator(cells, plural=plural, multilabel=several)
    written = {row.label for row in rows}
    parts = {cell: labels.split(cell, mark) if mark else [labels.tidy(cell)] for cell in written}
    usual = labels.usual_spellings(part for cell in cells for part in parts[cell])
    folder.notes += labels.respellings(usual)
    spell = labels.speller(usual.values())
    spelled = {cell: sorted(set(map(spell, own))) for cell, own in sorted(parts.items())}
    for row in rows:
        row.label = labels.join(spelled[row.label]) if mark else spelled[row.label][0]
    return mark is not None


def add_secondary_labels(layout: Layout) -> None:
    """Make the data multi-label. Where it declares its classes, other labels are left out."""
    if layout.numeric:
        raise EarmarkError("Secondary labels and soundscapes need --set data.target=classes")
    primary = [labels.parts(row.label, multilabel=layout.multilabel) for row in layout.listings]
    known = [*(name for names in primary for name in names), *layout.classes]
    spell, allowed, outside = labels.speller(known), set(known), set()
    for row, names in zip(layout.listings, primary, strict=True):
        others = set(map(spell, labels.several(row.secondary)))
        if layout.classes:
            outside |= others - allowed
            others &= allowed
        row.secondary = labels.join(sorted(others - {*names}))
        row.label = labels.join(sorted({*names, *others}))
    layout.multilabel = True
    layout.notes += listed({"Secondary labels that are not classes are unused": sorted(outside)})


def merged(rows: list[Listing], problems: Problems) -> list[Listing]:
    """One listing per file. Rows may repeat and complete each other."""
    first: dict[str, Listing] = {}
    for row in rows:
        if (kept := first.setdefault(row.path, row)) is row:
            continue
        kept.extras = row.extras | kept.extras
        for fact in MERGED_FACTS:
            ours, theirs = getattr(kept, fact), getattr(row, fact)
            if ours in (None, ""):
                setattr(kept, fact, ours if theirs is None else theirs)
            elif theirs not in (None, "", ours):
                line = f"{row.where}: the {fact} of {row.name!r} is {theirs!r}, but {kept.where}"
                remedy = SEVERAL_LABELS if fact == "label" else ""
                problems.add(f"whose {fact} is in dispute", f"{line} says {ours!r}", remedy)
    for row in first.values():
        if row.split == "train" and row.fold == "":
            problems.add("with no fold", f"{row.where}: {row.name!r} has no fold")
    return list(first.values())


def set_aside_unlabelled(layout: Layout, unlisted: Iterable[str]) -> None:
    """Beside a test set, a folder named unlabelled is more audio to learn from."""
    spare = {path for path in unlisted if folder_words(path) & WORDS["unlabelled"]}
    spare -= {row.path for row in layout.listings if row.split == "train" or row.label}
    if any(row.path not in spare for row in layout.rows("test")):
        layout.listings = [row for row in layout.listings if row.path not in spare]
        layout.unlabelled = sorted(spare)


def name_clips(clips: list[Listing]) -> None:
    """Name each clip by its file, with folders where they tell clips apart."""
    common = posixpath.commonpath([posixpath.dirname(row.path) for row in clips] or [""])
    bases = Counter(posixpath.basename(row.path) for row in clips)
    plain = len(bases) == len(clips) and not any(re.search(r"[/\\]", r.name) for r in clips)
    for row in clips:
        row.name = posixpath.basename(row.path) if plain else row.path[len(common) :].lstrip("/")
