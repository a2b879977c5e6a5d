"""The folder that holds an experiment: claiming it, and setting replaced work aside."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from earmark.errors import EarmarkError
from earmark.runtime.listing import EXPERIMENT_MARKER

RECIPE = "params.yaml"
LOCK = ".lock"
STEP_VARIABLE = "EARMARK_STEP"  # set only in kernels that the runner starts
CHECKPOINT = "checkpoint.npz"
PROGRESS = "progress.json"
PROVENANCE = "provenance.json"
MODEL_CARD = "model.json"


def fold_folder(out: Path, member: str, fold: int) -> Path:
    return out / "members" / member / f"fold{fold}"


def table_name(part: str, pooling: str | None) -> str:
    return f"{part}-{pooling}.csv" if pooling else f"{part}.csv"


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
    ours = {"notebooks", "members", "report", "sources", "steps", "trunks", "replaced", "ensemble"}
    ours |= {"submissions", "submission.csv", "metrics.json", "clips.csv", RECIPE}
    clashes = sorted(path.name for path in out.glob("*") if path.name in ours)
    if clashes and not (out / EXPERIMENT_MARKER).exists():
        raise EarmarkError(
            f"{out} is not an experiment, and its {', '.join(clashes)} would be overwritten. "
            "Choose another folder with --out."
        )


@contextmanager
def claimed(out: Path, wait: float = 0) -> Iterator[None]:
    """Hold the folder against other runs. The claim ends with the process, however it ends."""
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / LOCK)
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        raise EarmarkError(
            f"Another run is using {out}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def set_aside(out: Path, path: Path) -> Path:
    """Move `path` to a new folder under OUT/replaced, and return where it now is."""
    name = "-".join(path.relative_to(out).parts[-2:])
    target = out / "replaced" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}-{name}"
    target.parent.mkdir(exist_ok=True)
    return path.rename(target)
