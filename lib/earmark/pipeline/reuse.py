"""Bringing OUT in line with a plan: stale training goes aside, and matching training returns."""

from contextlib import suppress
from pathlib import Path

from earmark.data.dataset import ANNOTATIONS, METADATA
from earmark.data.out_folder import (
    CHECKPOINT,
    RECIPE,
    RUN,
    keep_edits,
    replaced_path,
    set_aside,
    table_name,
)
from earmark.evaluation.targets import RESULTS
from earmark.inference.listing import EXPERIMENT_MARKER
from earmark.migration.out_records import adopt_old_records
from earmark.pipeline.plan import Plan
from earmark.pipeline.step import STAMP, Step
from earmark.system.files import read_json

KEPT_NOTEBOOK = "executed.ipynb"
# Copied with replaced blends, so that `compare` can still score them and show their settings.
DESCRIPTIONS = (EXPERIMENT_MARKER, "clips.csv", ANNOTATIONS, METADATA, RECIPE, RUN)
TRAINING_FOLDERS = ("members/*/fold*", "members/*/final", "sources/*/members/*/fold*")
MEMBER_TABLES = [table_name(part, how) for part in ("oof", "test") for how in (None, "mean", "max")]


def _earlier(out: Path) -> dict[str, Path]:
    """The trainings in OUT/replaced by key, with a finished one where there is a choice."""
    stamps = {path.parent: read_json(path) for path in sorted(out.glob(f"replaced/*/{STAMP}"))}
    ranked = sorted(stamps, key=lambda folder: stamps[folder].get("state") == "done")
    return {stamps[folder].get("key", ""): folder for folder in ranked}


def states(plan: Plan) -> dict[str, str]:
    """Each step as "done", "resumes" or "to do". Nothing is changed."""
    earlier = _earlier(plan.out)
    result: dict[str, str] = {}
    for step in plan.steps:
        returns = step.key in earlier and read_json(earlier[step.key] / STAMP)["state"] == "done"
        ready = step.trains or all(result[name] == "done" for name in step.needs)
        resumes = step.stamp() and (step.folder / CHECKPOINT).exists()
        done = ready and (step.is_done() or (returns and not step.stamp()))
        result[step.name] = "done" if done else "resumes" if resumes else "to do"
    return result


def reconcile(plan: Plan) -> list[str]:
    """Leave in OUT only what is current, and return sentences about what was moved."""
    out, trainings = plan.out, {step.folder: step for step in plan.steps if step.trains}
    adopt_old_records(out)
    unfinished = {step.name for step in trainings.values() if not step.is_done()}
    due = [step for step in plan.steps if unfinished & set(step.needs) or not step.is_done()]
    lines = keep_edits(out, [step.executed for step in due])
    for step in due:  # results go first, so that none outlasts the trainings that it came from
        if not step.trains:
            lines += _withdraw(step)
    for folder in set(out.glob(".work-*")) - {step.working_directory for step in due}:
        lines.append(f"The files of an unfinished step are kept in {set_aside(out, folder)}.")
    stale = [
        folder
        for pattern in TRAINING_FOLDERS
        for folder in out.glob(pattern)
        if (not _is_usable(trainings[folder]) if folder in trainings else (folder / STAMP).exists())
    ]
    for folder in stale:
        _retire(out, folder, trainings.get(folder))
    earlier, replaced = _earlier(out), out / "replaced"
    if stale:
        lines.append(f"Earlier trainings that don't match ({len(stale)}) are kept in {replaced}.")
    if returned := sum(_bring_back(step, earlier.get(step.key)) for step in trainings.values()):
        lines.append(f"{returned} matching trainings came back from {replaced}.")
    return lines


def _retire(out: Path, folder: Path, planned: Step | None) -> None:
    """Set a fold aside with its executed notebook and the tables that include it.

    One that has lost files can't come back.
    """
    executed = out / "notebooks" / Path(read_json(folder / STAMP).get("notebook", "none")).name
    if planned and planned.stamp():
        (folder / STAMP).unlink()
    if executed.is_file():
        executed.replace(folder / KEPT_NOTEBOOK)
    for table in MEMBER_TABLES:
        with suppress(FileNotFoundError):
            (folder.parent / table).replace(folder / f"all-folds-{table}")
    set_aside(out, folder)
    if not any(folder.parent.iterdir()):
        folder.parent.rmdir()


def _bring_back(step: Step, earlier: Path | None) -> bool:
    if earlier is None or step.folder.exists():
        return False
    for place in (step.folder.parent, step.executed.parent):
        place.mkdir(parents=True, exist_ok=True)
    if (earlier / KEPT_NOTEBOOK).exists():
        (earlier / KEPT_NOTEBOOK).replace(step.executed)
    earlier.rename(step.folder)
    if not _is_usable(step):
        _retire(step.out, step.folder, step)
    return step.folder.exists()


def _is_usable(step: Step) -> bool:
    """Whether it is finished and whole, or unfinished under the same key and so able to resume."""
    stamp = step.stamp()
    return bool(stamp) and (stamp["state"] != "done" or step.is_done())


def _withdraw(step: Step) -> list[str]:
    """Take an analysis out of view. If it made the blends, they go to OUT/replaced."""
    (step.folder / STAMP).unlink(missing_ok=True)
    step.executed.unlink(missing_ok=True)
    found = [name for name in RESULTS if name in step.products and (step.out / name).exists()]
    if not found:
        return []
    kept = replaced_path(step.out, step.folder / "blends")
    kept.mkdir()
    for name in found:
        (step.out / name).move(_with_parent(kept / name))
    for name in DESCRIPTIONS:
        with suppress(FileNotFoundError):
            (step.out / name).copy(_with_parent(kept / name))
    return [f"The earlier blends and submissions are kept in {kept}."]


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    return path
