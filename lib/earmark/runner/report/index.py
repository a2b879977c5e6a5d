"""The report's first page: the leaderboard, and the state of every notebook."""

import base64
from contextlib import suppress
from html import escape
from urllib.parse import quote

from earmark.data.dataset import Dataset
from earmark.data.findings import remarks, summary
from earmark.runner.plan import Plan
from earmark.runner.step import Step
from earmark.scoring.leaderboard import caption, leaderboard
from earmark.scoring.metrics import main_metric
from earmark.system.files import code_digest, digest, read_json, write_json, write_text
from earmark.system.terminal import duration


def write_report(plan: Plan, dataset: Dataset, title: str) -> None:
    """Write the pages, unless nothing has changed since they were written."""
    folder = plan.out / "report"
    executed = {step.name: step.executed for step in plan.steps if step.executed.exists()}
    state = (
        [step.stamp() for step in plan.steps],
        [path.stat().st_mtime_ns for path in executed.values()],
    )
    key, record = digest(state, title, code_digest(__file__)), plan.out / "steps" / "report.json"
    if read_json(record).get("key") == key and all(
        (folder / f"{n}.html").exists() for n in ("index", *executed)
    ):
        return
    from earmark.runner.report.pages import document, notebook_page

    for old in folder.glob("*.html"):
        old.unlink()
    for name, path in executed.items():
        with suppress(ValueError):  # cut short by a kill or a full disk
            write_text(folder / f"{name}.html", notebook_page(path))
    facts = "".join(
        f'<tr><th>{k}</th><td style="text-align:left">{escape(v)}</td></tr>'
        for k, v in summary(dataset).items()
    )
    body = [
        f"<h1>Earmark: {escape(title)}</h1>",
        *(_failure(step) for step in plan.steps if step.stamp().get("state") == "failed"),
        _scores(plan, main_metric(dataset.multilabel)),
        f"<h2>Notebooks</h2>{_grid(plan.steps)}",
        f"<h2>Data</h2><table><tbody>{facts}</tbody></table>",
        *(f"<p>{escape(line)}</p>" for line in remarks(dataset)),
    ]
    write_text(folder / "index.html", document(title, "\n".join(body)))
    write_json(record, {"key": key})


def _link(step: Step, text: str) -> str:
    cell = step.stamp().get("cell")
    target = quote(f"{step.name}.html") + (f"#cell-{cell}" if cell else "")
    exists = (step.out / "report" / f"{step.name}.html").exists()
    return f'<a href="{target}">{escape(text)}</a>' if exists else escape(text)


def _failure(step: Step) -> str:
    stamp = step.stamp()
    where = step.name + (f", cell {stamp['cell']}" if stamp["cell"] else "")
    return f'<div class="error">{_link(step, where)} failed: {escape(stamp["cause"])}</div>'


def _scores(plan: Plan, metric: str) -> str:
    board = leaderboard(plan.out)
    if board.empty:
        return "<p>There are no scores or submissions until every training has finished.</p>"
    from earmark.display import page
    from earmark.display.scores import score_against_time

    chart = base64.b64encode(page.picture(score_against_time(board, metric))).decode()
    files = [
        path.relative_to(plan.out).as_posix() for path in sorted(plan.out.glob("submissions/*.csv"))
    ]
    links = ", ".join(
        f'<a href="../{quote(name)}">{escape(name)}</a>'
        for name in [*files, "suspects.csv", "params.yaml", "clips.csv"]
        if (plan.out / name).exists()
    )
    image = f'<img alt="Score against training time" src="data:image/png;base64,{chart}">'
    return (
        f"<h2>Leaderboard</h2><p>{escape(caption(plan.out))}</p>"
        f'<div class="output">{page.table_html(board)}</div>'
        f"{image}<p>Files: {links}</p>"
    )


def _cell(step: Step | None) -> str:
    if step is None:
        return "<td></td>"
    stamp = step.stamp()
    state = stamp.get("state", "not run").replace("running", "interrupted")
    text = f"done, {duration(stamp['seconds'])}" if state == "done" else state
    look = state if state in ("done", "failed") else "unfinished"
    return f'<td class="{look}">{_link(step, text)}</td>'


def _grid(steps: list[Step]) -> str:
    by_place = {(step.member, step.fold): step for step in steps if step.fold is not None}
    folds = sorted({fold for _, fold in by_place})
    rates = {step.member: step.rate for step in by_place.values()}
    head = "".join(f"<th>fold {fold}</th>" for fold in folds)
    rows = [
        f"<tr><th>{escape(member)}</th><td>{rate}</td>"
        f"{''.join(_cell(by_place.get((member, fold))) for fold in folds)}</tr>"
        for member, rate in rates.items()
    ]
    others = [
        f"<tr><th>{escape(step.name)}</th>{_cell(step)}</tr>" for step in steps if step.fold is None
    ]
    return (
        f"<table><tbody>{''.join(others)}</tbody></table>"
        f'<div class="output"><table><thead><tr><th></th><th>Hz</th>{head}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )
