"""Notebooks without the runner, and Earmark outside its checkout."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from helpers import ROOT, assert_clean, earmark, rows_of, tones

import earmark as em
from earmark.system.files import read_json


def papermill(name, folder, **parameters):
    """As Jupyter would, it runs in a folder named notebooks."""
    (folder / "notebooks").mkdir(exist_ok=True)
    command = [
        sys.executable,
        "-m",
        "papermill",
        ROOT / "notebooks" / f"{name}.ipynb",
        folder / "done.ipynb",
    ]
    command += [word for key, value in parameters.items() for word in ("-p", key, str(value))]
    done = subprocess.run(command, cwd=folder / "notebooks", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder / "done.ipynb"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.mark.parametrize(
    ("name", "parameters", "writes"),
    [
        ("01_eda", {}, "notebook-demo/clips.csv"),
        (
            "02_train_densenet",
            {"sample_rate": 32000, "steps": 30},
            "notebook-demo/members/logmel-32000/fold1/model.onnx",
        ),
        (
            "03_train_transfer",
            {"steps": 30},
            "notebook-demo/members/scratch-16000/fold1/oof-max.csv",
        ),
        ("05_ensemble", {}, "notebook-demo/submission.csv"),
        ("04_oof_analysis", {}, "notebook-demo/suspects.csv"),
    ],
)
def test_a_notebook_makes_what_it_lacks(home, name, parameters, writes):
    assert_clean(papermill(name, home, **parameters))
    assert (home / "outputs" / writes).exists() and not list((home / "notebooks").iterdir())


def test_the_analysis_is_of_the_users_own_members(home):
    assert list(read_json(home / "outputs/notebook-demo/metrics.json")["members"]) == [
        "logmel-32000",
        "scratch-16000",
    ]


def test_a_second_training_keeps_the_first_and_the_analysis_finds_the_users_data(tmp_path):
    data, out = tones(tmp_path / "data"), tmp_path / "out"
    for trees in (3, 4):
        papermill("06_train_mfcc_forest", tmp_path, data=data, out=out, trees=trees)
    records = [*out.glob("replaced/*/provenance.json"), *out.glob("members/*/*/provenance.json")]
    assert [read_json(path)["parameters"]["trees"] for path in records] == [3, 4]
    papermill("04_oof_analysis", tmp_path)
    assert (out / "suspects.csv").exists() and not (tmp_path / "outputs").exists()


def test_a_pickled_function_records_its_python_and_its_packages(tmp_path):
    experiment = em.open_experiment(tmp_path / "out", tones(tmp_path / "data"), notebook={})
    run = em.open_fold(experiment, member="mine", fold=1, sample_rate=16000, seed=0)
    run.finish(lambda clips: np.full((len(clips), 3), 1 / 3))
    (network,) = read_json(run.folder / "model.json")["networks"]
    assert platform.python_version().startswith(f"{network['python']}.")
    assert f"numpy=={np.__version__}" in network["requires"]
    assert run.predictions().to_numpy() == pytest.approx(1 / 3)


def test_an_installed_wheel_runs_a_users_own_notebook(tmp_path):
    """The wheel goes into a new environment, which borrows only its dependencies from this one."""
    pip, python = [sys.executable, "-m", "pip", "-q"], tmp_path / "env/bin/python"
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    subprocess.run(
        [*pip, "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")],
        check=True,
    )
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    work, data = tmp_path / "work", tones(tmp_path / "data")

    def installed(*arguments, cwd=work):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        return subprocess.check_output(
            [tmp_path / "env/bin/earmark", *arguments], cwd=cwd, env=environment, text=True
        )

    assert installed("run", "demo", "--data", data, "--dry-run", cwd=tmp_path).count("to do") == 16
    installed("init", work, cwd=tmp_path)
    shutil.move(work / "notebooks/06_train_mfcc_forest.ipynb", work / "notebooks/mine.ipynb")
    (work / "params/quick.yaml").write_text(
        "folds: 2\nmembers:\n  forest: {notebook: mine, trees: 10}\n"
    )
    assert "Wrote 1 files" in installed("init", work)
    assert "forest-16000" in installed("run", "quick", "--data", data)
    out = work / "outputs/quick-data"
    assert [row["label"].split()[0] for row in rows_of(out / "submission.csv")] == [
        "low",
        "mid",
        "high",
    ]
    assert "commit" not in read_json(out / "members/forest-16000/fold1/provenance.json")["code"]
    assert "t2.wav" in earmark("predict", out, data / "test")

    before = (out / "members/forest-16000/fold1/provenance.json").read_text()
    papermill("06_train_mfcc_forest", tmp_path, out=out, trees=2)
    assert (out / "members/forest-16000/fold1/provenance.json").read_text() == before
    assert (out / "members/forest-16000-by-hand/fold1/oof.csv").exists()
