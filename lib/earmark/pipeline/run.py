"""A run's stages, from a recipe and data to a report."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from earmark.data.dataset import Dataset
from earmark.data.options import DataOptions
from earmark.data.out_folder import RECIPE, claimed, keep_edits, require_usable
from earmark.data.summary import remarks, summary
from earmark.errors import EarmarkError, printable
from earmark.evaluation.leaderboard import caption, leaderboard
from earmark.pipeline import keys, pools, reuse
from earmark.pipeline.cluster import connect
from earmark.pipeline.dispatch import run_steps
from earmark.pipeline.plan import ANALYSES, EVENT_ANALYSES, Plan, analysis_notebook, plan
from earmark.pipeline.preload import preload
from earmark.pipeline.progress import decoding_bar
from earmark.pipeline.recipe import Recipe, load_recipe
from earmark.pipeline.reporting import reporting
from earmark.pipeline.step import Failure, Step
from earmark.pipeline.suiting import kind_of, suited
from earmark.pipeline.trunk_check import (
    reopen_what_went_without,
    require_backbones,
    weight_fingerprints,
    went_without,
)
from earmark.readers.layout import Layout
from earmark.readers.published import data_name
from earmark.readers.reading import as_source, read_dataset, read_layout
from earmark.system import written
from earmark.system.files import write_json
from earmark.system.forkserver import ForkServer
from earmark.system.terminal import console, print_facts, print_table


def sweep(
    recipe_name: str,
    data: str,
    out: Path | None,
    changes: Sequence[str],
    server: ForkServer | None,
    *,
    jobs: int | None,
    scheduler: str | None,
    train_only: bool,
) -> Path:
    """Without a `server` to start kernels from, it only prints the plan."""
    dry_run = server is None
    recipe = load_recipe(recipe_name, changes)
    shown = (out or Path("outputs") / f"{recipe.path.stem}-{data_name(data)}").expanduser()
    out = shown.resolve()
    layout = read_layout(data, recipe.top.data)
    recipe, skipped = suited(recipe, kind_of(layout))
    if server:
        preload(server, _library_modules(recipe, events=bool(layout.events)))
    sources = {
        name: read_layout(spec.pretrain[0], DataOptions())
        for name, spec in recipe.members.items()
        if spec.pretrain
    }
    require_usable(out, layout.root, *(source.root for source in sources.values()))
    if not dry_run:
        require_backbones(recipe)
    weights = weight_fingerprints(recipe, fetch=not dry_run)
    with nullcontext() if dry_run else claimed(out):
        dataset, corpora = _read_data(recipe, layout, sources, decode=not dry_run)
        planned = plan(recipe, dataset, out, corpora, weights)
        if train_only:
            planned = replace(planned, steps=[step for step in planned.steps if step.trains])
        if server is None:
            _print_plan(planned)
            return out
        print_facts(summary(dataset))
        reopen_what_went_without(planned.steps)
        moved = [*keep_edits(out, [out / RECIPE]), *reuse.reconcile(planned), *dataset.save(out)]
        for line in [*remarks(dataset), *skipped, *planned.notes, *moved]:
            console.print(printable(line))
        for home, corpus in planned.sources.items():
            home.mkdir(parents=True, exist_ok=True)
            corpus.save(home)
        written.write(out / RECIPE, recipe.resolved(out).encode())
        place = Path(data).expanduser()
        write_json(out / "steps/run.json", {"data": os.path.abspath(place) if place.exists() else data})
        title = f"{recipe.path.stem} on {data_name(data)}"
        with reporting(server, planned, dataset, title):
            if failures := _execute(planned.steps, out, server, jobs, scheduler):
                raise EarmarkError(_failure_text(failures, shown))
    if (out / "metrics.json").exists():
        print_table(leaderboard(out), caption(out))
    for name in went_without(planned.steps):
        console.print(
            f"This run went without {name}, which couldn't be downloaded. The same command will "
            "use it once it can be, or once it is in the folder that EARMARK_WEIGHTS names."
        )
    places = {
        "report": "report/index.html",
        "notebooks": "notebooks",
        "submission": "submission.csv",
        "detections, out of fold": "events/oof.csv",
        "detections in test recordings": "events/test.csv",
        "doubtful labels": "suspects.csv",
    }
    print_facts(
        {what: str(shown / place) for what, place in places.items() if (out / place).exists()}
    )
    return out


def _library_modules(recipe: Recipe, *, events: bool) -> list[str]:
    notebooks = [spec.notebook for spec in recipe.members.values()]
    analyses = EVENT_ANALYSES if events else ANALYSES
    notebooks += [analysis_notebook(recipe, name) for name in analyses]
    return sorted({name for notebook in notebooks for name in keys.library_modules(notebook)})


def _read_data(
    recipe: Recipe, layout: Layout, sources: dict[str, Layout], *, decode: bool
) -> tuple[Dataset, dict[str, Dataset]]:
    def read(layout: Layout, options: DataOptions, rates: list[int], folds: int) -> Dataset:
        with decoding_bar() as progress:
            return read_dataset(
                layout, options, fold_count=folds, rates=rates * decode, progress=progress
            )

    rates = sorted({rate for spec in recipe.members.values() for rate in spec.rates})
    dataset = read(layout, recipe.top.data, rates, recipe.top.folds)
    dataset = replace(dataset, metric=recipe.top.metric)
    corpora = {
        name: as_source(read(source, DataOptions(), recipe.members[name].rates, 2), dataset)
        for name, source in sources.items()
    }
    return dataset, corpora


def _execute(
    steps: list[Step], out: Path, server: ForkServer, jobs: int | None, scheduler: str | None
) -> dict[str, Failure]:
    pending = [step for step in steps if not step.is_done()]
    done = len(steps) - len(pending)
    if not pending:
        console.print(f"All {done} notebooks are up to date.")
        return {}
    with connect(scheduler, jobs) if scheduler else pools.local(steps, jobs, server) as pool:
        console.print(f"Running {len(pending)} notebooks ({done} up to date): {pool.description}.")
        return run_steps(pending, pool, out)


def _print_plan(planned: Plan) -> None:
    states = reuse.states(planned)
    rows = [
        [
            s.notebook.stem,
            s.member or "-",
            f"{s.rate or '-'}",
            "-" if s.fold is None else s.fold_name,
            states[s.name],
        ]
        for s in sorted(planned.steps, key=lambda step: not step.notebook.stem.endswith("_eda"))
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        console.print("  ".join(map(str.ljust, row, widths, strict=False)).rstrip())


def _failure_text(failures: dict[str, Failure], out: Path) -> str:
    lines = [
        f"{len(failures)} notebook{'s' * (len(failures) > 1)} failed. "
        "Finished work is kept; nothing that rests on a failed notebook was made."
    ]
    for name, failure in failures.items():
        cell = f", cell {failure.cell}" if failure.cell else ""
        lines.append(f"  {out / 'notebooks' / name}.ipynb{cell}: {failure.cause}")
    return "\n".join([*lines, f"Report: {out / 'report' / 'index.html'}"])
