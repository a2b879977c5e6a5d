"""The report: an index with the result, a page for each notebook, and one of doubtful labels."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from html import escape
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.out_folder import keep_edits
from earmark.data.summary import remarks, summary
from earmark.errors import EarmarkError
from earmark.evaluation.audit import newest_suspects
from earmark.evaluation.leaderboard import leaderboard, legend
from earmark.evaluation.targets import target_of
from earmark.pipeline.plan import Plan
from earmark.pipeline.report.document import BACK, HERE, document
from earmark.pipeline.step import Step
from earmark.plots.fragments import EXCERPT_SECONDS, facts_html, loudest, player_html, table_html
from earmark.system import written
from earmark.system.files import content_digest, digest, file_digest, read_json
from earmark.system.terminal import duration

DOUBTFUL = "doubtful-labels.html"
MADE_FROM = b"<!-- Earmark made this page from "  # a page ends with this, and a fingerprint
MOST_EXCERPTS = 200  # each adds 20 kB to the page
EXCERPT_RATE = 32000
FILES = ("submissions/*.csv", "events/*.csv", "metrics.json", "params.yaml", "clips.csv")


def write_report(plan: Plan, dataset: Dataset, title: str) -> list[str]:
    """Bring OUT/report up to date. Returns sentences about any edited pages that were kept."""
    out, design = plan.out, content_digest(HERE)
    pages: list[str] = []
    said: list[str] = []

    def write(name: str, render: Callable[[], str], *shown: str) -> None:
        """A page is rendered only if what it shows has changed."""
        path, ending = out / "report" / name, MADE_FROM + f"{digest(design, shown)} -->".encode()
        if not (written.is_ours(path) and path.read_bytes().endswith(ending)):
            content = render().encode(errors="replace") + ending
            said.extend(keep_edits(out, [path]))
            written.write(path, content)
        pages.append(name)

    for step in (step for step in plan.steps if step.executed.exists()):
        header = _header(step)
        with suppress(ValueError):  # the notebook was cut short by a kill or a full disk
            render = partial(_notebook_page, step.executed, header)
            write(f"{step.name}.html", render, header, file_digest(step.executed))
    file, suspects = newest_suspects(out)
    leads = _leads(out, pages)
    if file and any(
        step.name == target_of(dataset).audit and step.is_done() for step in plan.steps
    ):
        if len(suspects) and suspects.index.isin(dataset.train.index).all():
            render = partial(_doubtful_page, out, dataset, file, suspects)
            write(DOUBTFUL, render, file, suspects.to_csv(), dataset.fingerprint, str(dataset.root))
            link = f'<a href="{DOUBTFUL}">Doubtful labels</a>'
            leads.append(f"{link}: {len(suspects):,} to listen to, listed in {_file(file)}.")
        else:
            leads.append(f"Doubtful labels: none, so {_file(file)} is empty.")
    for path in out.glob("report/*.html"):
        is_stale = path.name not in ("index.html", *pages) and written.is_ours(path)
        if is_stale and MADE_FROM in path.read_bytes():
            written.remove(path)
    body = [
        f"<h1>Earmark: {escape(title)}</h1>",
        *(_failure(step) for step in plan.steps if step.stamp().get("state") == "failed"),
        _result(out, leads),
        f"<h2>Notebooks</h2>{_grid(plan.steps)}",
        f"<h2>Data</h2>{facts_html(summary(dataset))}",
        *(f"<p>{escape(line)}</p>" for line in remarks(dataset)),
    ]
    write("index.html", partial(document, title, "\n".join(body)), *body)
    return said


def _notebook_page(path: Path, header: str) -> str:
    from earmark.pipeline.report.pages import notebook_page  # a finished run needs no nbconvert

    return notebook_page(path, header)


def _header(step: Step) -> str:
    """Which training a page shows, and the values that it ran with."""
    if not step.trains:
        return ""
    fold = "pretraining" if step.fold is None else step.fold_name
    values = {k: repr(v) for k, v in step.parameters.items() if k not in ("out", "data")}
    if step.parameters.get("steps_per_clip"):
        with suppress(OSError, ValueError, KeyError):  # it has no history of steps
            ran = pd.read_csv(step.folder / "history.csv", usecols=["step"])["step"].max()
            if ran != step.parameters["steps"]:
                values["steps"] = f"{ran} (by steps_per_clip)"
    items = "".join(f"<code>{escape(f'{k} = {v}')}</code> " for k, v in values.items())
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


def _leads(out: Path, pages: list[str]) -> list[str]:
    """Links to the sections of the analyses that are worth reading next."""
    return [
        f'<a href="{name}.html#{title.replace(" ", "-")}">{escape(title)}</a>: {escape(text)}'
        for name, sections in read_json(out / "metrics.json").get("sections", {}).items()
        for title, text in sections.items()
        if f"{name}.html" in pages
    ]


def _result(out: Path, leads: list[str]) -> str:
    board = leaderboard(out)
    if board.empty:
        return "<p>There are no scores or submissions until every training has finished.</p>"
    said = read_json(out / "metrics.json").get("verdict", {})
    answer = escape(" ".join(said.get("answer", [])))
    if submit := said.get("submit"):
        answer = answer.replace(f"Submit {escape(submit)}", f"Submit {_file(submit)}")
    files = [str(path.relative_to(out)) for pattern in FILES for path in sorted(out.glob(pattern))]
    return (
        "".join(f'<p class="warning">{escape(line)}</p>' for line in said.get("warnings", []))
        + f'<p class="answer">{answer}</p><ul>{"".join(f"<li>{lead}</li>" for lead in leads)}</ul>'
        f"<h2>Leaderboard</h2><p>{escape(legend(out))}</p>"
        f'<div class="output">{table_html(board)}</div><p>Files: {", ".join(map(_file, files))}</p>'
    )


def _cell(step: Step) -> str:
    stamp = step.stamp()
    state = stamp.get("state", "not run").replace("running", "interrupted")
    text = f"done, {duration(stamp['seconds'])}" if state == "done" else state
    look = state if state in ("done", "failed") else "unfinished"
    return f'<td class="{look}">{_link(step, text)}</td>'


def _grid(steps: list[Step]) -> str:
    """A table of the steps that are no fold of a member, and one of members by fold."""
    folds = [step for step in steps if step.trains and step.fold is not None]
    head = "".join(dict.fromkeys(f"<th>{step.fold_name}</th>" for step in folds))
    rows = {step.member: f"<tr><th>{escape(step.member)}</th>" for step in folds}
    for step in folds:
        rows[step.member] += _cell(step)
    others = [f"<tr><th>{escape(s.name)}</th>{_cell(s)}</tr>" for s in steps if s not in folds]
    return (
        f'<div class="output"><table><tbody>{"".join(others)}</tbody></table></div>'
        f'<div class="output"><table><thead><tr><th></th>{head}</tr></thead>'
        f"<tbody>{'</tr>'.join(rows.values())}</tbody></table></div>"
    )


def _doubtful_page(out: Path, dataset: Dataset, file: str, suspects: pd.DataFrame) -> str:
    """The page of doubtful labels, with a player for each."""
    rows = dataset.train.loc[suspects.index]
    cards = [
        f"<li><b>{escape(row['label'] or 'no label')}</b>, or {escape(row['suggested'])}? "
        f"({row['score']:.2f})<br><small>{escape(row['fname'])}</small>"
        f"{_player(out, dataset, rows[at : at + 1], excerpt=at < MOST_EXCERPTS)}</li>"
        for at, row in enumerate(suspects.to_dict("records"))
    ]
    about = (
        f"These are the {len(suspects):,} clips of {_file(file)}, with the likeliest mistake "
        "first. Each shows its label, the prediction, and the chance that the label is wrong. "
        f"A player has the loudest {EXCERPT_SECONDS} seconds."
    )
    if len(cards) > MOST_EXCERPTS:
        about += f" After the first {MOST_EXCERPTS}, it plays the file in the data folder."
    body = f'{BACK}<h1>Doubtful labels</h1><p>{about}</p><ol class="clips">{"".join(cards)}</ol>'
    return document("Doubtful labels", body)


def _player(out: Path, dataset: Dataset, row: pd.DataFrame, *, excerpt: bool) -> str:
    if excerpt:
        with suppress(EarmarkError, OSError):  # the file has changed since it was read
            (wave,) = dataset.split(row, EXCERPT_RATE).waves()
            return player_html(loudest(wave, EXCERPT_RATE), EXCERPT_RATE)
    path = os.path.relpath(dataset.root / row["path"].iloc[0], out / "report")
    return f'<audio controls preload="none" src="{quote(os.fsencode(path))}"></audio>'
