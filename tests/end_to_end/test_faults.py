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

from earmark.system.files import read_json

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
        kernels = runner.children()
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
        runner.children()[0].kill()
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
    assert "2 earlier trainings" in earmark(*toy, "--out", out)
    text = earmark(*toy, *SLOW, "--out", out)
    assert "2 matching trainings came back" in text and "Running 2 notebooks" in text
    assert (out / "submission.csv").read_text() == (finished / "submission.csv").read_text()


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


def test_other_folders_are_left_alone(toy, tmp_path):
    (tmp_path / "notebooks").mkdir()
    assert "is not an experiment" in earmark(*toy, "--out", tmp_path, ok=False)
    assert "inside the data folder" in earmark(*toy, "--out", toy[-1] / "out", ok=False)


def test_unusable_weights_stop_the_run_before_any_training(toy, tmp_path, monkeypatch):
    (tmp_path / "yamnet.pth").write_text("<html>Not found</html>")
    monkeypatch.setenv("EARMARK_WEIGHTS", str(tmp_path))
    text = earmark("run", "best", "--data", toy[-1], "--out", tmp_path / "out", ok=False)
    assert "does not hold usable yamnet weights" in text and not (tmp_path / "out").exists()


def is_mid_fold(worker, out):
    with contextlib.suppress(psutil.Error):
        keys = {kernel.environ().get("EARMARK_STEP") for kernel in worker.children()}
        return any(
            read_json(c.with_name("step.json"))["key"] in keys for c in out.rglob("checkpoint.npz")
        )


def test_a_cluster_matches_a_local_run_though_a_worker_is_killed(toy, finished, tmp_path):
    dask, address, out = (
        [sys.executable, "-m", "dask"],
        tmp_path / "scheduler.json",
        tmp_path / "out",
    )
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        address,
    ]
    worker = [
        *dask,
        "worker",
        *local,
        "--no-nanny",
        "--nthreads",
        "1",
        "--local-directory",
        tmp_path,
    ]
    with (
        started(*dask, "scheduler", "--port", "0", *local),
        started(*worker) as first,
        started(*worker),
    ):
        until(lambda: read_json(address))
        with started(
            *EARMARK, *toy, *SLOW, "--out", out, "--scheduler", read_json(address)["address"]
        ) as runner:
            until(lambda: is_mid_fold(first, out))
            kernels = first.children()
            first.kill()
            text = runner.communicate(timeout=200)[0]
            assert runner.returncode == 0, text
    assert_ended(kernels)
    assert_resumed_exactly(out, finished)


def test_folds_are_never_trained_on_two_versions_of_a_notebook(toy, tmp_path):
    command = ["run", toy_recipe(tmp_path), *toy[2:], *SLOW, "--jobs", 1, "--out", tmp_path / "out"]
    with started(*EARMARK, *command) as runner:
        until_mid_fold(tmp_path / "out")
        toy_recipe(tmp_path, code=TOY_CODE.replace("0.1", "0.2"))
        assert "fold2.ipynb: Its code is not what the run began with" in runner.communicate()[0]
    assert not (tmp_path / "out/submission.csv").exists()
