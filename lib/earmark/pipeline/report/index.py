"""The report: an index with the result, a page for each notebook, and one of doubtful labels."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.out_folder import keep_edits
from earmark.errors import EarmarkError
from earmark.evaluation.audit import newest_suspects
from earmark.evaluation.leaderboard import leaderboard, legend
from earmark.evaluation.targets import target_of
from earmark.pipeline.plan import Plan
from earmark.pipeline.step import Step
from earmark.plots.fragments import facts_html, loudest, player_html, table_html
from earmark.system import written
from earmark.system.files import content_digest, digest, file_digest, read_json
from earmark.system.terminal import duration

HERE = Path(__file__).parent
TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE), autoescape=True)
MADE_FROM = b"<!-- Earmark made this page from "  # a page ends with this, and a fingerprint
MOST_EXCERPTS = 200  # each adds 20 kB to the page
EXCERPT_RATE = 32000
FILES = ("submissions/*.csv", "events/*.csv", "metrics.json", "params.yaml", "clips.csv")


def write_report(plan: Plan, dataset: Dataset, title: str) -> list[str]:
    """Bring OUT/report up to date. Returns sentences about any edited pages that were kept."""
    out, design = plan.out, content_digest(HERE)
    pages, said = set[str](), list[str]()

    def write(name: str, render: Callable[[], str], *shown: Any) -> None:
        """A page is rendered only if what it shows has changed."""
        path, ending = out / "report" / name, MADE_FROM + f"{digest(design, shown)} -->".encode()
        if not (written.is_ours(path) and path.read_bytes().endswith(ending)):
            content = render().encode(errors="replace") + ending
            said.extend(keep_edits(out, [path]))
            written.write(path, content)
        pages.add(name)

    for step in plan.steps:
        with suppress(FileNotFoundError, ValueError):  # it has not run, or was cut short
            shown = (file_digest(step.executed), _values_used(step))
            write(f"{step.name}.html", partial(_step_page, step), *shown)
    is_audited = any(s.name == target_of(dataset).audit and s.is_done() for s in plan.steps)
    file, suspects = newest_suspects(out) if is_audited else ("", pd.DataFrame())
    if len(suspects) and suspects.index.isin(dataset.train.index).all():
        render = partial(_doubtful_page, out, dataset, file, suspects)
        shaping = (file, suspects.to_csv(), dataset.fingerprint, str(dataset.root))
        write("doubtful-labels.html", render, *shaping)
    metrics = read_json(out / "metrics.json")
    index = TEMPLATES.get_template("index.html.j2").render(
        title=title,
        steps=plan.steps,
        pages=pages,
        metrics=metrics,
        leaderboard=table_html(leaderboard(out)) if metrics else "",
        legend=legend(out) if metrics else "",
        files=[str(p.relative_to(out)) for pattern in FILES for p in sorted(out.glob(pattern))],
        suspects=len(suspects),
        suspects_file=file,
        facts=facts_html(dataset.summary()),
        remarks=dataset.remarks(),
        duration=duration,
    )
    write("index.html", lambda: index, index)
    for path in out.glob("report/*.html"):
        if path.name not in pages and written.is_ours(path) and MADE_FROM in path.read_bytes():
            written.remove(path)
    return said


def _values_used(step: Step) -> dict[str, str]:
    values = {k: repr(v) for k, v in step.parameters.items() if k not in ("out", "data")}
    if step.parameters.get("steps_per_clip"):
        with suppress(OSError, ValueError, KeyError):  # it has no history of steps
            ran = pd.read_csv(step.folder / "history.csv", usecols=["step"])["step"].max()
            if ran != step.parameters["steps"]:
                values["steps"] = f"{ran} (by steps_per_clip)"
    return values


def _step_page(step: Step) -> str:
    from earmark.pipeline.report import pages  # a finished run needs no nbconvert

    return TEMPLATES.get_template("step.html.j2").render(
        title=step.name,
        step=step,
        values=_values_used(step),
        cells=pages.cells_html(step.executed),
        code_style=pages.CODE_STYLE,
    )


def _doubtful_page(out: Path, dataset: Dataset, file: str, suspects: pd.DataFrame) -> str:
    rows = dataset.train.loc[suspects.index]
    players = [_player(out, dataset, rows[at : at + 1], at) for at in range(len(rows))]
    clips = suspects.assign(player=players).to_dict("records")
    template = TEMPLATES.get_template("doubtful.html.j2")
    return template.render(title="Doubtful labels", file=file, clips=clips, most=MOST_EXCERPTS)


def _player(out: Path, dataset: Dataset, row: pd.DataFrame, rank: int) -> str:
    if rank < MOST_EXCERPTS:
        with suppress(EarmarkError, OSError):  # the file has changed since it was read
            (wave,) = dataset.split(row, EXCERPT_RATE).waves()
            return player_html(loudest(wave, EXCERPT_RATE), EXCERPT_RATE)
    path = os.path.relpath(dataset.root / row["path"].iloc[0], out / "report")
    return f'<audio controls preload="none" src="{quote(os.fsencode(path))}"></audio>'
