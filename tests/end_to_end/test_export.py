"""The exported folder: on its own, in a fresh environment, and as a Kaggle entry."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import closing, suppress

import birdclef
import nbformat
import pytest
from environments import contents, fresh, needs_index, python312, run
from helpers import ROOT, earmark, outputs_of, rows_of, tones
from tone_model import record, tone_model

import earmark as em
from earmark.commands import export

PARAMETERS = 'out = ""\ndata = ""\nmember = ""\nfold = 1\nseed = 0\nsample_rate = 16000'
PICKLING = """import numpy as np
import earmark as em
experiment = em.open_experiment(out, data, notebook=globals())
run = em.open_fold(experiment, member=member, fold=fold, sample_rate=sample_rate, seed=seed)
features = lambda clips: np.array([[1, *abs(np.fft.rfft(x[:64]))[:7]] for x in clips])
w = np.linalg.lstsq(features(wave.normalised() for wave in run.train.waves()), run.train.targets)[0]
softmax = lambda x: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
run.finish(lambda clips: softmax(features(clips) @ w))
"""
IMPORT_ALL = """import importlib, pathlib
for path in pathlib.Path("earmark").rglob("*.py"):
    importlib.import_module(".".join(path.with_suffix("").parts))
"""
LOOPBACK_ONLY = """import fcntl, os, socket, struct, sys
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def numbers(path):
    return [float(cell) for row in rows_of(path) for cell in list(row.values())[1:]]


def pip_finds_only(folder):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PIP_")}
    return environment | {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(folder),
    }


def empty_wheels(folder, tag):
    folder.mkdir(exist_ok=True)
    for name, version in (
        ("numpy", "2.9"),
        ("onnxruntime", "1.99"),
        ("av", "19.9"),
        ("soxr", "1.9"),
        ("pandas", "3.9"),
    ):
        with zipfile.ZipFile(folder / f"{name}-{version}-{tag}-none-any.whl", "w") as wheel:
            about = f"{name}-{version}.dist-info"
            wheel.writestr(
                f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            )
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")


def test_a_python_without_wheels_drops_no_others(tmp_path):
    model, folder, index = tone_model(tmp_path / "model"), tmp_path / "export", tmp_path / "index"
    empty_wheels(index, "cp312")
    text = earmark("export", model, folder, "--wheels", env=pip_finds_only(index))
    assert sorted(re.findall(r"No wheels were fetched for Python ([\d.]+):", text)) == [
        "3.11",
        "3.13",
    ]
    wheels = sorted(path.name for path in index.iterdir())
    assert sorted(path.name for path in folder.glob("wheels/*.whl")) == wheels
    earmark("export", model, folder, "--wheels", env=pip_finds_only(tmp_path / "model"))
    assert sorted(path.name for path in folder.glob("wheels/*.whl")) == wheels


def test_a_failure_leaves_the_earlier_export_as_it_was(tmp_path, monkeypatch):
    first, folder = tone_model(tmp_path / "first"), tmp_path / "export"
    second = tone_model(tmp_path / "second", ("a", "b"))
    export.export(first, folder, None, wheels=False, trust_code=False)
    before, copy = contents(folder), shutil.copyfile

    def fill_the_disk(source, target):
        copy(source, target)
        if source.suffix == ".onnx":
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(shutil, "copyfile", fill_the_disk)
        export.export(second, folder, None, wheels=False, trust_code=False)
    (second / "tones.onnx").write_text("damaged")
    with pytest.raises(em.EarmarkError):
        export.export(second, folder, None, wheels=False, trust_code=False)
    assert contents(folder) == before


def test_ruff_holds_all_that_is_copied_to_python_311():
    """Only Python 3.14 evaluates this annotation late enough."""
    source = "class A:\n    def f(self) -> A: ...\n"
    for path in (
        path for pattern in export.SOURCES for path in ROOT.glob(f"lib/earmark/{pattern}")
    ):
        if path.suffix == ".py":
            check = [sys.executable, "-m", "ruff", "check", "--stdin-filename", path, "-"]
            done = subprocess.run(check, input=source, cwd=ROOT, capture_output=True, text=True)
            assert "F821" in done.stdout, path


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
    assert needed == ["numpy", "onnxruntime", "av", "soxr", "pandas"]
    assert "wheels" not in earmark("export", model, folder)
    (folder / "inference.ipynb").write_text("edited")
    assert "inference.ipynb" in earmark("export", model, folder, ok=False)
    assert [(folder / n).read_text() for n in ("notes.txt", "inference.ipynb")] == [
        "mine",
        "edited",
    ]


def test_the_readmes_examples_run_on_the_folders_own_code(tmp_path):
    names = ("low", "<b>mid</b>", "```\n# {{ high }}")
    folder = tmp_path / "export"
    export.export(
        tone_model(tmp_path / "model", names), folder, None, wheels=False, trust_code=False
    )
    audio, readme = record(folder / "new.wav", (1, 2)), (folder / "README.md").read_text()
    assert "\n    low\n    <b>mid</b>\n    ``` # {{ high }}\n" in readme
    library, service, stream = re.findall(r"(?ms)^```python\n(.*?)^```", readme)
    is_own = "import os\nassert earmark.__file__.startswith(os.getcwd())\n"
    assert run(sys.executable, "-c", library + is_own, cwd=folder).count("<b>mid</b>") == 2
    command = "import runpy\nrunpy.run_path('predict.py')\n"
    light = stream + command + "import sys\nassert 'pandas' not in sys.modules"
    assert "new.wav,0.000" in run(sys.executable, "-c", light, audio, "--events", "-", cwd=folder)

    assert len(service.splitlines()) <= 10
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def post(body, size):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", "/", body, {"Content-Length": size})
            return (answer := connection.getresponse()).status, answer.read()

    words = [sys.executable, "-c", service.replace("8000", str(port))]
    with subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError):
                    assert post(b"", 10**9)[0] == 413
                    break
                time.sleep(0.1)
            assert post(b"text", 4)[0] == 400
            status, text = post(audio.read_bytes(), audio.stat().st_size)
            assert status == 200 and json.loads(text)[names[1]] > 0.9
        finally:
            server.kill()


def test_the_forest_leaves_as_a_graph(tmp_path):
    data, out, folder = tones(tmp_path / "data", each=4), tmp_path / "out", tmp_path / "export"
    recipe = "folds: 2\nmembers:\n  forest: {notebook: 06_train_mfcc_forest, trees: 5}\n"
    (tmp_path / "forest.yaml").write_text(recipe)
    earmark("run", tmp_path / "forest.yaml", "--data", data, "--out", out, "--jobs", 1)
    assert "600 one-minute" in earmark("export", out, folder) and not list(out.rglob("*.pkl"))
    scores = json.loads((out / "metrics.json").read_text())
    own = scores["blends"][json.loads((out / "ensemble/blend.json").read_text())["name"]]
    stated = f"{own[scores['metric']]:.3f} (95% interval: {own['low']:.3f} to {own['high']:.3f})"
    assert stated in (folder / "README.md").read_text()
    options = ["--closed-set", "--csv", tmp_path / "p.csv"]
    run(sys.executable, folder / "predict.py", data / "test", *options)
    assert numbers(tmp_path / "p.csv") == pytest.approx(
        numbers(out / "ensemble/test.csv"), abs=0.01
    )


def test_pickled_members_run_only_when_trusted(tmp_path):
    data, out, folder = tones(tmp_path / "data", each=4), tmp_path / "out", tmp_path / "export"
    cell = nbformat.v4.new_code_cell
    cells = [cell(PARAMETERS, metadata={"tags": ["parameters"]}), cell(PICKLING)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "own.ipynb")
    (tmp_path / "own.yaml").write_text("folds: 2\nmembers:\n  own: {notebook: own.ipynb}\n")
    earmark("run", tmp_path / "own.yaml", "--data", data, "--out", out, "--jobs", 1)
    assert "--trust-code" in earmark("predict", out, data / "test", ok=False)
    with pytest.raises(em.EarmarkError, match="trust_code=True"):
        em.load(out)
    expected = pytest.approx(numbers(out / "ensemble/test.csv"), abs=0.01)
    assert em.load(out, trust_code=True).predict(data / "test").to_numpy().ravel() == expected

    assert "not run" in earmark("export", out, folder)
    assert "trust_code: bool = False" in (folder / "inference.ipynb").read_text()
    assert "600 one-minute" in earmark("export", out, folder, "--trust-code")
    assert "trust_code: bool = True" in (folder / "inference.ipynb").read_text()
    assert "cloudpickle==" in (folder / "requirements.txt").read_text()
    options = ["--trust-code", "--csv", tmp_path / "p.csv"]
    run(sys.executable, folder / "predict.py", data / "test", *options)
    assert numbers(tmp_path / "p.csv") == expected


def test_the_notebook_uses_installed_packages_where_the_wheels_are_another_pythons(tmp_path):
    birdclef.generated(tmp_path / "input/birds", year=2025, each=1)
    model = tone_model(tmp_path / "model", birdclef.CLASSES, multilabel=True)
    earmark("export", model, folder := tmp_path / "input/entry")
    empty_wheels(folder / "wheels", "cp310")
    notebook = [folder / "inference.ipynb", "done.ipynb", "-p", "inputs", tmp_path / "input"]
    run(sys.executable, "-m", "papermill", *notebook, cwd=tmp_path)
    assert len(rows_of(tmp_path / "submission.csv")) == 3


@needs_index
def test_the_folder_and_the_manuals_snippet_run_on_python_312_with_the_requirements_alone(tmp_path):
    source, folder = tone_model(tmp_path / "source"), tmp_path / "model"
    earmark("export", source, folder)
    python = fresh(python312(), tmp_path / "env", "-r", folder / "requirements.txt")
    run(python, "-c", IMPORT_ALL, cwd=folder)
    assert sum(p.lstat().st_size for p in (tmp_path / "env").rglob("*")) < 400e6
    audio = record(tmp_path / "audio/a.wav", (0, 2), (2, 4))
    for option in ("--csv", "--events"):
        earmark("predict", source, audio, option, tmp_path / f"ours{option}")
        run(python, folder / "predict.py", audio, option, tmp_path / f"theirs{option}")
        assert rows_of(tmp_path / f"theirs{option}") == rows_of(tmp_path / f"ours{option}") != []
    review = ["--events", "found.csv", "--review", "page.html"]
    assert "reject 2 of them" in run(python, folder / "predict.py", audio, *review, cwd=tmp_path)

    run(python, "-m", "pip", "uninstall", "--yes", "av", "soxr")
    snippet = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/export.md").read_text())[-1]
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
    python = fresh(python312(), tmp_path / "env", "papermill", "ipykernel")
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
