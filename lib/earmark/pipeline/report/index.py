"""The report: a page for each notebook, and an index that opens with the answer."""

from contextlib import suppress
from functools import partial
from html import escape
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.summary import remarks, summary
from earmark.errors import format_list, printable
from earmark.evaluation.audit import newest_suspects
from earmark.evaluation.event_metrics import EVENT_F1
from earmark.evaluation.leaderboard import leaderboard, legend
from earmark.pipeline.plan import EVENT_ANALYSIS, Plan
from earmark.pipeline.report.document import design, document
from earmark.pipeline.report.doubtful import doubtful_page
from earmark.pipeline.report.folder import ReportFolder
from earmark.pipeline.step import Step
from earmark.plots.fragments import facts_html, table_html
from earmark.system.files import digest, file_digest, read_json
from earmark.system.terminal import console, duration

INDEX, DOUBTFUL = "index.html", "doubtful-labels.html"
ANALYSIS = "04_oof_analysis"


def write_report(plan: Plan, dataset: Dataset, title: str) -> None:
    """Bring OUT/report up to date. A page is rendered only if what it shows has changed."""
    folder, look, pages = ReportFolder(plan.out), design(), [INDEX]
    for step in (step for step in plan.steps if step.executed.exists()):
        header, name = _header(step), f"{step.name}.html"
        with suppress(ValueError):  # cut short by a kill or a full disk
            key = digest(look, header, file_digest(step.executed))
            folder.write(name, key, partial(_notebook_page, step.executed, header))
            pages.append(name)
    analysis = next((s for s in plan.steps if s.name == ANALYSIS and s.is_done()), None)
    file, suspects = newest_suspects(plan.out)
    if analysis and len(suspects) and suspects.index.isin(dataset.train.index).all():
        key = digest(look, file, suspects.to_csv(), dataset.fingerprint, str(dataset.root))
        folder.write(DOUBTFUL, key, partial(doubtful_page, plan.out, dataset, file, suspects))
        pages.append(DOUBTFUL)
    folder.keep_only(pages)

    leads = _leads(plan.out, pages, file, len(suspects)) if analysis else []
    body = [
        f"<h1>Earmark: {escape(title)}</h1>",
        *(_failure(step) for step in plan.steps if step.stamp().get("state") == "failed"),
        _result(plan.out, leads + _event_leads(plan.out, pages)),
        f"<h2>Notebooks</h2>{_grid(plan.steps)}",
        f"<h2>Data</h2>{facts_html(summary(dataset))}",
        *(f"<p>{escape(line)}</p>" for line in remarks(dataset)),
    ]
    index = document(title, "\n".join(body))
    folder.write(INDEX, digest(index), lambda: index)
    if folder.moved:
        console.print(
            printable(
                "Files in report/ that had a page's name, but are not as Earmark wrote them, are "
                f"kept in {plan.out / 'replaced'}: {format_list((path.name for path in folder.moved), 3)}"
            )
        )


def _notebook_page(path: Path, header: str) -> str:
    from earmark.pipeline.report.pages import notebook_page  # a finished run needs no nbconvert

    return notebook_page(path, header)


def _header(step: Step) -> str:
    """Which training a page shows, and the values that it ran with."""
    if not step.trains:
        return ""
    fold = "pretraining" if step.fold is None else step.fold_name
    values = {k: v for k, v in step.parameters.items() if k not in ("out", "data")}
    items = "".join(f"<code>{escape(f'{k} = {v!r}')}</code> " for k, v in values.items())
    return (
        f"<header><p><b>Member {escape(step.member)}, {step.rate:,} Hz, {fold}</b></p>"
        f'<p class="values">Values used: {items}</p></header>'
    )


def _link(step: Step, text: str) -> str:
    cell = step.stamp().get("cell")
    target = quote(f"{step.name}.html") + (f"#cell-{cell}" if cell else "")
    exists = (step.out / "report" / f"{step.name}.html").exists()
    return f'<a href="{target}">{escape(text)}</a>' if exists else escape(text)


def _file(name: str) -> str:
    return f'<a href="../{quote(name)}">{escape(name)}</a>'


def _failure(step: Step) -> str:
    stamp = step.stamp()
    where = step.name + (f", cell {stamp['cell']}" if stamp["cell"] else "")
    return f'<div class="error">{_link(step, where)} failed: {escape(stamp["cause"])}</div>'


def _leads(out: Path, pages: list[str], file: str, suspects: int) -> list[str]:
    """Where to look next."""
    leads = []
    if f"{ANALYSIS}.html" in pages:
        pairs = pd.DataFrame(read_json(out / "metrics.json").get("confused_pairs", [])[:3])
        worst = [f"{row.label} taken for {row.guess} ({row.clips})" for row in pairs.itertuples()]
        link = f'<a href="{ANALYSIS}.html#Confusions">Confusions</a>'
        leads.append(f"{link}: {escape('; '.join(worst)) or 'none'}.")
    if DOUBTFUL in pages:
        link = f'<a href="{DOUBTFUL}">Doubtful labels</a>'
        leads.append(f"{link}: {suspects:,} to listen to, listed in {_file(file)}.")
    elif file:
        leads.append(f"Doubtful labels: none, so {_file(file)} is empty.")
    return leads


def _event_leads(out: Path, pages: list[str]) -> list[str]:
    page, classes = f"{EVENT_ANALYSIS}.html", read_json(out / "metrics.json").get("by_class", {})
    if page not in pages:
        return []
    scores = {name: own[EVENT_F1] or 0 for name, own in classes.items()}
    worst = [f"{name} ({scores[name]:.2f})" for name in sorted(scores, key=scores.__getitem__)]
    tables = {"events/oof.csv": "out of fold", "events/test.csv": "in the test recordings"}
    return [
        f'<a href="{page}#The-classes">The classes</a>, worst first: {escape(format_list(worst, 3))}.',
        f'<a href="{page}#Misses">Misses</a> and <a href="{page}#False-alarms">false alarms</a>, '
        "to see and play.",
        *(f"Detections {what}: {_file(k)}." for k, what in tables.items() if (out / k).exists()),
    ]


def _result(out: Path, leads: list[str]) -> str:
    board = leaderboard(out)
    if board.empty:
        return "<p>There are no scores or submissions until every training has finished.</p>"
    said = read_json(out / "metrics.json").get("verdict", {})
    answer = escape(" ".join(said.get("answer", [])))
    if submit := said.get("submit"):
        answer = answer.replace(f"Submit {escape(submit)}", f"Submit {_file(submit)}")
    elif EVENT_F1 not in board:
        answer += " The data has no test clips. To ship or enter the model, use earmark export."
    files = [path.relative_to(out).as_posix() for path in sorted(out.glob("submissions/*.csv"))]
    files += [
        name for name in ("metrics.json", "params.yaml", "clips.csv") if (out / name).exists()
    ]
    return (
        "".join(f'<p class="warning">{escape(line)}</p>' for line in said.get("warnings", []))
        + f'<p class="answer">{answer}</p><ul>{"".join(f"<li>{lead}</li>" for lead in leads)}</ul>'
        f"<h2>Leaderboard</h2><p>{escape(legend(out))}</p>"
        f'<div class="output">{table_html(board)}</div><p>Files: {", ".join(map(_file, files))}</p>'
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
    by_place = {
        (step.member, step.fold): step for step in steps if step.fold is not None and step.trains
    }
    folds = sorted({fold for _, fold in by_place})
    rates = {step.member: step.rate for step in by_place.values()}
    names = {fold: step.fold_name for (_, fold), step in by_place.items()}
    head = "".join(f"<th>{names[fold]}</th>" for fold in folds)
    rows = [
        f"<tr><th>{escape(member)}</th><td>{rate}</td>"
        f"{''.join(_cell(by_place.get((member, fold))) for fold in folds)}</tr>"
        for member, rate in rates.items()
    ]
    others = [
        f"<tr><th>{escape(step.name)}</th>{_cell(step)}</tr>"
        for step in steps
        if step.fold is None or not step.trains
    ]
    return (
        f"<table><tbody>{''.join(others)}</tbody></table>"
        f'<div class="output"><table><thead><tr><th></th><th>Hz</th>{head}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )
