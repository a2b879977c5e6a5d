"""The folder that holds an experiment: claiming it, and setting replaced work aside."""

import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from earmark.errors import EarmarkError
from earmark.inference.listing import EXPERIMENT_MARKER, is_experiment
from earmark.system import written
from earmark.system.files import atomic_write, digest, read_json

RECIPE = "params.yaml"
RUN = "steps/run.json"  # the data, the recipe and the code that the last run used
BLEND = "ensemble/blend.json"
STEP_VARIABLE = "EARMARK_STEP"  # set only in kernels that the runner starts
CHECKPOINT = "checkpoint.npz"
PROGRESS = "progress.json"
PROVENANCE = "provenance.json"
RESERVED_NAMES = (
    *("notebooks", "members", "report", "sources", "steps", "trunks", "replaced", "ensemble"),
    *("events", "pseudo-labels", "by-hand", "submissions", "submission.csv", "metrics.json"),
    *("clips.csv", "annotations.csv", "metadata.csv", "suspects.csv", RECIPE, EXPERIMENT_MARKER),
)


def fold_folder(out: Path, member: str, fold: int) -> Path:
    return out / "members" / member / f"fold{fold}"


def final_fold(folds: list[int]) -> int:
    """The number of a final fit: a fold that has no clips, so nothing is held out."""
    return max(folds) + 1


def training_folder(out: Path, member: str, fold: int, folds: list[int]) -> Path:
    """A fold's folder, or the final fit's."""
    return fold_folder(out, member, fold) if fold in folds else out / "members" / member / "final"


def predicting_folders(out: Path, member: str, folds: list[int]) -> list[Path]:
    """The trainings that score new audio: the final fit if there is one, or else these folds."""
    if ((final := out / "members" / member / "final") / PROVENANCE).exists():
        return [final]
    return [fold_folder(out, member, fold) for fold in folds]


def table_name(part: str, pooling: str | None) -> str:
    return f"{part}-{pooling}.csv" if pooling else f"{part}.csv"


def results_folder(out: Path, folds: Sequence[int]) -> Path:
    """Where results on these `folds` go: OUT, or OUT/trial if OUT has a blend of other folds too.

    No `folds` means all of them. So a quick trial never replaces a submission from more folds.
    """
    finished = {fold for own in read_json(out / BLEND).get("folds", {}).values() for fold in own}
    return out / "trial" if folds and finished - set(folds) else out


def require_usable(out: Path, *data: Path) -> None:
    """Refuse a folder inside the data, or one that holds somebody's other files."""
    for root in data:
        if out.resolve().is_relative_to(root.resolve()):
            raise EarmarkError(
                f"The output folder {out} is inside the data folder, which is never written to. "
                "Choose another with --out."
            )
    if out.exists() and not out.is_dir():
        raise EarmarkError(f"{out} is a file. Choose a folder with --out.")
    clashes = sorted(name for name in RESERVED_NAMES if os.path.lexists(out / name))
    if clashes and not is_experiment(out):
        raise EarmarkError(
            f"{out} is not an experiment, and its {', '.join(clashes)} would be overwritten. "
            "Choose another folder with --out."
        )


@contextmanager
def claimed(out: Path, wait: float = 0) -> Iterator[None]:
    """Hold the folder against other runs. The claim ends with the process, however it ends."""
    from filelock import FileLock, Timeout  # `predict` starts sooner without it

    out.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(out / ".lock").acquire(timeout=wait)
    except Timeout:
        raise EarmarkError(f"Another run is using {out}. Wait, or choose another --out.") from None
    with held:
        yield


def replaced_path(out: Path, path: Path) -> Path:
    """A new name under OUT/replaced, for what is now at `path`."""
    name = "-".join(path.relative_to(out).parts[-2:])
    (out / "replaced").mkdir(exist_ok=True)
    return out / "replaced" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}-{name}"


def set_aside(out: Path, path: Path) -> Path:
    """Move `path` under OUT/replaced, and return where it now is."""
    return path.rename(replaced_path(out, path))


Record = Mapping[str, Any]


def settings_of(record: Record) -> str:
    """A fingerprint of the parameters and code that a member's folds must share."""
    parameters = record["parameters"] | {"fold": 0, "data": "", "out": ""}
    return digest(parameters, record.get("cells_key"))


def are_whole(records: Sequence[Record], data: str) -> bool:
    """Whether every fold has finished, on the `data` of this fingerprint, with the same settings.

    The runner's folds always agree, even if a path among their parameters has since moved.
    """
    if any(record.get("data") != data for record in records):
        return False
    return len(set(map(settings_of, records))) == 1 or not any(r["by_hand"] for r in records)


def pretraining_of(weights: object) -> dict[str, Any]:
    """The name and time of the runner's pretraining that these weights come from, if they do."""
    fold = Path(str(weights)).parent
    if fold.parts[-5:-4] != ("sources",) or not (record := read_json(fold / PROVENANCE)):
        return {}
    return {"pretraining": fold.parts[-4], "pretraining_seconds": record["seconds"]}


def keep_edits(out: Path, paths: Iterable[Path]) -> list[str]:
    """Copy the files that are not as Earmark wrote them to OUT/replaced, so they can be replaced.

    Returns a sentence about each copy, for the user.
    """
    lines = []
    for path in paths:
        if written.is_replaceable(path):
            continue
        copy = replaced_path(out, path)
        if path.is_symlink() or path.is_dir():
            path.rename(copy)
        else:
            with atomic_write(copy) as scratch:
                shutil.copyfile(path, scratch)
            written.record(path)
        lines.append(f"{path.relative_to(out)} may hold your changes. It is kept as {copy}.")
    return lines
