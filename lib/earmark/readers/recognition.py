"""Which kind of data a folder holds: clips, annotated recordings, or clips with soundscapes."""

from pathlib import Path

from earmark.data.options import Columns, DataOptions
from earmark.errors import EarmarkError
from earmark.readers import soundscapes
from earmark.readers.annotations import find_annotations, located
from earmark.readers.folder import Folder
from earmark.readers.layout import Layout, add_secondary_labels, clip_layout
from earmark.readers.listings import LabelsTable
from earmark.readers.recordings import event_layout, verdict_layout
from earmark.readers.spans import read_annotations

NOT_TRUTH = (
    "Files with a detector's scores or verdicts are not taken for labels. "
    "To train on the rows that you have checked, see data.reviews, or pass the table as --data"
)


def recognise(place: Path, options: DataOptions, only: str | None = None) -> Layout:
    """Read a data folder, or one table with the audio around it."""
    file = read_annotations(place, Columns()) if place.is_file() else None
    if file and "verdict" in file.headers:
        return verdict_layout(file, options)
    folder = Folder(place if place.is_dir() else place.parent, options)
    if place.is_file() and not folder.audio:
        folder = Folder(place.parent.parent, options)
    try:
        return _layout(place, folder, only or "")
    except EarmarkError as error:  # what is missing may be in a file that was skipped
        raise EarmarkError("\n".join([str(error), *folder.notes])) from error


def _layout(place: Path, folder: Folder, only: str) -> Layout:
    if not folder.audio:
        folder.note("Files that are not named as audio or video", folder.unknown)
        raise EarmarkError(f"There are no audio files under {place}. Unpack any archives first.")
    found = find_annotations(folder)
    outputs = [file.path for file in found if file.is_output]
    folder.note(NOT_TRUTH, [path.name for path in outputs])
    if place in outputs:
        raise EarmarkError(f"{place} holds detections, and not labels.")
    timed = [file for file in found if not file.is_output and folder.options.columns.start != ""]
    files = [file for file in timed if place.is_dir() or file.path == place]
    if not any(file.spans or file.problems or not file.is_track for file in files):
        files = []  # blank text files alone don't make annotated recordings

    sample = soundscapes.window_sample(folder)
    taken = {*outputs, *(file.path for file in timed), sample.path if sample else None}
    folder.tables = [path for path in folder.tables if path not in taken]
    tables = [table for path in folder.tables if (table := LabelsTable.read(path, folder))]
    files = [located(file, folder) for file in files]
    folder.problems.raise_if_any(place)
    roles = soundscapes.soundscapes(folder, sample)
    is_birdclef = bool(roles) and any(t.table.column("primary_label") is not None for t in tables)
    if is_contest := (sample or is_birdclef) and (tables or not files):
        clipped = {path for table in tables if "label" in table.at for path in table.paths()}
        roles = {path: role for path, role in roles.items() if path not in clipped}
        folder.drop_audio(roles)
    elif files:
        return event_layout(place, folder, files, tables)
    layout = clip_layout(place, folder, tables, only)
    layout.classes += soundscapes.declared_classes(folder, sample) if is_contest else []
    if is_contest or any("secondary" in t.at and place in (t.path, folder.root) for t in tables):
        add_secondary_labels(layout)
    if is_contest:
        soundscapes.add_soundscapes(layout, files, roles, sample)
    return layout
