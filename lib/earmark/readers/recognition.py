"""Which kind of data a folder holds: clips, annotated recordings, or clips with soundscapes."""

from pathlib import Path

from earmark.data.options import DataOptions
from earmark.errors import EarmarkError, format_list
from earmark.readers import soundscapes
from earmark.readers.annotations import find_annotations, own_recordings
from earmark.readers.audacity import TRACK
from earmark.readers.folder import Folder
from earmark.readers.layout import Layout, clip_layout
from earmark.readers.listings import LabelsTable
from earmark.readers.recordings import event_layout


def recognise(place: Path, options: DataOptions, only: str | None = None) -> Layout:
    """Read a data folder, or one table with the audio around it."""
    folder = _folder_of(place)
    timed = find_annotations(folder, options.columns)
    outputs = [file.path for file in timed if file.is_output]
    passed_over = (
        f"Files with a detector's scores or verdicts are not taken for labels ({len(outputs):,}): "
        f"{format_list((path.name for path in outputs), 5)}. To train on those that you have checked, "
        "see data.reviews."
    )
    if place in outputs:
        raise EarmarkError(passed_over)
    timed = [file for file in timed if not file.is_output and options.columns.start != ""]
    files = [file for file in timed if place.is_dir() or file.path == place]
    if not any(f.kind != TRACK or (f.spans and own_recordings(f, folder)) for f in files):
        files = []  # blank or stray text files alone make no annotated recordings

    sample = soundscapes.window_sample(folder)
    others = {*outputs, *(file.path for file in timed), *([sample.path] if sample else [])}
    rest = folder.without(tables=others)
    tables = _labels_tables(rest, options)
    roles = soundscapes.soundscapes(folder, sample)
    is_contest = sample or (
        roles and any(t.table.column("primary_label") is not None for t in tables)
    )
    try:
        if is_contest and (tables or not files):
            classes = soundscapes.declared_classes(folder, sample)
            clipped = {path for t in tables if "label" in t.at for path in t.paths()}
            roles = {path: role for path, role in roles.items() if path not in clipped}
            rest = rest.without(audio=roles)
            layout = clip_layout(place, rest, tables, options, only, classes)
            soundscapes.add_soundscapes(layout, folder, files, roles, sample)
        elif files:
            layout = event_layout(place, folder, files, tables, options)
        else:
            layout = clip_layout(place, rest, tables, options, only)
    except EarmarkError as error:
        if not outputs or files:
            raise
        raise EarmarkError(f"{error}\n{passed_over}") from error
    layout.notes += [passed_over] * bool(outputs)
    if unused := [f.path.name for f in timed if f.spans and place.is_dir() and not files]:
        layout.notes.append(
            f"Tracks that are named after no recording are unused: {format_list(unused)}"
        )
    return layout


def _labels_tables(folder: Folder, options: DataOptions) -> list[LabelsTable]:
    found = [t for path in folder.tables if (t := LabelsTable.read(path, folder, options.columns))]
    return [table for table in found if table.is_sample or "submission" not in table.words]


def _folder_of(place: Path) -> Folder:
    folder = Folder(place if place.is_dir() else place.parent)
    if place.is_file() and not folder.audio:
        folder = Folder(place.parent.parent)
    if not folder.audio:
        others = f" Passed over: {format_list(folder.unknown, 5)}" * bool(folder.unknown)
        raise EarmarkError(
            f"There are no audio files under {place}. Unpack any archives first.{others}"
        )
    return folder
