"""What a training's key covers, and what it leaves out."""

import json
import shutil

import pytest
from helpers import ROOT

from earmark.pipeline import keys
from earmark.pipeline.notebook_file import NotebookFile
from earmark.system.files import write_text


def notebook(folder, code, display="1"):
    return NotebookFile(folder / "notebooks/n.ipynb", [(code, []), (display, ["display"])], {})


def key_of(folder, code, **more):
    return keys.training_key(notebook(folder, code, **more), folder / "out")


def test_only_training_code_is_in_a_trainings_key(tmp_path):
    plain = key_of(tmp_path, "x = 1")
    assert (
        plain == key_of(tmp_path, "x = 1  # why") == key_of(tmp_path, "x = 1", display="2")
    )
    assert plain != key_of(tmp_path, "x = 2")
    assert key_of(tmp_path, "%time x = 1\n# why") == key_of(tmp_path, "%time x = 1")


@pytest.mark.parametrize(
    ("code", "edited", "others"),
    [
        ("import mine", "notebooks/mine.py", {}),
        ("import os, mine as m; y = 1", "notebooks/mine.py", {}),
        ("def f():\n    from mine import (\n x)", "notebooks/mine.py", {}),
        ("from pack import a", "notebooks/pack/b.py", {"pack/a.py": "from . import b"}),
        ("from pack import *", "notebooks/pack/b.py", {"pack/__init__.py": "from .b import x"}),
        ("import pack.sub.a", "notebooks/pack/b.py", {"pack/sub/a.py": "from ..b import x"}),
        ("import pack.a", "notebooks/pack/__init__.py", {"pack/a.py": ""}),
        ("%matplotlib inline\nfrom mine import (\n  x,\n)", "notebooks/mine.py", {}),
        ("!ls\nif True: import mine", "notebooks/mine.py", {}),
        ("%%time\nimport mine", "notebooks/mine.py", {}),
        ("%time import mine", "notebooks/mine.py", {}),
        ("%run mine.py", "notebooks/mine.py", {}),
        ("%run -i 'my file.py' 3", "notebooks/my file.py", {}),
        ("%run -m mine", "notebooks/mine.py", {}),
        ("%run ../../src/mine", "src/mine.py", {}),
        ("%run HOME/src/mine.py", "src/mine.py", {}),
        ("%run {script}", "notebooks/mine.py", {}),
        ("%run tools/a.py", "notebooks/tools/b.py", {"tools/a.py": "import b"}),
        ("%run other.ipynb", "notebooks/mine.py", {"other.ipynb": "%time import mine"}),
        ("exec(open('mine.py').read())", "notebooks/mine.py", {}),
        ("importlib.import_module('mine')", "notebooks/mine.py", {}),
        ("sys.path.insert(0, 'HOME/src')\nimport mine", "src/mine.py", {}),
        ("sys.path.append(str(Path.cwd().parent / 'src'))\nimport mine", "src/mine.py", {}),
        ("import paths, mine", "src/mine.py", {"paths.py": "sys.path.append('../src')"}),
        ("import mine", "searched/mine.py", {}),
    ],
)
def test_a_users_own_code_is_in_the_key(tmp_path, monkeypatch, code, edited, others):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "searched"))
    code = code.replace("HOME", str(tmp_path))
    for name, text in others.items():
        cells = [{"cell_type": "code", "source": text, "metadata": {}}]
        content = json.dumps({"cells": cells}) if name.endswith(".ipynb") else text
        write_text(tmp_path / "notebooks" / name, content)
    found = []
    for text in ("x = 1", "x = 1  # why", "x = 2"):
        write_text(tmp_path / edited, text)
        found.append(key_of(tmp_path, code))
    assert found[0] == found[1] != found[2]


def test_files_that_a_notebook_ignores_or_writes_are_not_in_the_key(tmp_path):
    cells = [("%%writefile made.py\nx = 1", []), ("import made", [])]
    written = NotebookFile(tmp_path / "n.ipynb", cells, {})
    before = keys.training_key(written, tmp_path / "out")
    for name in ("out/notebooks/made.py", "unused.py"):
        write_text(tmp_path / name, "x = 1")
    assert keys.training_key(written, tmp_path / "out") == before


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    copy = tmp_path_factory.mktemp("lib") / "earmark"
    return shutil.copytree(ROOT / "lib/earmark", copy, ignore=shutil.ignore_patterns("*.pyc"))


@pytest.mark.parametrize(
    ("modules", "retrains"),
    [
        ("training/batches.py", True),
        ("inference/decode.py", True),
        ("data/clips.py", True),
        ("fold.py", True),
        ("readers/*.py", False),
        ("readers/reading.py", False),
        ("plots/*.py", False),
        ("pipeline/**/*.py", False),
        ("commands/*.py", False),
        ("system/downloads.py", False),
    ],
)
def test_which_modules_a_training_depends_on(package, monkeypatch, modules, retrains):
    monkeypatch.setattr(keys, "PACKAGE", package)
    path = ROOT / "notebooks/02_train_densenet.ipynb"
    shipped = NotebookFile(path, keys.code_cells(path), {})
    before, files = keys.training_key(shipped, package), list(package.glob(modules))
    for file in files:
        file.write_text(file.read_text() + "\nEDITED = 1\n")
    assert files and (keys.training_key(shipped, package) != before) == retrains


def test_earmarks_messages_are_not_in_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "PACKAGE", tmp_path)

    def after(limit, words):
        text = f"if x > {limit}:\n    print('{words}')\n    raise Error(f'{words} {{x}}')"
        write_text(tmp_path / "readers/synth.py", text)
        return key_of(tmp_path, "from earmark.readers import synth")

    assert after(1, "Old") == after(1, "New") != after(2, "New")


def test_a_steps_frameworks_are_those_that_the_users_code_imports(tmp_path):
    write_text(tmp_path / "notebooks/mine.py", "from torch import nn")
    codes = ("import mine", "from keras import ops", "from earmark.fold import open_fold")
    found = [keys.frameworks(notebook(tmp_path, code), tmp_path) for code in codes]
    assert found == [("torch",), ("tensorflow",), ()]
