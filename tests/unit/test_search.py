"""`predict --events`: its formats, resuming, and what it may replace."""

import csv
import signal
import sqlite3
import subprocess
import sys

import pandas as pd
import pytest
from helpers import rows_of
from tone_model import record, tone_model

import earmark as library
from earmark.commands.predict import predict
from earmark.errors import EarmarkError
from earmark.inference.search import opened

EVENTS = [("=a.wav", 2, 4, "low"), ("=a.wav", 6, 10, "high"), ("site/c.wav", 0, 2, "mid")]
KILLED = """import os, sys
from earmark.commands.predict import predict
from earmark.inference import search

find_events = search.find_events
def dying(ensemble, recording, **settings):
    if recording.name.endswith("c.wav"):
        os._exit(9)
    return find_events(ensemble, recording, **settings)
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


@pytest.fixture
def search(words, capsys, monkeypatch):
    """Run a search of the season, or of other audio, and give all that it printed."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(output, *options, audio=words[1]):
        predict(list(map(str, [words[0], audio, "--events", output, *options])))
        return "".join(capsys.readouterr())

    return run


def killed(*words):
    command = [sys.executable, "-c", KILLED, *words, "--threads", "1"]
    assert subprocess.run(command, capture_output=True).returncode == 9


def rows(table, *columns):
    return list(table[list(columns)].itertuples(index=False, name=None))


def test_the_csv_is_guarded_against_formulas(tmp_path, search):
    text = search(tmp_path / "found.txt", "--threads", 2)
    assert "3 events in 3 recordings" in text and "unreadable (1):\n  bad.wav" in text
    table = pd.read_csv(tmp_path / "found.txt")
    expected = [(name.replace("=", "'="), *rest) for name, *rest in EVENTS]
    assert rows(table, "fname", "start", "end", "label") == expected


def test_dcase_has_plain_names_and_a_row_for_a_recording_without_events(tmp_path, search):
    search(tmp_path / "found.TSV")
    table = pd.read_csv(tmp_path / "found.TSV", sep="\t")
    assert rows(table.dropna(), "filename", "onset", "offset", "event_label") == EVENTS
    assert table[table["onset"].isna()]["filename"].tolist() == ["quiet.wav"]


def test_raven_has_plain_names_and_times_that_run_on(tmp_path, words, search):
    (words[1] / "site/c.wav").rename(words[1] / 'site/"c".wav')
    search(tmp_path / "a.selections.txt")
    table = pd.read_csv(tmp_path / "a.selections.txt", sep="\t", quoting=csv.QUOTE_NONE)
    assert rows(table, "Selection", "Begin File", "Begin Time (s)", "File Offset (s)") == [
        *[(1, "=a.wav", 2, 2), (2, "=a.wav", 6, 6), (3, '"c".wav', 10, 0)]
    ]
    assert table["Begin Path"][0] == str(words[1] / "=a.wav")


def test_audacity_gets_a_track_for_each_recording(tmp_path, search):
    search(tracks := tmp_path / "tracks", "--format", "audacity")
    made = {p.relative_to(tracks).as_posix(): p.read_text() for p in tracks.rglob("*.txt")}
    assert made.keys() == {"=a.txt", "quiet.txt", "site/c.txt"} and not made["quiet.txt"]
    assert made["site/c.txt"].startswith("0.000\t2.000\tmid 0.99")


def test_python_finds_the_same(words):
    with pytest.warns(UserWarning, match="bad.wav is unreadable"):
        table = library.load(words[0]).events(words[1])
    assert rows(table, "fname", "start", "end", "label") == EVENTS
    assert table.attrs["unreadable"] == ["bad.wav"]


def test_a_killed_search_continues_to_the_same_result(tmp_path, words, search):
    search(tmp_path / "whole")
    killed(*words, found := tmp_path / "found")
    assert len(rows_of(found)) == 2
    assert "2 of the 4 recordings are already" in search(found)
    assert found.read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_killed_search_leaves_a_finished_table_and_still_resumes(tmp_path, words, search):
    search(found := tmp_path / "found.csv")
    before = found.read_bytes()
    killed(*words, found, "--window", "1")
    assert found.read_bytes() == before
    assert "2 of the 4 recordings are already" in search(found, "--window", 1)


@pytest.mark.parametrize("form", ["csv", "audacity"])
def test_no_search_drops_the_recordings_of_a_finished_one(tmp_path, words, search, form):
    search(found := tmp_path / "found", "--format", form)
    path = found if form == "csv" else found / "=a.txt"
    before = path.read_bytes()
    for name in ("=a.wav", "quiet.wav", "site/c.wav"):
        record(tmp_path / "other" / name, (1, 2))
    for audio in (tmp_path / "other", words[1] / "site"):
        with pytest.raises(EarmarkError, match="not in this search"):
            search(found, "--format", form, audio=audio)
    assert "3 of the 4 recordings are already" in search(found, "--format", form)
    (words[1] / "=a.wav").write_text("ruined")
    with pytest.raises(EarmarkError, match="can't be read now"):
        search(found, "--format", form)
    (tmp_path / ".found.search").unlink()
    with pytest.raises(EarmarkError, match="lost its"):
        search(found, "--format", form, audio=tmp_path / "other")
    assert path.read_bytes() == before


def test_a_deleted_table_frees_its_name(tmp_path, words, search):
    search(found := tmp_path / "found.csv")
    found.unlink()
    assert "1 events in 1 recordings" in search(found, audio=words[1] / "site")


def test_nothing_stale_is_kept(tmp_path, words, search):
    search(found := tmp_path / "found.csv")
    with pytest.raises(EarmarkError, match="hop <= window"):
        search(found, "--hop", 9)
    assert len(rows_of(found)) == 3
    record(words[1] / "=a.wav", (1, 2))
    record(words[1] / "0.wav", (2, 2))
    assert "2 of the 5" in search(found)
    assert [row["label"] for row in rows_of(found)] == ["high", "mid", "mid"]
    tone_model(words[0], multilabel=True, sharpness=0.1)
    assert "afresh" in search(found) and not rows_of(found)
    assert "afresh" in search(found, "--threshold", 0.01) and rows_of(found)


@pytest.mark.parametrize("form", ["csv", "audacity"])
def test_what_a_user_wrote_is_never_replaced(tmp_path, search, form):
    path = tmp_path / ("found" if form == "csv" else "found/=a.txt")
    search(tmp_path / "found", "--format", form)
    for edited in (path.read_text().replace("low", "mid"), ""):
        path.write_text(edited)
        with pytest.raises(EarmarkError, match="edited since"):
            search(tmp_path / "found", "--format", form)
        assert path.read_text() == edited


def test_an_empty_track_beside_its_recording_is_the_users(words, search):
    (words[1] / "=a.txt").touch()
    with pytest.raises(EarmarkError, match="didn't write"):
        search(words[1], "--format", "audacity")
    assert [path.stat().st_size for path in words[1].rglob("*.txt")] == [0]


def test_another_kind_of_output_does_not_replace_a_table(tmp_path, words, search):
    search(found := tmp_path / "found.csv")
    with pytest.raises(EarmarkError, match="as this output"):
        predict([str(words[0]), str(words[1]), f"--csv={found}"])
    assert len(rows_of(found)) == 3


def test_a_search_by_release_0_2_is_left_alone(tmp_path, search):
    (found := tmp_path / "found.csv").write_text("fname,start,end,label,score\n")
    old = sqlite3.connect(tmp_path / ".found.csv.search")
    old.execute("CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT)")
    old.close()
    with pytest.raises(EarmarkError, match="move it away"):
        search(found)
    found.rename(tmp_path / "earlier.csv")
    assert "3 events" in search(found)


def test_two_searches_do_not_share_an_output(tmp_path, search):
    with opened(tmp_path / "found.csv", "csv", []), pytest.raises(EarmarkError, match="Another"):
        search(tmp_path / "found.csv")
