"""`predict --events`, and the loop from its hits back to training."""

import csv
import html
import re
import shutil
import subprocess
import sys

import pytest
from helpers import earmark, read, rows_of, tones
from tone_model import RATE, record, tone_model

import earmark as library
from earmark.inference import journal
from earmark.readers.event_tables import read_events

EVENTS = [("=a.wav", 2, 4, "low"), ("=a.wav", 6, 10, "high"), ("site/c.wav", 0, 2, "mid")]
KILLED = """import os, sys
from earmark.commands.predict import predict
from earmark.inference import search

find_events = search.find_events
def dying(ensemble, path, *others, **settings):
    return os._exit(9) if str(path).endswith("c.wav") else find_events(ensemble, path, *others, **settings)
search.find_events = dying
predict(sys.argv[1:])
"""


@pytest.fixture
def words(tmp_path):
    record(tmp_path / "season/=a.wav", (None, 2), (0, 2), (None, 2), (2, 4))
    (tmp_path / "season/bad.wav").write_text("no audio")
    record(tmp_path / "season/quiet.wav", (None, 4))
    record(tmp_path / "season/site/c.wav", (1, 2), (None, 2))
    return [tone_model(tmp_path / "model", multilabel=True), tmp_path / "season", "--events"]


def spans(table):
    return list(table[["fname", "start", "end", "label"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("form", ["csv", "raven", "dcase", "audacity"])
def test_each_format_reads_back(tmp_path, words, form):
    found = tmp_path / ("tracks" if form == "audacity" else "found.txt")
    text = earmark("predict", *words, found, "--format", form, "--threads", 2)
    assert "3 events in 3 recordings" in text and "unreadable (1):\n  bad.wav" in text
    table = read_events(found)
    names = {"raven": f"{words[1]}/{{}}.wav", "audacity": "{}"}.get(form, "{}.wav")
    assert spans(table) == [(names.format(name[:-4]), *rest) for name, *rest in EVENTS]
    assert ("score" in table) == (form != "dcase")
    if form == "raven":
        *_, last = csv.DictReader(found.read_text().splitlines(), delimiter="\t")
        columns = ("Selection", "Begin Time (s)", "File Offset (s)", "Begin File")
        assert [last[name] for name in columns] == ["3", "10.000", "0.000", "c.wav"]
    elif form == "csv":
        assert rows_of(found)[0]["fname"] == "'=a.wav"
    else:
        assert table.attrs["no_events"] == [names.format("quiet")]


def test_python_finds_the_same(words):
    with pytest.warns(UserWarning, match="bad.wav is unreadable"):
        table = library.load(words[0]).events(words[1])
    assert (spans(table), table.attrs["unreadable"]) == (EVENTS, ["bad.wav"])


@pytest.mark.parametrize("form", ["csv", "raven"])
def test_a_killed_search_continues_to_the_same_result(tmp_path, words, form):
    found, options = tmp_path / "found", ["--format", form]
    earmark("predict", *words, tmp_path / "whole", *options)
    assert subprocess.run([sys.executable, "-c", KILLED, *words, found, *options]).returncode == 9
    assert len(found.read_text().splitlines()) == 3
    found.write_bytes(found.read_bytes()[:-9])  # as if the kill came in the middle of a line
    assert "2 of the 4 recordings are already" in earmark("predict", *words, found, *options)
    assert found.read_bytes() == (tmp_path / "whole").read_bytes()


def test_nothing_stale_is_kept(tmp_path, words):
    found = tmp_path / "found.csv"
    earmark("predict", *words, found)
    assert "hop <= window" in earmark("predict", *words, found, "--hop", 9, ok=False)
    assert len(rows_of(found)) == 3
    record(words[1] / "=a.wav", (1, 2))
    record(words[1] / "0.wav", (2, 2))
    assert "2 of the 5" in earmark("predict", *words, found)
    assert [row["label"] for row in rows_of(found)] == ["high", "mid", "mid"]
    tone_model(words[0], multilabel=True, sharpness=0.1)
    assert "afresh" in earmark("predict", *words, found) and not rows_of(found)
    assert "afresh" in earmark("predict", *words, found, "--threshold", 0.01) and rows_of(found)


@pytest.mark.parametrize("form", ["csv", "audacity"])
def test_what_a_user_wrote_is_never_replaced(tmp_path, words, form):
    command = ["predict", *words, tmp_path / "found", "--format", form]
    path = tmp_path / ("found" if form == "csv" else "found/=a.txt")
    earmark(*command)
    lines = path.read_text().splitlines(keepends=True)
    for edited in ("".join(lines[:-1]), "".join(lines).replace("low", "mid")):
        path.write_text(edited)
        assert "left as it is" in earmark(*command, ok=False)
        assert path.read_text() == edited
    journal.journal_path(tmp_path / "found").unlink()
    assert "left as it is" in earmark(*command, ok=False)


def test_two_searches_do_not_share_an_output(tmp_path, words):
    with journal.opened(tmp_path / "found.csv"):
        assert "Another search" in earmark("predict", *words, tmp_path / "found.csv", ok=False)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_verdicts_from_the_page_become_training_clips(tmp_path, words):
    odd = "<img src=x onerror=document.write(1)>, <!--<script>.wav"
    (words[1] / "site/c.wav").rename(words[1] / "site" / odd)
    page = tmp_path / "review.html"
    earmark("predict", *words, tmp_path / "found.csv", "--review", page)
    clicks = """<script>
    const press = key => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    cards[0].focus(); press("y");
    Object.assign(one("select", cards[1]), {value: "mid"}).dispatchEvent(new Event("change"));
    one("button.no", cards[2]).click();
    document.body.appendChild(document.createElement("output")).textContent = table();
    </script>"""
    (tmp_path / "used.html").write_text(page.read_text() + clicks)
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/browser"]
    browser += ["--disable-background-networking", "--dump-dom", (tmp_path / "used.html").as_uri()]
    shown = subprocess.run(browser, capture_output=True, text=True, timeout=120).stdout
    assert "3 of 3 reviewed" in shown and "<img src=x" not in shown
    verdicts = tmp_path / "verdicts.csv"
    saved = html.unescape(re.search("<output>(.*)</output>", shown, re.S)[1])
    verdicts.write_text(saved, encoding="utf-8-sig")
    assert [(row["fname"], row["verdict"]) for row in rows_of(verdicts)] == [
        *[("'=a.wav", "yes"), ("'=a.wav", "mid"), (f"site/{odd}", "no")]
    ]
    assert f"data.reviewed_audio={words[1]}" in shown
    dataset = read(tones(tmp_path / "data"), reviews=str(verdicts), reviewed_audio=str(words[1]))
    added = dataset.train[dataset.train["scored"] == 0]
    assert added[["start", "label", "rate"]].to_numpy().tolist() == [
        *[[2, "mid", RATE], [6, "high", RATE]]
    ]


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.selections.txt", "Selection\t"), ("a.TSV", "filename\t"), ("a.txt", "fname,")],
)
def test_the_format_follows_the_name(tmp_path, words, name, start):
    earmark("predict", *words, tmp_path / name)
    assert (tmp_path / name).read_text(encoding="utf-8-sig").startswith(start)
