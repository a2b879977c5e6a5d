"""Other Pythons and fresh environments, for the tests of installs and exports."""

import os
import subprocess

import pytest

from earmark.system.files import file_digest

needs_index = pytest.mark.skipif(
    not os.environ.get("EARMARK_TEST_INDEX"), reason="EARMARK_TEST_INDEX is not set"
)


def python312():
    """Kaggle's Python. `.ci/run` finds one."""
    return os.environ.get("EARMARK_TEST_PYTHON312") or pytest.skip(
        "EARMARK_TEST_PYTHON312 is not set"
    )


def run(*words, **options):
    """Run a command that can't find the library under test by its path."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done.stdout


def fresh(python, folder, *packages):
    """The interpreter of a new environment that has only these packages."""
    run(python, "-m", "venv", folder)
    run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", *packages)
    return folder / "bin/python"


def contents(folder):
    return {path: file_digest(path) for path in folder.rglob("*") if path.is_file()}
