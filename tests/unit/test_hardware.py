from pathlib import Path

import pytest

from earmark.pipeline import execute
from earmark.pipeline.execute import LocalPool, share_out
from earmark.pipeline.step import Step
from earmark.system import hardware
from earmark.training.provenance import provenance


def test_jobs_follow_cores_memory_and_gpus():
    gib = 2**30
    assert share_out(30, None, cores=16, memory=128 * gib, gpus=4) == (4, 4)
    assert share_out(30, None, cores=16, memory=8 * gib, gpus=0) == (2, 8)
    assert share_out(1, None, cores=8, memory=64 * gib, gpus=0) == (1, 8)
    assert share_out(5, None, cores=2, memory=gib, gpus=0) == (1, 2)


def test_a_containers_limits_count(tmp_path):
    (tmp_path / "cpu.max").write_text("100000 100000")
    (tmp_path / "memory.max").write_text("123456789")
    assert (hardware.cores(tmp_path), hardware.memory(tmp_path)) == (1, 123456789)


class Recorder:
    """An executor that notes each step's GPU and threads, and runs nothing."""

    def submit(self, _, step, server, settings, threads, run):
        return settings.get("CUDA_VISIBLE_DEVICES"), threads


@pytest.fixture
def two_gpus(monkeypatch):
    """Eight cores and two listed GPUs. PyTorch can use the second, and TensorFlow neither."""
    for name in ("EARMARK_THREADS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(hardware, "_nvidia_cards", lambda: ["Tesla P100", "Tesla T4"])
    monkeypatch.setattr(hardware, "cores", lambda: 8)
    monkeypatch.setattr(hardware, "memory", lambda: 64 * 2**30)
    trial = "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '1'"
    monkeypatch.setattr(execute, "TRIALS", {"torch": trial, "tensorflow": "1 / 0"})


def started(frameworks, jobs=None):
    """The pool's description, and where it starts as many of four folds as it has room for."""
    steps = [
        Step(f"{fold}", Path(), {}, "", Path(), Path(), member="m", frameworks=frameworks)
        for fold in range(4)
    ]
    pool, places = LocalPool(steps, jobs, None, Recorder()), []
    for step in steps:
        places += filter(None, [pool.try_submit(step, "", steps[: len(places)])])
    return pool.description, places


def test_only_a_gpu_that_works_limits_the_jobs(two_gpus):
    assert started(("torch",)) == (
        "1 at a time on 1 GPU, 8 threads each; torch can't use GPU 0",
        [("1", 8)],
    )
    assert started(("torch",), jobs=2)[1] == [("1", 4)] * 2
    assert started(("tensorflow",)) == (
        "4 at a time on the CPU, 2 threads each; tensorflow can't use GPU 0, 1",
        [("", 2)] * 4,
    )
    assert started(())[1] == [(None, 2)] * 4


def test_the_record_names_the_device_that_was_used(two_gpus, monkeypatch):
    monkeypatch.setattr(hardware, "_device", "CPU")
    assert "Tesla" not in provenance({}, "", 0)["hardware"]
    hardware.record_device("Tesla T4")
    assert "device used: Tesla T4;" in provenance({}, "", 0)["hardware"]
