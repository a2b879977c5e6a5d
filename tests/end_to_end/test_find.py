"""Search by example: from a few beeps to hits, verdicts and a trained detector."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import papermill
import pytest
from helpers import ROOT, assert_clean, beeps, earmark, read, tone, write_rows

import earmark as em
from earmark.commands.find import find
from earmark.embedding import ArchiveFrames
from earmark.evaluation.event_metrics import matched, scored_hours, unreviewed
from earmark.readers.demo import write_wav

SPECTRUM = """<ir_version: 10, opset_import: ["": 18]>
spectrum (float[n, 1600] x) => (float[n, 40] embedding) {
    re = MatMul(x, cos)
    im = MatMul(x, sin)
    re2 = Mul(re, re)
    im2 = Mul(im, im)
    power = Add(re2, im2)
    embedding = Sqrt(power)
}"""
HEADER = ["fname", "start", "end", "label", "score", "verdict"]


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    """The settings that name a tiny ONNX trunk: a spectrum of 0.1 s."""
    model = onnx.parser.parse_model(SPECTRUM)
    angles = 2 * np.pi * np.outer(np.arange(1600) / 16000, np.arange(1, 41) * 100)
    for name, values in {"cos": np.cos(angles), "sin": np.sin(angles)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f"), name))
    onnx.save(model, path := tmp_path_factory.mktemp("trunk") / "spectrum.onnx")
    return {"trunk": str(path), "sample_rate": 16000, "chunk_seconds": 0.1, "whitening": 0}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    beeps(tmp_path / "season")
    for label, hertz in {"high": 1800, "low": 500}.items():
        write_wav(tmp_path / "calls" / label / "1.wav", tone(hertz, seed=99), 16000)
    return tmp_path


def search(settings, examples="calls", archive="season", events="found.csv", **more):
    files = {"examples": examples, "archive": archive, "events": events, "review": ""}
    find(files | settings | more, {}, [])
    return pd.read_csv(events) if events.endswith(".csv") else None


def truth(home):
    tracks = {
        f"{path.stem}.wav": pd.read_csv(path, sep="\t", names=["start", "end", "label"])
        for path in sorted(home.glob("season/*.txt"))
    }
    return pd.concat(tracks, names=["fname"]).reset_index(level=0).reset_index(drop=True)


def judge(hits, home, path="verdicts.csv"):
    judged = matched(hits, truth(home))[0]
    judged["verdict"] = np.where(judged["matched"], "yes", "no")
    judged[HEADER].to_csv(path, index=False)
    return judged


def test_the_best_hits_are_the_beeps_with_their_own_times(home, trunk):
    hits = search(trunk, top=30)
    assert list(hits) == HEADER[:5] and hits["score"].is_monotonic_decreasing
    assert hits["label"].value_counts().to_dict() == {"high": 30, "low": 30}
    best, true = matched(hits.groupby("label").head(24), truth(home))
    assert best["matched"].all() and true["matched"].all()


def test_times_hold_across_the_pieces_and_blocks_of_a_long_recording(home, trunk):
    samples, starts = (
        np.random.default_rng(0).normal(0, 0.02, 500 * 16000),
        [0, 123.4, 407.85, 499.7],
    )
    for start in starts:  # the third lies across the first block's end
        samples[round(start * 16000) :][:4800] += tone(1800)
    write_wav(home / "night/long.wav", samples, 16000)
    hits = search(trunk | {"whitening": 0.1}, "calls/high", "night").head(4).sort_values("start")
    assert set(hits["label"]) == {"high"}
    assert np.allclose(hits["start"], starts, atol=0.11)
    assert np.allclose(hits["end"], np.add(starts, 0.3), atol=0.11)


def test_examples_come_in_every_form(home):
    def marks(place):
        table = em.open_search(place, "season").examples
        return [
            (row.path.name, row.start, round(row.end, 2), row.label) for row in table.itertuples()
        ]

    (home / "calls/README.txt").write_text("These came from the pond.\n")
    assert marks("calls") == [("1.wav", 0, 0.3, "high"), ("1.wav", 0, 0.3, "low")]
    assert marks("calls/low") == [("1.wav", 0, 0.3, "low")]
    assert marks("calls/low/1.wav") == [("1.wav", 0, 0.3, "1")]
    assert len(marks("season")) == 48 and len(marks("season/3.txt")) == 8
    write_rows(home / "season/marks.csv", HEADER[:4], ["2.wav", 1, 1.5, "owl"])
    assert marks("season/marks.csv") == [("2.wav", 1, 1.5, "owl")]
    write_wav(home / "night.wav", np.zeros(61 * 8000), 8000)
    with pytest.raises(em.EarmarkError, match="longer than 60 s"):
        marks("night.wav")


def test_a_stopped_search_resumes_and_a_grown_one_embeds_only_new_files(
    home, trunk, monkeypatch, capsys
):
    expected, embed, embedded = search(trunk), ArchiveFrames._embed, []

    def stopping(self, share, recording):
        if len(embedded) == 3:
            embedded.append("stop")
            raise KeyboardInterrupt
        embedded.append(recording.name)
        return embed(self, share, recording)

    monkeypatch.setenv("EARMARK_CACHE", str(home / "cache"))
    monkeypatch.setattr(ArchiveFrames, "_embed", stopping)
    with pytest.raises(KeyboardInterrupt):
        search(trunk)
    pd.testing.assert_frame_equal(pd.read_csv("found.csv"), expected)
    pd.testing.assert_frame_equal(search(trunk), expected)
    assert embedded[:7] == ["0.wav", "1.wav", "2.wav", "stop", "3.wav", "4.wav", "5.wav"]

    shutil.copy("season/0.wav", "season/new.wav")
    (home / "season/bad.wav").write_text("not audio")
    before = len(embedded)
    assert "new.wav" in set(search(trunk)["fname"].head(56))
    assert embedded[before:] == ["bad.wav", "new.wav"]
    assert "Skipped, as unreadable (1):\n  bad.wav" in capsys.readouterr().err


def test_damaged_frames_are_made_again(home, trunk, monkeypatch):
    monkeypatch.setenv("EARMARK_CACHE", str(home / "cache"))
    expected = search(trunk)
    for path in (home / "cache/arrays/frames").rglob("*"):
        if path.is_file() and not path.suffix:
            path.write_bytes(path.read_bytes()[:-5])
    pd.testing.assert_frame_equal(search(trunk), expected)


def test_only_its_own_output_for_the_same_archive_is_replaced(home, trunk):
    search(trunk)
    shutil.copytree("season", "other")
    (home / "mine.csv").write_text("my notes")
    for options in ({"archive": "other"}, {"events": "mine.csv"}):
        with pytest.raises(em.EarmarkError, match="Won't replace"):
            search(trunk, **options)
    assert (home / "mine.csv").read_text() == "my notes"


def test_other_formats_hold_the_same_hits(home, trunk):
    starts = sorted(search(trunk, top=5).query("fname == '1.wav'")["start"])
    search(trunk, top=5, events="found.selections.txt")
    search(trunk, top=5, events="tracks", format="audacity")
    raven = pd.read_csv("found.selections.txt", sep="\t")
    assert len(raven) == 10 and set(raven["High Freq (Hz)"]) == {8000}
    assert raven["File Offset (s)"][raven["Begin File"] == "1.wav"].tolist() == starts
    lines = (home / "tracks/1.txt").read_text().splitlines()
    assert [float(line.split()[0]) for line in lines] == starts


def test_verdicts_reorder_the_hits_and_are_not_asked_again(home, trunk, capsys):
    judged = judge(search(trunk, top=30).iloc[::2], home)
    hits = search(trunk, verdicts=["verdicts.csv"], review="page.html", most=10)
    place, count = ["fname", "start", "end", "label"], judged["matched"].sum()
    assert hits[place].head(count).equals(judged[place][judged["matched"]].reset_index(drop=True))
    assert hits[count:].merge(judged, on=place).empty
    assert f"Round 1: {count} of 30 reviewed hits were confirmed" in capsys.readouterr().out

    text = (home / "page.html").read_text()
    page = json.loads(text.partition('type="application/json">')[2].partition("</script>")[0])
    assert len(page["hits"]) == 10 and page["table"] == "verdicts-2.csv"
    shown = pd.DataFrame(page["hits"]).rename(columns={"name": "fname"})
    assert shown.merge(judged, on=place).empty
    assert shlex.split(page["command"].splitlines()[0])[-1] == "--verdicts=verdicts-2.csv"


def test_the_precision_of_random_verdicts_is_chance(home, trunk, capsys):
    hits = search(trunk, top=200).groupby("label").tail(100)
    answers = np.random.default_rng(0).permutation(["yes", "no"] * (len(hits) // 2))
    hits.assign(verdict=answers).to_csv("verdicts.csv", index=False)
    search(trunk | {"penalty": 0.01, "background": 0}, verdicts=["verdicts.csv"])
    precision = capsys.readouterr().out.partition("reviewed hits: ")[2].partition("%")[0]
    assert 35 < int(precision) < 62


def test_only_reviewed_spans_are_scored(home):
    rows = [
        [f"{n}.wav", *row]
        for n in (0, 1)
        for row in ([1, 2, "a", 0.9, "yes"], [4, 5, "b", 0.8, "no"], [6, 7, "b", 0.7, "yes"])
    ]
    write_rows(home / "verdicts.csv", HEADER, *rows)
    dataset = read(home / "verdicts.csv", reviewed_audio=["season"])
    assert dataset.has_only_reviews and sorted(dataset.train["fold"]) == [1, 2]
    seconds = dataset.train["seconds"]
    known = pd.concat(
        [dataset.events, unreviewed(dataset.events, seconds, dataset.classes)], ignore_index=True
    )
    found = [(1, 2, "a"), (2.5, 3, "a"), (4, 5, "a"), (4, 5, "b")]
    scored, _ = matched(pd.DataFrame(found, columns=HEADER[1:4]).assign(fname="0.wav"), known)
    assert scored[["start", "label", "matched"]].to_numpy().tolist() == [
        [1, "a", True],
        [4, "b", False],
    ]
    assert np.allclose(scored_hours(known, seconds) * 3600, 3)


def test_verdicts_alone_train_a_detector_that_finds_other_beeps(home, trunk):
    judged = judge(search(trunk, top=30).iloc[::2], home)
    small = ["folds=2", "members.yamnet=null", "steps=60", "batch_size=8", "frames=96"]
    settings = [f"--set={change}" for change in ("data.reviewed_audio=season", *small)]
    said = earmark("run", "quick", "--data", "verdicts.csv", "--out", "out", "--jobs", 1, *settings)
    assert "nothing of calls that no search found" in " ".join(said.split())
    earmark("predict", "out", "season", "--events", "detected.csv")
    detected, true = matched(pd.read_csv("detected.csv"), truth(home))
    assert (
        detected["matched"].mean() > 0.8 and true["matched"].sum() > 1.5 * judged["matched"].sum()
    )


def test_embed_gives_each_window(home, trunk):
    samples = np.r_[tone(500, 0.1), tone(1800, 0.1), tone(1800, 0.05)]
    table = em.embed(samples, window=0.1, trunk=trunk["trunk"], sample_rate=16000)
    assert table.index.tolist() == [("0", 0, 0.1), ("0", 0.1, 0.2), ("0", 0.2, 0.25)]
    assert (100 * (table.idxmax(axis=1) + 1)).tolist() == [500, 1800, 1800]


def test_the_notebook_runs_on_yamnets_inner_layers(home, monkeypatch):
    save = (
        "import sys, pathlib, stand_ins, earmark as em; "
        "stand_ins.save_made_up(em.open_trunk('yamnet', pretrained=False), pathlib.Path(sys.argv[1]))"
    )
    subprocess.run(
        [sys.executable, "-c", save, home / "made.safetensors"], check=True, cwd=ROOT / "tests"
    )
    monkeypatch.setenv(
        "PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    )
    given = {
        "examples": "season/0.txt",
        "archive": "season",
        "weights": "made.safetensors",
        "most": 4,
    }
    papermill.execute_notebook(
        ROOT / "notebooks/14_find.ipynb", "run.ipynb", given, progress_bar=False
    )
    assert_clean(home / "run.ipynb")
    best = pd.read_csv("outputs/found.csv").groupby("label").head(24)
    assert matched(best, truth(home))[0]["matched"].mean() > 0.9
