"""A run's stages, from a recipe and data to a report."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from earmark.data.dataset import Dataset
from earmark.data.options import DataOptions
from earmark.data.out_folder import RECIPE, RUN, claimed, keep_edits, require_usable, results_folder
from earmark.errors import EarmarkError
from earmark.evaluation.leaderboard import caption, leaderboard
from earmark.evaluation.targets import target_kind
from earmark.pipeline import execute, keys, reuse, trunk_check
from earmark.pipeline.imported import write_imports
from earmark.pipeline.plan import Plan, make_plan
from earmark.pipeline.preload import preload
from earmark.pipeline.progress import Board, decoding_bar
from earmark.pipeline.recipe import PSEUDO_LABELLER, Recipe, load_recipe
from earmark.pipeline.report.index import write_report
from earmark.pipeline.step import Failure, Step
from earmark.pipeline.sweeps import kind_of, suited
from earmark.readers.layout import Layout
from earmark.readers.published import data_name
from earmark.readers.reading import as_source, read_dataset, read_layout
from earmark.system import written
from earmark.system.files import write_json
from earmark.system.processes import ForkServer, WorkerDiedError, heartbeat
from earmark.system.terminal import console, print_facts, print_lines, print_table

RESULTS = {
    "report": "report/index.html",
    "notebooks": "notebooks",
    "submission": "submission.csv",
    "detections, out of fold": "events/oof.csv",
    "detections in test recordings": "events/test.csv",
    "doubtful labels": "suspects.csv",
}


def run_recipe(
    name: str,
    data: str,
    out: Path | None,
    changes: Sequence[str],
    server: ForkServer | None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    train_only: bool = False,
) -> Path:
    """Without a `server` to start kernels from, it only prints the plan."""
    recipe = load_recipe(name, changes)
    shown = (out or Path("outputs") / f"{recipe.path.stem}-{data_name(data)}").expanduser()
    if (place := results_folder(shown, recipe.top.only_folds)) != shown:
        print_lines([f"{shown} has a result on more folds, which stays. This trial is in {place}."])
        shown = place
    out, layout = shown.resolve(), read_layout(data, recipe.top.data)
    if layout.events:
        recipe = load_recipe(name, changes, has_events=True)
    recipe = suited(recipe, kind_of(layout))
    _prepare_notebooks(recipe, layout, out, server)
    pretrained = {member: spec.pretrain for member, spec in recipe.members.items()}
    sources = {m: read_layout(own[0], DataOptions()) for m, own in pretrained.items() if own}
    require_usable(out, layout.root, *(source.root for source in sources.values()))
    if server:
        trunk_check.require_backbones(recipe)
    weights = trunk_check.weight_fingerprints(recipe, fetch=bool(server))
    with claimed(out) if server else nullcontext():
        dataset, corpora = _read_data(recipe, layout, sources, decode=bool(server))
        plan = make_plan(recipe, dataset, out, corpora, weights)
        if train_only:
            plan = replace(plan, steps=[step for step in plan.steps if step.trains])
        if server is None:
            _print_plan(plan)
            return out
        _prepare_out(plan, recipe, dataset, data)
        with _reporting(server, plan, dataset, f"{recipe.path.stem} on {data_name(data)}"):
            if failures := _run_pending(plan, server, jobs, scheduler):
                raise EarmarkError(_failure_text(failures, shown))
    if (out / "metrics.json").exists():
        print_table(leaderboard(out), caption(out))
    print_lines(
        f"This run went without {trunk}, which couldn't be downloaded. The same command will "
        "use it once it can be, or once it is in the folder that EARMARK_WEIGHTS names."
        for trunk in trunk_check.went_without(plan.steps)
    )
    print_facts({k: str(shown / place) for k, place in RESULTS.items() if (out / place).exists()})
    return out


def _prepare_notebooks(
    recipe: Recipe, layout: Layout, out: Path, server: ForkServer | None
) -> None:
    """Check the imports of every notebook in the run, and have the server begin to make them."""
    kind = target_kind(events=bool(layout.events), numeric=layout.numeric)
    names = [name for name in (kind.eda, kind.audit, kind.ensemble) if name]
    if any(spec.teachers for spec in recipe.members.values()):
        names.append(PSEUDO_LABELLER)
    notebooks = [spec.notebook for spec in recipe.members.values()]
    notebooks += map(recipe.reader.notebook, names)
    if server:
        preload(server, sorted({m for own in notebooks for m in keys.library_modules(own, out)}))
    for notebook in notebooks:
        keys.require_current_imports(notebook, out)


def _read_data(
    recipe: Recipe, layout: Layout, sources: dict[str, Layout], *, decode: bool
) -> tuple[Dataset, dict[str, Dataset]]:
    def read(layout: Layout, options: DataOptions, rates: Iterable[int], folds: int) -> Dataset:
        rates = sorted(rates) if decode else []
        with decoding_bar() as progress:
            return read_dataset(layout, options, fold_count=folds, rates=rates, progress=progress)

    rates = {rate for spec in recipe.members.values() for rate in spec.rates}
    dataset = read(layout, recipe.top.data, rates, recipe.top.folds)
    dataset = replace(dataset, metric=recipe.top.metric)
    corpora = {
        name: as_source(read(source, DataOptions(), recipe.members[name].rates, 2), dataset)
        for name, source in sources.items()
    }
    return dataset, corpora


def _prepare_out(plan: Plan, recipe: Recipe, dataset: Dataset, data: str) -> None:
    """Move aside what is stale, and write the clip table and the recipe."""
    out, place = plan.out, Path(data).expanduser()
    print_facts(dataset.summary())
    print_lines([*dataset.remarks(), *plan.notes])
    trunk_check.reopen_what_went_without(plan.steps)
    print_lines([*reuse.reconcile(plan), *dataset.save(out), *keep_edits(out, [out / RECIPE])])
    print_lines(write_imports(plan.imports, dataset, out))
    for home, corpus in plan.sources.items():
        home.mkdir(parents=True, exist_ok=True)
        corpus.save(home)
    written.write(out / RECIPE, (text := recipe.resolved(out)).encode())
    data = os.path.abspath(place) if place.exists() else data
    write_json(out / RUN, {"data": data, "recipe": text, "code": plan.codes})


def _run_pending(
    plan: Plan, server: ForkServer, jobs: int | None, scheduler: str | None
) -> dict[str, Failure]:
    pending = [step for step in plan.steps if not step.is_done()]
    done = len(plan.steps) - len(pending)
    if not pending:
        console.print(f"All {done} notebooks are up to date.")
        return {}
    place = execute.dask(scheduler, jobs) if scheduler else execute.local(plan.steps, jobs, server)
    with place as pool:
        console.print(f"Running {len(pending)} notebooks ({done} up to date): {pool.description}.")
        return _run_steps(pending, pool, plan.out)


def _run_steps(waiting: list[Step], pool: execute.Pool, out: Path) -> dict[str, Failure]:
    """Start each step once it is ready. A failure stops only the steps that need that one.

    Leaving, by Ctrl-C too, stops the heartbeat and so the kernels.
    """
    unfinished, board = {step.name for step in waiting}, Board(waiting)
    running: dict[execute.Outcome, Step] = {}
    failures: dict[str, Failure] = {}
    with heartbeat(out) as run, board.bars:
        while True:
            for step in [step for step in waiting if unfinished.isdisjoint(step.needs)]:
                if future := pool.try_submit(step, run, list(running.values())):
                    waiting.remove(step)
                    running[future] = step
                    board.start(step)
            if not running:
                return failures
            board.update(running.values())
            done = wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done
            pool.require_alive(done)
            for future in done:
                step, error = running.pop(future), future.exception()
                if failure := Failure.caused_by(error) if error else future.result():
                    failures[step.name] = failure
                else:
                    unfinished.remove(step.name)
                board.finish(step, failure)


@contextmanager
def _reporting(server: ForkServer, plan: Plan, dataset: Dataset, title: str) -> Iterator[None]:
    """Write the report after the block, however it ends. A worker imports nbconvert meanwhile."""

    def write() -> list[str]:
        if has_work:  # otherwise the report is most likely current, and the server still starting
            with suppress(WorkerDiedError):
                return worker.call(f"{write_report.__module__}:write_report", plan, dataset, title)
        return write_report(plan, dataset, title)

    with closing(server.fork()) as worker:
        if has_work := not all(step.is_done() for step in plan.steps):
            worker.submit("builtins:exec", "import earmark.pipeline.report.pages", {})
        try:
            yield
        except BaseException:
            with suppress(OSError):  # a full disk is named by the error that is on its way
                print_lines(write())
            raise
        print_lines(write())


def _print_plan(plan: Plan) -> None:
    states, rows = reuse.states(plan), []
    for step in sorted(plan.steps, key=lambda step: not step.name.endswith("_eda")):
        fold = "-" if step.fold is None else step.fold_name
        rate = str(step.rate or "-")
        rows.append([step.notebook.stem, step.member or "-", rate, fold, states[step.name]])
    rows += [["imported", name, "-", "-", "not trained"] for name in plan.imports]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print_lines("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _failure_text(failures: dict[str, Failure], out: Path) -> str:
    count = "1 notebook" if len(failures) == 1 else f"{len(failures)} notebooks"
    lines = [f"{count} failed. Finished work is kept, and dependent steps did not run."]
    for name, failure in failures.items():
        cell = f", cell {failure.cell}" if failure.cell else ""
        lines.append(f"  {out / 'notebooks' / name}.ipynb{cell}: {failure.cause}")
    return "\n".join([*lines, f"Report: {out / 'report' / 'index.html'}"])
