"""Which kind of data a folder holds: clips, annotated recordings, or clips with soundscapes."""

from pathlib import Path

from earmark.data.options import DataOptions
from earmark.errors import EarmarkError
from earmark.readers import soundscapes
from earmark.readers.annotations import find_annotations
from earmark.readers.folder import Folder
from earmark.readers.layout import Layout, clip_layout
from earmark.readers.listings import LabelsTable
from earmark.readers.problems import listed
from earmark.readers.recordings import event_layout

NOT_TRUTH = (
    "Files with a detector's scores or verdicts are not taken for labels. "
    "To train on the rows that you have checked, see data.reviews"
)


def recognise(place: Path, options: DataOptions, only: str | None = None) -> Layout:
    """Read a data folder, or one table with the audio around it."""
    folder = Folder(place if place.is_dir() else place.parent)
    if place.is_file() and not folder.audio:
        folder = Folder(place.parent.parent)
    if not folder.audio:
        skipped = "".join(listed({" Skipped": folder.unknown}))
        raise EarmarkError(
            f"There are no audio files under {place}. Unpack any archives first.{skipped}"
        )
    found, strays = find_annotations(folder, options.columns)
    outputs = [file.path for file in found if file.is_output]
    notes = listed(
        {
            NOT_TRUTH: [path.name for path in outputs],
            "Tracks that are named after no recording are unused": [path.name for path in strays],
        }
    )
    if place in outputs:
        raise EarmarkError(notes[0])
    timed = [file for file in found if not file.is_output and options.columns.start != ""]
    files = [file for file in timed if place.is_dir() or file.path == place]
    if not any(file.spans or file.problems or not file.is_track for file in files):
        files = []  # blank text files alone don't make annotated recordings

    sample = soundscapes.window_sample(folder)
    taken = {*outputs, *(file.path for file in timed), sample.path if sample else None}
    folder.tables = [path for path in folder.tables if path not in taken]
    tables = [t for path in folder.tables if (t := LabelsTable.read(path, folder, options.columns))]
    roles = soundscapes.soundscapes(folder, sample)
    is_birdclef = bool(roles) and any(t.table.column("primary_label") is not None for t in tables)
    try:
        if (sample or is_birdclef) and (tables or not files):
            clipped = {path for table in tables if "label" in table.at for path in table.paths()}
            roles = {path: role for path, role in roles.items() if path not in clipped}
            classes = soundscapes.declared_classes(folder, sample)
            layout = clip_layout(place, folder.without_audio(roles), tables, options, only, classes)
            soundscapes.add_soundscapes(layout, folder, files, roles, sample, options.columns)
        elif files:
            layout = event_layout(place, folder, files, tables, options)
        else:
            layout = clip_layout(place, folder, tables, options, only)
    except EarmarkError as error:  # the labels that are missing may be in a file that was skipped
        raise EarmarkError("\n".join([str(error), *notes])) from error
    layout.notes += notes
    return layout
