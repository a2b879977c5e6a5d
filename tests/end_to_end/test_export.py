"""The exported folder: on its own, in a fresh environment, and as a Kaggle entry."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import venv

import birdclef
import pytest
from helpers import ROOT, earmark, outputs_of, rows_of, tones
from tone_model import record, tone_model

import earmark as library

needs_index = pytest.mark.skipif(
    not os.environ.get("EARMARK_TEST_INDEX"), reason="EARMARK_TEST_INDEX is not set"
)
LOOPBACK_ONLY = """import fcntl, os, socket, struct, sys
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def run(*words, cwd=None):
    """Run a command that can't find the library under test by its path."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done.stdout


def fresh(folder, *packages):
    venv.create(folder, with_pip=True)
    run(folder / "bin/pip", "install", "--quiet", *packages)
    return folder / "bin/python"


def numbers(path):
    return [float(cell) for row in rows_of(path) for cell in list(row.values())[1:]]


def test_an_export_needs_no_network_and_replaces_only_its_own(tmp_path):
    model, folder = tone_model(tmp_path / "model"), tmp_path / "export"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = {"PIP_INDEX_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        offline = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        offline |= index | {"PIP_CONFIG_FILE": os.devnull, "NO_PROXY": "127.0.0.1"}
        text = earmark("export", model, folder, "--wheels", env=offline)
    assert "No wheels" in text and re.search(r"600 one-minute files take about [\d.]+ min", text)
    needed = re.findall(r"(?m)^\w+", (folder / "requirements.txt").read_text())
    assert needed == ["numpy", "onnxruntime", "av", "soxr"]
    assert "wheels" not in earmark("export", model, folder)
    (folder / "inference.ipynb").write_text("edited")
    assert "inference.ipynb" in earmark("export", model, folder, ok=False)
    assert [(folder / n).read_text() for n in ("notes.txt", "inference.ipynb")] == [
        "mine",
        "edited",
    ]


def test_pickled_members_run_only_when_trusted(tmp_path):
    data, out, folder = tones(tmp_path / "data", each=4), tmp_path / "out", tmp_path / "export"
    recipe = "folds: 2\nmembers:\n  forest: {notebook: 06_train_mfcc_forest, trees: 5}\n"
    (tmp_path / "forest.yaml").write_text(recipe)
    earmark("run", tmp_path / "forest.yaml", "--data", data, "--out", out, "--jobs", 1)
    assert "--trust-code" in earmark("predict", out, data / "test", ok=False)
    with pytest.raises(library.EarmarkError, match="trust_code=True"):
        library.load(out)
    expected = pytest.approx(numbers(out / "ensemble/test.csv"), abs=0.01)
    assert library.load(out, trust_code=True).predict(data / "test").to_numpy().ravel() == expected

    assert "not run" in earmark("export", out, folder)
    assert "trust_code: bool = False" in (folder / "inference.ipynb").read_text()
    assert "600 one-minute" in earmark("export", out, folder, "--trust-code")
    assert "trust_code: bool = True" in (folder / "inference.ipynb").read_text()
    assert re.search("(?s)cloudpickle==.*librosa==", (folder / "requirements.txt").read_text())
    options = ["--trust-code", "--csv", tmp_path / "p.csv"]
    run(sys.executable, folder / "predict.py", data / "test", *options)
    assert numbers(tmp_path / "p.csv") == expected


@needs_index
def test_the_folder_and_the_manuals_snippet_run_on_the_requirements_alone(tmp_path):
    source, folder = tone_model(tmp_path / "source"), tmp_path / "model"
    earmark("export", source, folder)
    python = fresh(tmp_path / "env", "-r", folder / "requirements.txt")
    assert sum(p.lstat().st_size for p in (tmp_path / "env").rglob("*")) < 400e6
    audio = record(tmp_path / "audio/a.wav", (0, 2), (2, 4))
    for option in ("--csv", "--events"):
        earmark("predict", source, audio, option, tmp_path / f"ours{option}")
        run(python, folder / "predict.py", audio, option, tmp_path / f"theirs{option}")
        assert rows_of(tmp_path / f"theirs{option}") == rows_of(tmp_path / f"ours{option}") != []
    review = ["--events", "found.csv", "--review", "page.html"]
    assert "reject 2 of them" in run(python, folder / "predict.py", audio, *review, cwd=tmp_path)

    run(python, "-m", "pip", "uninstall", "--yes", "av", "soxr")
    snippet = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/predict.md").read_text())[-1]
    assert len(list(filter(None, snippet.splitlines()))) <= 10
    assert run(python, "-c", snippet, cwd=tmp_path) == "mid\n"


@needs_index
def test_the_notebook_submits_from_its_wheels_with_no_network(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace")
    data = birdclef.generated(tmp_path / "input/competitions/birds", year=2025, each=1)
    folder, work = tmp_path / "input/datasets/someone/my entry", tmp_path / "working"
    model = tone_model(tmp_path / "model", birdclef.CLASSES, multilabel=True)
    assert "On Kaggle" in earmark("export", model, folder, "--wheels")
    assert "Fetching" not in earmark("export", model, folder)
    python = fresh(tmp_path / "env", "--no-compile", "papermill", "ipykernel")
    assert not {"av", "onnxruntime", "soxr"} & {
        package["name"] for package in json.loads(run(python, "-m", "pip", "list", "--format=json"))
    }
    work.mkdir()

    def submitted():
        papermill = ["-m", "papermill", folder / "inference.ipynb", "done.ipynb"]
        papermill += ["-p", "inputs", tmp_path / "input"]
        run(*isolated, python, "-c", LOOPBACK_ONLY, *papermill, cwd=work)
        assert [o for o in outputs_of(work / "done.ipynb") if o.get("name") != "stdout"] == []
        return rows_of(work / "submission.csv")

    assert [row["row_id"] for row in submitted()] == [f"soundscape_0_{end}" for end in (5, 10, 15)]
    record(data / "test_soundscapes/hidden.wav", (1, 60.2))
    (data / "test_soundscapes/unreadable.ogg").touch()
    assert len(submitted()) == 24
    like = ["--like", data / "sample_submission.csv", "--csv", tmp_path / "ours.csv"]
    earmark("predict", model, data / "test_soundscapes", *like)
    expected = pytest.approx(numbers(tmp_path / "ours.csv"), abs=1e-5)
    assert numbers(work / "submission.csv") == expected
