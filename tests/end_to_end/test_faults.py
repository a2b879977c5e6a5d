"""Interruptions, failures and changes, for real. Most use a toy member that trains in a moment."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import EARMARK, TOY_CODE, earmark, tones, toy_recipe, until

from earmark.data.out_folder import require_usable
from earmark.errors import EarmarkError
from earmark.system.files import read_json, write_json, write_text

SLOW = ["--set", "steps=60", "--set", "pause=0.03"]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    return ["run", toy_recipe(folder), "--data", tones(folder / "data")]


@pytest.fixture(scope="module")
def finished(toy, tmp_path_factory):
    out, data = tmp_path_factory.mktemp("finished"), toy[-1]
    before = {path: path.stat().st_mtime_ns for path in [data, *data.rglob("*")]}
    earmark(*toy, *SLOW, "--out", out)
    assert before == {path: path.stat().st_mtime_ns for path in [data, *data.rglob("*")]}
    return out


@contextlib.contextmanager
def started(*command):
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()
        process.stdout.close()


def until_mid_fold(out):
    until(lambda: any(out.glob("members/*/fold1/checkpoint.npz")))


def kernels_of(process):
    """They are the only processes below it in a step's working directory."""
    found = []
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "/.work-" in child.cwd():
                found.append(child)
    return found


def assert_ended(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    assert processes
    until(lambda: not any(map(alive, processes)), 10)


def assert_resumed_exactly(out, uninterrupted):
    assert any(read_json(path)["resumed_at"] for path in out.glob("members/*/*/provenance.json"))
    tables = [path.relative_to(uninterrupted) for path in uninterrupted.glob("members/*/*.csv")]
    assert tables and all((out / t).read_text() == (uninterrupted / t).read_text() for t in tables)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_finishes_after_the_runner_is_stopped(toy, finished, tmp_path, how):
    command = [*toy, *SLOW, "--out", tmp_path]
    with started(*EARMARK, *command) as runner:
        until_mid_fold(tmp_path)
        kernels = runner.children(recursive=True)
        runner.send_signal(how)
        assert runner.wait(30) != 0 and "Traceback" not in runner.stdout.read()
    assert_ended(kernels)
    assert not (tmp_path / "submission.csv").exists()
    assert "failed" not in {read_json(path)["state"] for path in tmp_path.rglob("step.json")}
    earmark(*command)
    assert_resumed_exactly(tmp_path, finished)


def test_a_killed_densenet_kernel_is_named_and_resumes_exactly(toy, tmp_path):
    (tmp_path / "r.yaml").write_text(
        "only_folds: [1]\nmembers: {m: {notebook: 02_train_densenet, steps: 200, widths: [8], checkpoint_seconds: 0}}"
    )
    command = ["run", tmp_path / "r.yaml", "--data", toy[-1], "--out"]
    earmark(*command, tmp_path / "whole")
    with started(*EARMARK, *command, tmp_path / "cut") as runner:
        until_mid_fold(tmp_path / "cut")
        kernels_of(runner)[0].kill()
        assert "out of memory" in runner.communicate()[0] and runner.returncode == 1
    earmark(*command, tmp_path / "cut")
    assert_resumed_exactly(tmp_path / "cut", tmp_path / "whole")


def test_a_second_run_on_one_out_is_refused_but_may_share_the_cache(
    toy, finished, tmp_path, monkeypatch
):
    monkeypatch.setenv("EARMARK_CACHE", str(tmp_path / "cache"))
    with started(
        *EARMARK, *toy, "--set", "steps=9999", "--set", "pause=0.1", "--out", tmp_path / "a"
    ):
        earmark(*toy, *SLOW, "--out", tmp_path / "b")
        assert "Another run is using" in earmark(*toy, "--out", tmp_path / "a", ok=False)
    assert (tmp_path / "b/ensemble/oof.csv").read_text() == (
        finished / "ensemble/oof.csv"
    ).read_text()
    (tmp_path / "cache/mine.txt").write_text("not Earmark's")
    assert "freed" in earmark("cache", "--clear")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["mine.txt"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("open('/dev/full', 'wb', 0).write(b'x')", "The disk is full"),
        ("np.ones(2**50, bool)", "out of memory"),
        ("w.fill(np.nan)", "The loss diverged"),
        ("sys.exit(0)", "SystemExit"),
        ("os._exit(7)", "crashed, with exit status 7"),
    ],
)
def test_a_failure_is_named_and_leaves_no_stale_blend(toy, finished, tmp_path, fault, cause):
    if "/dev/full" in fault and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    out = shutil.copytree(finished, tmp_path / "out")
    text = earmark(*toy, "--set", f"fault={fault}", "--out", out, ok=False)
    assert "toy-toy-16000-fold1.ipynb, cell 3:" in text and cause in text
    assert (out / "members/toy-16000/fold2/oof.csv").exists()
    assert not [*out.glob("submission*"), *out.glob("ensemble"), *out.glob("members/*/*.csv")]
    assert 'href="toy-toy-16000-fold1.html#cell-3"' in (out / "report/index.html").read_text()
    assert 'id="cell-3"' in (out / "report/toy-toy-16000-fold1.html").read_text()


def test_replaced_training_is_kept_and_comes_back(toy, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    assert "trainings that don't match (2)" in earmark(*toy, "--out", out)
    text = earmark(*toy, *SLOW, "--out", out)
    assert "2 matching trainings came back" in text and "Running 2 notebooks" in text
    assert (out / "submission.csv").read_text() == (finished / "submission.csv").read_text()


def test_putting_another_blend_first_makes_it_the_submission(toy, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    for first, second in ("ab", "ba"):
        earmark(*toy, *SLOW, "--out", out, "--set", f"blends={{{first}: {{}}, {second}: {{}}}}")
        assert read_json(out / "ensemble/blend.json")["name"] == first


def test_what_a_change_reruns(toy, finished, tmp_path):
    data = shutil.copytree(toy[-1], tmp_path / "data")

    def to_do(*more, out=finished):
        lines = earmark(
            *toy[:2], "--data", data, *SLOW, "--out", out, "--dry-run", *more
        ).splitlines()
        return [line[:3] for line in lines if line.endswith("to do")]

    assert to_do() == []
    assert to_do("--set", "seed=[0,1]") == ["toy", "toy", "04_", "05_"]
    damaged = shutil.copytree(finished, tmp_path / "out")
    (damaged / "members/toy-16000/fold1/oof.csv").write_text("fname")
    assert to_do(out=damaged) == ["toy", "04_", "05_"]
    (data / "test.csv").write_text("fname,label\nt0.wav,low\n")
    assert to_do() == ["01_", "04_", "05_"]
    (data / "train.csv").write_text((data / "train.csv").read_text().replace("low", "mid", 1))
    assert len(to_do()) == 5


@pytest.mark.parametrize(
    "names",
    [["notebooks/a.ipynb"], ["experiment.json"], ["experiment.json", "report/a"], ["suspects.csv"]],
)
def test_other_folders_are_left_alone(tmp_path, names):
    for name in names:
        write_text(tmp_path / name, '{"format": 1}')
    with pytest.raises(EarmarkError, match="is not an experiment"):
        require_usable(tmp_path)


def test_a_run_that_was_killed_before_any_notebook_goes_on(toy, finished, tmp_path):
    (tmp_path / ".lock").touch()
    require_usable(tmp_path)
    shutil.copy(finished / "experiment.json", tmp_path)
    assert "Running 5 notebooks" in earmark(*toy, "--out", tmp_path)


def test_the_data_folder_is_left_alone(toy):
    assert "inside the data folder" in earmark(*toy, "--out", toy[-1] / "out", ok=False)


def test_what_a_user_put_in_out_survives_a_rerun(toy, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    notebooks = sorted(out.glob("notebooks/*.ipynb"))
    for path in notebooks:
        notebook = read_json(path)
        note = {"cell_type": "markdown", "metadata": {}, "source": f"Mine: {path.name}."}
        write_json(path, notebook | {"cells": [*notebook["cells"], note]})
    files = ["members/toy-16000/notes.csv", "submissions/mine.csv", "notebooks/mine.ipynb"]
    files += ["members/toy-16000/fold1/notes.txt", "suspects.csv", "params.yaml", "clips.csv"]
    files += ["report/index.html", "report/mine.html"]
    for name in files:
        write_text(out / name, f"Mine: {name}.")
    text = earmark(*toy, "--out", out)
    everything = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    for name in [*files, *(path.name for path in notebooks)]:
        assert f"Mine: {name}.".encode() in everything, name
    assert "04_oof_analysis.ipynb may hold your changes" in text and "01_eda" not in text
    assert "report/index.html may hold your changes" in text
    assert (out / files[0]).exists() and (out / files[2]).exists()
    assert "your changes" not in earmark(*toy, "--set", "steps=6", "--out", out)


def test_each_kernel_is_like_a_fresh_process(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("EARMARK_THREADS", "2")
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    display = """import json, os, subprocess, sys, numpy, threadpoolctl
pools = {p["num_threads"] for p in threadpoolctl.threadpool_info()}
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
facts = {"drawn": numpy.random.rand(), "threads": sorted(pools), "child": child.pid}
facts |= {"wait": os.environ["OMP_WAIT_POLICY"], "loaded": sorted(sys.modules)}
with open(f"../facts{fold}.json", "w") as file: json.dump(facts, file)"""
    home = tmp_path / "a {b}"
    home.mkdir()
    earmark("run", toy_recipe(home, display=display), *toy[2:], "--out", tmp_path / "out")
    first, second = (read_json(tmp_path / f"out/facts{fold}.json") for fold in (1, 2))
    assert first["drawn"] != second["drawn"]
    assert first["threads"] in ([2], []) and first["wait"] == "PASSIVE"
    assert not {"torch", "tensorflow"} & set(first["loaded"])
    assert not any("a {b}" in path.read_text() for path in tmp_path.glob("out/notebooks/*.ipynb"))
    with contextlib.suppress(psutil.NoSuchProcess):
        assert_ended([psutil.Process(first["child"])])


def test_a_run_goes_on_when_the_kernels_server_is_killed(toy, tmp_path):
    with started(*EARMARK, *toy, *SLOW, "--jobs", 1, "--out", tmp_path) as runner:
        until_mid_fold(tmp_path)
        kernels = kernels_of(runner)
        kernels[0].parent().parent().kill()
        text = runner.communicate()[0]
    assert_ended(kernels)
    assert "1 notebook failed" in text and "fold2: done" in text and "Traceback" not in text
    assert (tmp_path / "report/index.html").exists()


def test_unusable_weights_stop_the_run_before_any_training(toy, tmp_path, monkeypatch):
    (tmp_path / "yamnet.pth").write_text("<html>Not found</html>")
    monkeypatch.setenv("EARMARK_WEIGHTS", str(tmp_path))
    text = earmark("run", "best", "--data", toy[-1], "--out", tmp_path / "out", ok=False)
    assert "does not hold usable yamnet weights" in text and not (tmp_path / "out").exists()


@contextlib.contextmanager
def cluster(folder, workers):
    """The scheduler's address, and the processes: the scheduler first."""
    dask, address = [sys.executable, "-m", "dask"], folder / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", address]
    worker = [*dask, "worker", *local, "--no-nanny", "--nthreads", "1", "--local-directory", folder]
    with contextlib.ExitStack() as stack:
        commands = [[*dask, "scheduler", "--port", "0", *local], *[worker] * workers]
        processes = [stack.enter_context(started(*command)) for command in commands]
        until(lambda: read_json(address))
        yield read_json(address)["address"], processes


def test_a_cluster_matches_a_local_run_though_a_worker_is_killed(toy, finished, tmp_path):
    out = tmp_path / "out"
    with (
        cluster(tmp_path, 2) as (address, (_, *workers)),
        started(*EARMARK, *toy, *SLOW, "--out", out, "--scheduler", address, "--jobs", 1) as runner,
    ):
        until_mid_fold(out)
        (busy,) = filter(kernels_of, workers)
        below = busy.children(recursive=True)
        busy.kill()
        text = runner.communicate(timeout=200)[0]
        assert runner.returncode == 0, text
    assert_ended(below)
    assert_resumed_exactly(out, finished)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_scheduler_is_named(toy, tmp_path, how):
    command = [*toy, "--set", "steps=9999", "--set", "pause=0.1", "--out", tmp_path / "out"]
    with (
        cluster(tmp_path, 1) as (address, (scheduler, worker)),
        started(*EARMARK, *command, "--scheduler", address) as runner,
    ):
        until_mid_fold(tmp_path / "out")
        kernels = kernels_of(worker)
        scheduler.send_signal(how)
        text = runner.communicate(timeout=100)[0]
        assert runner.returncode == 1 and "Traceback" not in text, text
        assert f"The Dask scheduler at {address} has stopped" in text
        assert_ended(kernels)


def test_folds_are_never_trained_on_two_versions_of_a_notebook(toy, tmp_path):
    command = ["run", toy_recipe(tmp_path), *toy[2:], *SLOW, "--jobs", 1, "--out", tmp_path / "out"]
    with started(*EARMARK, *command) as runner:
        until_mid_fold(tmp_path / "out")
        toy_recipe(tmp_path, code=TOY_CODE.replace("0.1", "0.2"))
        assert "fold2.ipynb: Its code is not what the run began with" in runner.communicate()[0]
    assert not (tmp_path / "out/submission.csv").exists()


def test_folds_side_by_side_keep_their_own_files(toy, tmp_path):
    code = f"open('best.pt', 'w').write(str(fold))\n{TOY_CODE}"
    command = ["run", toy_recipe(tmp_path, code), *toy[2:], "--jobs", 2, "--out", tmp_path / "out"]
    earmark(*command)
    kept = sorted(tmp_path.glob("out/members/*/fold*/work/best.pt"))
    assert [path.read_text() for path in kept] == ["1", "2"]
    assert not list(tmp_path.glob("out/.work*"))
    kept[0].unlink()
    assert "All 5 notebooks are up to date" in earmark(*command)


def test_a_named_file_reaches_the_notebook_and_must_not_change(toy, tmp_path):
    write_text(tmp_path / "noise/a.txt", "hum")
    code = TOY_CODE.replace("exec(fault)", "pass")
    code += "assert open(fault + 'a.txt').read() == 'hum'\nif fold == 2: open(fault + 'b', 'w')"
    command = ["run", toy_recipe(tmp_path, code), *toy[2:], "--set", "fault=noise/", "--jobs", 1]
    text = earmark(*command, "--out", "out", cwd=tmp_path, ok=False)
    assert "fold1: done" in text and "fold2.ipynb: ../../noise/, which a parameter names" in text
    assert not any(str(tmp_path) in p.read_text() for p in tmp_path.glob("out/notebooks/*.ipynb"))


def test_old_imports_stop_the_run_before_any_training(toy, tmp_path):
    recipe = toy_recipe(tmp_path, display="from earmark.display import page")
    text = earmark("run", recipe, *toy[2:], "--out", tmp_path / "out", ok=False)
    assert "earmark.display.page" in text and "CHANGELOG.md" in text
    assert not (tmp_path / "out").exists()
