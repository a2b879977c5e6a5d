from earmark.runner.pools import share_out
from earmark.system import hardware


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
