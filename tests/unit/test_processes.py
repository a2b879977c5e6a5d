import math
import os
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest
from helpers import until

from earmark.pipeline import preload
from earmark.system import processes
from earmark.system.processes import ForkServer, WorkerDiedError, spread


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(params=["one core", "threads", "processes"])
def backend(request, monkeypatch):
    monkeypatch.setenv("EARMARK_THREADS", "1" if request.param == "one core" else "2")
    if request.param == "processes":
        monkeypatch.setattr(processes, "WORTH_PROCESSES", 0)
    return request.param


@pytest.mark.filterwarnings("error::UserWarning")
def test_spread_keeps_the_order_and_passes_errors_on(backend):
    assert list(spread(pow, [])) == []
    assert list(spread(pow, [(n, 2) for n in range(50)])) == [n * n for n in range(50)]
    with closing(spread(os.getpid, [()] * 1000)) as results:
        assert (next(results) != os.getpid()) == (backend == "processes")
    with pytest.raises(ValueError):
        list(spread(math.sqrt, [(-1,)] * 5))


def test_spreads_workers_end_with_a_killed_parent():
    code = """import os, time
from earmark.system.processes import WORTH_PROCESSES, spread
def work(seconds):
    print(os.getpid(), flush=True)
    time.sleep(seconds)
list(spread(work, [(100,)] * WORTH_PROCESSES))"""
    options = {"stdout": subprocess.PIPE, "env": os.environ | {"EARMARK_THREADS": "2"}}
    with subprocess.Popen([sys.executable, "-c", code], **options) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    assert worker != parent.pid
    until(lambda: has_ended(worker), 10)


def test_a_worker_answers_raises_and_ends_with_its_server():
    with ForkServer(dict(os.environ)) as server:
        with closing(server.fork()) as worker, pytest.raises(WorkerDiedError):
            worker.call("os:_exit", 1)
        worker = server.fork()
        with pytest.raises(ValueError):
            worker.call("math:sqrt", -1)
        pid = worker.call("os:getpid")
        worker.submit("time:sleep", 100)
    until(lambda: has_ended(pid), 10)
    worker.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux preloads")
def test_the_server_never_loads_a_framework(tmp_path):
    (tmp_path / "plain.py").write_text("")
    (tmp_path / "hopeful.py").write_text("try: import torch\nexcept ImportError: torch = None")
    search = os.pathsep.join([str(tmp_path), str(preload.PACKAGE.parent)])
    with ForkServer(os.environ | {"PYTHONPATH": search}) as server:
        preload.preload(server, ["hopeful", "absent", "plain"])
        with closing(server.fork()) as worker:
            loaded = worker.call("builtins:eval", "list(__import__('sys').modules)")
    assert {"plain", "hopeful", "torch"} & set(loaded) == {"plain"}
