"""Bringing OUT in line with a plan: stale training goes aside, and matching training returns."""

import shutil
from pathlib import Path

from earmark.data.out_folder import CHECKPOINT, keep_edits, set_aside, table_name
from earmark.evaluation.event_board import EVENT_PRODUCTS
from earmark.evaluation.leaderboard import BLEND_PRODUCTS
from earmark.migration.out_records import adopt_old_records
from earmark.pipeline.plan import Plan
from earmark.pipeline.step import STAMP, Step
from earmark.system.files import read_json

KEPT_NOTEBOOK = "executed.ipynb"
MEMBER_TABLES = [
    table_name(part, pooling) for part in ("oof", "test") for pooling in (None, "mean", "max")
]


def _earlier(out: Path) -> dict[str, Path]:
    """Set-aside trainings by key, a finished one where there is a choice."""
    stamps = {path.parent: read_json(path) for path in sorted(out.glob(f"replaced/*/{STAMP}"))}
    ranked = sorted(stamps, key=lambda folder: stamps[folder].get("state") == "done")
    return {stamps[folder].get("key", ""): folder for folder in ranked}


def states(plan: Plan) -> dict[str, str]:
    """Each step as "done", "resumes" or "to do". Nothing is changed."""
    earlier = _earlier(plan.out)
    result: dict[str, str] = {}
    for step in plan.steps:
        returns = step.key in earlier and read_json(earlier[step.key] / STAMP)["state"] == "done"
        ready = all(result[name] == "done" for name in step.needs) or step.trains
        resumes = step.stamp() and (step.folder / CHECKPOINT).exists()
        done = ready and (step.is_done() or (returns and not step.stamp()))
        result[step.name] = "done" if done else "resumes" if resumes else "to do"
    return result


def reconcile(plan: Plan) -> list[str]:
    """Leave in OUT only what is current, and return lines on what was moved."""
    out, trainings = plan.out, {step.folder: step for step in plan.steps if step.trains}
    unfinished = {step.name for step in trainings.values() if not step.is_done()}
    due = [step for step in plan.steps if unfinished & set(step.needs) or not step.is_done()]
    adopt_old_records(out)
    lines = keep_edits(out, [path for step in due for path in step.rewritten])
    for step in due:  # conclusions go first: they must never outlast what they rest on
        if not step.trains and (kept := _withdraw(step)):
            lines.append(f"The earlier blends and submissions are kept in {kept}.")
    places = ("members/*/fold*", "members/*/final", "sources/*/members/*/fold*")
    present = [folder for pattern in places for folder in out.glob(pattern)]
    stale = [
        folder
        for folder in present
        if (not _is_usable(trainings[folder]) if folder in trainings else (folder / STAMP).exists())
    ]
    for folder in stale:
        _retire(out, folder, trainings.get(folder))
    for folder in set(out.glob(".work-*")) - {step.working_directory for step in due}:
        lines.append(f"The files of an unfinished step are kept in {set_aside(out, folder)}.")
    earlier = _earlier(out)
    returned = sum(_bring_back(step, earlier.get(step.key)) for step in trainings.values())
    if stale:
        lines.append(
            f"Earlier trainings that don't match ({len(stale)}) are kept in {out / 'replaced'}."
        )
    if returned:
        lines.append(f"{returned} matching trainings came back from {out / 'replaced'}.")
    return lines


def _retire(out: Path, folder: Path, planned: Step | None) -> None:
    """Set a fold aside with its executed notebook. One that has lost files can't come back."""
    executed = out / "notebooks" / Path(read_json(folder / STAMP).get("notebook", "none")).name
    if planned and planned.stamp():
        (folder / STAMP).unlink()
    if executed.is_file():
        executed.replace(folder / KEPT_NOTEBOOK)
    for table in MEMBER_TABLES:
        (folder.parent / table).unlink(missing_ok=True)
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
    """Finished and whole, or unfinished under the same key and so able to resume."""
    stamp = step.stamp()
    return bool(stamp) and (stamp["state"] != "done" or step.is_done())


def _withdraw(step: Step) -> Path | None:
    """Take an analysis out of view. Returns where its blends and submissions went, if any."""
    (step.folder / STAMP).unlink(missing_ok=True)
    step.executed.unlink(missing_ok=True)
    found = [
        step.out / name
        for name in dict.fromkeys([*BLEND_PRODUCTS, *EVENT_PRODUCTS])
        if "metrics.json" in step.products and (step.out / name).exists()
    ]
    for path in found:
        (step.folder / "blends").mkdir(parents=True, exist_ok=True)
        shutil.move(path, step.folder / "blends" / path.name)
    blends = step.folder / "blends"
    return set_aside(step.out, blends) if blends.exists() else None
