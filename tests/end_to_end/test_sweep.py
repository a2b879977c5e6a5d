"""The real notebooks under the runner, and all that can be done with the result."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import assert_clean, earmark, outputs_of, rows_of

import earmark as library
from earmark.commands.compare import parameter_differences
from earmark.pipeline.recipe import load_recipe
from earmark.readers.published import locate
from earmark.system.files import read_json

SMALL = [
    "folds=2",
    "logmel.sample_rate=16000",
    "logmel.steps=120",
    "waveform.steps=20",
    "vgg.pretrain.steps=40",
    "vgg.steps=60",
]
SMALL = [word for change in SMALL for word in ("--set", change)]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep") / "a {b} c"
    text = earmark("run", "demo", "--out", folder, *SMALL)
    assert "blend: fitted" in text and "0b0427e2.wav (empty)" in text
    return folder


def table(path):
    return pd.read_csv(path, index_col="fname")


def test_every_notebook_is_clean_and_records_its_making(out):
    paths = list(out.glob("notebooks/*.ipynb"))
    assert len(paths) == 3 + 3 * 2 + 1
    for path in paths:
        assert_clean(path)
        shown = str(outputs_of(path))
        assert all(
            f">{word}<" in shown
            for word in ("parameters", "seed", "data", "code", "libraries", "hardware")
        )
        assert str(out.parent) not in path.read_text() and sys.prefix not in path.read_text()
        assert "<audio" in shown or path.stem == "05_ensemble"


def test_tables_and_submissions_follow_from_the_folds(out):
    clips, data = pd.read_csv(out / "clips.csv"), locate("demo")[0]
    logs = {}
    for name in ("logmel-16000", "waveform-16000"):
        member = out / "members" / name
        for fold in (1, 2):
            assert set(table(member / f"fold{fold}/oof.csv").index) == set(
                clips["fname"][clips["fold"] == fold]
            )
        logs[name] = sum(np.log(table(member / f"fold{k}/test.csv").clip(1e-7)) for k in (1, 2)) / 2
        expected = np.exp(logs[name]).div(np.exp(logs[name]).sum(axis=1), axis=0)
        assert np.allclose(table(member / "test.csv"), expected, atol=1e-5)
    paper = 0.6 * logs["logmel-16000"] + 0.4 * logs["waveform-16000"]
    submitted = table(out / "submissions/paper.csv")["label"].drop("0b0427e2.wav")
    assert (
        submitted
        == paper.apply(lambda row: " ".join(row.nlargest(3).index), axis=1)[submitted.index]
    ).all()
    assert table(out / "submission.csv").index.equals(table(data / "sample_submission.csv").index)
    scores = read_json(out / "metrics.json")["blends"]["fitted"]
    printed = earmark("score", out / "submission.csv", data / "test_post_competition.csv")
    assert scores["test"] > 0.7 and f"{scores['private']:.4f}" in printed
    assert list(rows_of(out / "suspects.csv")[0]) == ["fname", "label", "suggested", "score"]


def test_a_moved_experiment_predicts_without_data_or_cache(out, tmp_path):
    moved, audio = shutil.copytree(out, tmp_path / "moved"), locate("demo")[0] / "audio_test"
    shutil.rmtree(moved / "sources")
    environment = os.environ | {"EARMARK_CACHE": str(tmp_path / "none")}
    text = earmark(
        "predict", moved, audio, "--csv", tmp_path / "p.csv", "--closed-set", env=environment
    )
    assert "0b0427e2.wav is unreadable" in text and not (tmp_path / "none").exists()
    expected = table(out / "ensemble/test.csv").drop("0b0427e2.wav")
    assert table(tmp_path / "p.csv").loc["0b0427e2.wav"].isna().all()
    assert np.allclose(table(tmp_path / "p.csv").loc[expected.index], expected, atol=1e-3)


def test_the_python_interface(out):
    path = sorted((locate("demo")[0] / "audio_test").iterdir())[-1]
    samples, rate = soundfile.read(path, dtype="int16")
    with library.load(out, "vgg-16000") as tagger:
        scores = tagger.predict(
            [path, samples, np.stack([samples, samples]) / 32768], rate, closed_set=True
        ).to_numpy()
        assert scores == pytest.approx(
            np.tile(table(out / "members/vgg-16000/test.csv").loc[path.name], (3, 1)), abs=1e-3
        )
        assert tagger.embed(path).shape == (1, 128)
        recording = np.concatenate([np.resize(samples, 2 * rate), np.zeros(4 * rate, "int16")])
        windows = tagger.timeline(recording, rate, threshold=0)
        assert windows.index.tolist() == [(0, 2), (2, 4), (4, 6)]
        assert (windows["label"] != "").tolist() == [True, False, False]
        assert len(tagger.predict(np.resize(samples, 40 * 60 * 16000), 16000)) == 1
        assert tagger.predict(path, closed_set=True).to_numpy()[0] == pytest.approx(
            scores[0], abs=1e-3
        )
        with pytest.raises(library.EarmarkError, match="sample_rate"):
            tagger.predict(samples)
    assert not {"torch", "tensorflow"} & set(sys.modules)


def test_a_timeline_writes_its_plot_and_track(out, tmp_path):
    path = sorted((locate("demo")[0] / "audio_test").iterdir())[-1]
    options = ["--plot", tmp_path / "t.png", "--audacity", tmp_path / "t.txt", "--threshold", 0]
    earmark("predict", out, path, "--timeline", "--member", "vgg-16000", *options)
    assert (tmp_path / "t.png").read_bytes()[1:4] == b"PNG"
    assert re.match(r"0\.000\t[\d.]+\t\w+\n", (tmp_path / "t.txt").read_text())


def test_a_new_blend_weight_retrains_nothing(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy")
    assert "All 10 notebooks are up to date" in earmark("run", "demo", "--out", copy, *SMALL)
    change = ["--set", "blends.fitted={weights: {waveform: 1}}"]
    assert "Running 1 notebooks" in earmark("run", "demo", "--out", copy, *SMALL, *change)
    compared = earmark("compare", out, copy)
    assert (
        "blends.fitted.fitted" in compared
        and "more than noise" in compared
        and "steps" not in compared
    )


def test_a_dropped_member_is_one_difference(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy")
    dropped = load_recipe(str(copy / "params.yaml"), ["members.waveform=null"])
    (copy / "params.yaml").write_text(dropped.resolved(copy))
    for folder in (copy, whole := shutil.copytree(out, tmp_path / "whole")):
        (folder / "steps/run.json").unlink()  # as release 0.2 left it, with only params.yaml
    differing = parameter_differences({"all": whole, "fewer": copy})
    assert list(differing) == ["members"]
    assert differing["members"].str.contains("waveform").tolist() == [True, False]


PROBE = """<iframe src="{page}" width=1000 onload="probe(this.contentDocument)"></iframe><script>
function probe(page) {{ const audio = page.querySelector('audio');
  const tell = () => document.body.textContent = ['PROBED', audio.duration > 0.3,
    page.querySelector('mfrac').getBoundingClientRect().height > 25,
    [...page.images].every(image => image.naturalWidth > 100)].join();
  audio.readyState ? tell() : audio.onloadedmetadata = tell; }}</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_works_offline_in_a_browser(out, tmp_path):
    index = (out / "report/index.html").read_text()
    links = set(re.findall(r'href="([^"#]+)', index))
    assert len([link for link in links if link.endswith(".html")]) == 11
    assert all((out / "report" / link).exists() for link in links)
    assert not any(
        re.search(r'<script|(src|href)="(https?:)?//', p.read_text())
        for p in out.glob("report/*.html")
    )
    page = out / "report/02_train_densenet-logmel-16000-fold1.html"
    (tmp_path / "probe.html").write_text(PROBE.format(page=page.as_uri()))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    flags += " allow-file-access-from-files virtual-time-budget=20000 dump-dom" + " no-sandbox" * (
        os.geteuid() == 0
    )
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    done = subprocess.run(
        [*command, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "PROBED,true,true,true" in done.stdout


def test_the_papers_sweep_is_thirty_trainings(tmp_path):
    lines = earmark("run", "jeong2018", "--dry-run", cwd=tmp_path).splitlines()
    assert len({line for line in lines if line.startswith("02_train_densenet")}) == 30
    assert len(lines) == 33 and not list(tmp_path.iterdir())
    assert "--set source=DIR" in earmark("run", "khadkevich2018", cwd=tmp_path, ok=False)
