"""The files under a folder, and which of them are recordings."""

import os
from collections.abc import Iterator
from pathlib import Path

from earmark.errors import EarmarkError

AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".w64", ".rf64", ".bwf", ".flac", ".ogg", ".oga", ".opus", ".spx", ".mp3"),
    *(".mp2", ".m4a", ".m4b", ".m4r", ".aac", ".ac3", ".aif", ".aiff", ".aifc", ".caf", ".amr"),
    *(".awb", ".au", ".snd", ".wma", ".mka", ".weba", ".wv", ".ape", ".tta", ".sph", ".voc"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".wmv", ".asf", ".flv", ".mpg", ".mpeg"),
    *(".mts", ".m2ts", ".ogv", ".3gp", ".3gpp", ".3g2", ".3ga"),  # a video's sound is a recording
)
LITTER_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".xlsx", ".md", ".rst", ".pdf", ".html", ".json", ".yaml", ".yml"),
    *(".xml", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".py", ".ipynb", ".log", ".bak", ".ini"),
    *(".db", ".asd", ".pkf", ".reapeaks", ".sfk", "readme", "license", "licence"),
)
EXPERIMENT_MARKER = "experiment.json"


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def is_litter(name: str) -> bool:
    """Whether a file is of a kind that lies beside recordings, and is never one itself."""
    return name.lower().endswith(LITTER_SUFFIXES)


def is_experiment(folder: Path) -> bool:
    """Whether Earmark wrote this folder. Another program's experiment.json doesn't count."""
    marker = folder / EXPERIMENT_MARKER
    return marker.is_file() and all(
        key in marker.read_bytes() for key in (b'"format"', b'"classes"', b'"folds_given"')
    )


def walk(root: Path) -> Iterator[str]:
    """Every file as a POSIX path from `root`, except hidden files and experiments."""
    for here, folders, names in os.walk(root, onerror=_refuse, followlinks=True):
        place = Path(here)
        loops = place.is_symlink() and place.parent.resolve().is_relative_to(place.resolve())
        if place != root and (loops or is_experiment(place)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        prefix = "" if place == root else f"{place.relative_to(root).as_posix()}/"
        yield from (prefix + name for name in names if not name.startswith((".", "~$")))


def _refuse(error: OSError) -> None:
    raise EarmarkError(f"Can't list {error.filename}: {error.strerror}.")
