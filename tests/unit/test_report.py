import shutil

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from helpers import read, tones
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from earmark.evaluation import audit
from earmark.pipeline.plan import Plan
from earmark.pipeline.report import index, pages
from earmark.pipeline.report.index import write_report
from earmark.pipeline.step import Step
from earmark.system import written

SVG = '<svg xmlns="http://www.w3.org/2000/svg"/>'


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return read(tones(tmp_path_factory.mktemp("data"), ("<i>café", "犬"), each=3))


def executed(out, name, *cells, **more):
    step = Step(name, out, {"steps": 7}, "key", out, out / "steps" / name, **more)
    step.executed.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=list(cells)), step.executed)
    step.mark("done", seconds=1, files={})
    return step


def report(out, dataset, *steps):
    write_report(Plan(out, list(steps), {}, []), dataset, "a title")


def parsed(out, name):
    return BeautifulSoup((out / "report" / f"{name}.html").read_bytes(), "html.parser")


def test_a_page_keeps_every_kind_of_output_and_runs_nothing(dataset, tmp_path):
    shown = [
        {"image/svg+xml": SVG, "text/plain": "fallback"},
        {"text/markdown": "**strong** $x^2$", "text/plain": "fallback"},
        {"text/html": '<p id="kept" onclick="go()">kept</p><script>go()</script>'},
        {"application/javascript": "go()", "text/plain": "<u>plain</u>"},
    ]
    outputs = [new_output("display_data", data) for data in shown]
    outputs.append(new_output("stream", name="stdout", text="<u>printed</u>"))
    outputs.append(new_output("error", ename="E", evalue="", traceback=["\x1b[31m<u>raised</u>"]))
    cells = [
        new_markdown_cell("## Confusions\n<u>prose</u>\n\n$$\\frac{a}{b}$$"),
        new_code_cell("steps = 100", metadata={"tags": ["parameters"]}),
        new_code_cell("steps = 7", metadata={"tags": ["injected-parameters"]}),
        new_code_cell("show()", outputs=outputs),
    ]
    step = executed(tmp_path, "t", *cells, member="m-8000", rate=8000, fold=2)
    step.mark("failed", cell=3, cause="<u>why</u>")
    report(tmp_path, dataset, step)
    found, start = parsed(tmp_path, "t"), parsed(tmp_path, "index")
    assert not found.select("script, u, [onclick], h2 a") and not start.select("u, i")
    assert found.select("img[src^='data:image/svg']") and found.select("#kept, #Confusions")[1]
    assert (
        found.strong.text == "strong" and found.select("math msup") and found.select("math mfrac")
    )
    assert all(f"<u>{word}</u>" in found.text for word in ("plain", "printed", "raised", "prose"))
    assert "fallback" not in found.text and "m-8000, fold 2" in found.header.text
    assert found.text.index("steps = 7") < found.text.index("steps = 100")
    assert start.select_one(".error a")["href"] == "t.html#cell-3"
    assert "show" in found.select_one("#cell-3").text and "犬" in start.text


def test_only_changed_pages_are_rendered(dataset, tmp_path, monkeypatch):
    steps = [executed(tmp_path, name, new_code_cell("1")) for name in "ab"]
    report(tmp_path, dataset, *steps)
    rendered = []
    monkeypatch.setattr(pages, "cells_html", lambda path: rendered.append(path.stem) or "")
    executed(tmp_path, "b", new_code_cell("2"))
    report(tmp_path, dataset, *steps)
    report(tmp_path, dataset, *steps)
    assert rendered == ["b"]


@pytest.mark.parametrize("recorded", [True, False])
def test_no_file_of_the_users_is_lost(dataset, tmp_path, recorded):
    steps = [executed(tmp_path, name, new_code_cell("1")) for name in "abcd"]
    report(tmp_path, dataset, *steps)
    if not recorded:  # as in format 1
        shutil.rmtree(tmp_path / "report" / written.RECORDS)
    written.write(tmp_path / "report/review.html", b"made by another command")
    for name in ("notes", "a", "b"):
        (tmp_path / "report" / f"{name}.html").write_text(f"my {name}")
    report(tmp_path, dataset, steps[0], steps[3])
    assert (parsed(tmp_path, "notes").text, parsed(tmp_path, "b").text) == ("my notes", "my b")
    assert [path.read_text() for path in tmp_path.glob("replaced/*-a.html")] == ["my a"]
    assert parsed(tmp_path, "a").select("#cell-1")
    assert (tmp_path / "report/c.html").exists() != recorded
    assert (tmp_path / "report/review.html").exists()


def test_every_clip_on_the_newest_list_plays(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MOST_EXCERPTS", 2)
    rows = dataset.train.assign(suggested="犬", score=0.5)[audit.COLUMNS]
    audit.write_suspects(tmp_path, rows[:1]).write_text("my review")
    audit.write_suspects(tmp_path, rows)
    report(tmp_path, dataset, executed(tmp_path, "04_oof_analysis"))
    found = parsed(tmp_path, "doubtful-labels")
    sources = [player["src"] for player in found.select("audio")]
    assert [source.startswith("data:audio") for source in sources] == [True] * 2 + [False] * 4
    assert all((tmp_path / "report" / source).is_file() for source in sources[2:])
    assert found.select("a[href='../suspects-2.csv']") and not found.select("i")


def test_a_header_shows_the_steps_that_ran(dataset, tmp_path):
    step = executed(tmp_path, "t", member="m", rate=8000, fold=1)
    step.parameters.update(steps=1200, steps_per_clip=1.0)
    pd.DataFrame({"step": range(1, 301), "loss": 0.5}).to_csv(step.folder / "history.csv")
    report(tmp_path, dataset, step)
    assert "steps = 300" in parsed(tmp_path, "t").header.text
    assert "1200" not in parsed(tmp_path, "t").header.text
