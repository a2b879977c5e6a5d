import math
import os

import psutil
import pytest
from helpers import until

from earmark.system.processes import TASKS_WORTH_PROCESSES, spread


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [0, 5, TASKS_WORTH_PROCESSES + 3])
def test_spread_keeps_the_order(monkeypatch, threads, count):
    monkeypatch.setenv("EARMARK_THREADS", str(threads))
    assert list(spread(pow, [(n, 2) for n in range(count)])) == [n * n for n in range(count)]


def test_an_error_comes_through_and_ends_the_helpers(monkeypatch):
    monkeypatch.setenv("EARMARK_THREADS", "2")
    with pytest.raises(ValueError):
        list(spread(math.sqrt, [(-1,)] * TASKS_WORTH_PROCESSES))
    results = spread(os.getpid, [()] * TASKS_WORTH_PROCESSES)
    (helper,) = {next(results) for _ in range(20)} - {os.getpid()}
    results.close()
    until(lambda: not psutil.pid_exists(helper), seconds=10)
