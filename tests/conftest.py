import os
from pathlib import Path

import pytest

FRAMEWORK_FOLDERS = ("keras_only", "torch_only")


def pytest_ignore_collect(collection_path, config):
    """TensorFlow and PyTorch can't share a process: test_frameworks.py gives each its own."""
    if collection_path.name in FRAMEWORK_FOLDERS:
        return not any(collection_path.name in argument for argument in config.args) or None
    return None


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EARMARK_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("EARMARK_THREADS", "1")
        patch.delenv("EARMARK_WEIGHTS", raising=False)
        yield


@pytest.fixture
def real():
    """A path under the folder that an environment variable names; skips the test without it."""

    def find(variable, name=""):
        if not os.environ.get(variable):
            pytest.skip(f"{variable} is not set")
        return Path(os.environ[variable]) / name

    return find
