"""What a training's key covers, and what it leaves out."""

import json
import re
import shutil

import pytest
from helpers import ROOT

from earmark.errors import EarmarkError
from earmark.pipeline import keys
from earmark.pipeline.notebook_file import NotebookFile, read_notebook
from earmark.system.files import write_text


def notebook(folder, code, display="1"):
    return NotebookFile(folder / "notebooks/n.ipynb", [(code, []), (display, ["display"])], {})


def key_of(folder, code, **more):
    return keys.training_key(notebook(folder, code, **more), folder / "out")


def test_only_training_code_is_in_a_trainings_key(tmp_path):
    plain = key_of(tmp_path, "x = 1")
    assert plain == key_of(tmp_path, "x = 1  # why") == key_of(tmp_path, "x = 1", display="2")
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
    for name in ("out/.work-1/made.py", "unused.py"):
        write_text(tmp_path / name, "x = 1")
    assert keys.training_key(written, tmp_path / "out") == before


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    copy = tmp_path_factory.mktemp("lib") / "earmark"
    return shutil.copytree(ROOT / "lib/earmark", copy, ignore=shutil.ignore_patterns("*.pyc"))


TRAINING_NOTEBOOKS = sorted((ROOT / "notebooks").glob("*_train_*.ipynb"))


@pytest.mark.parametrize("path", TRAINING_NOTEBOOKS, ids=lambda path: path.stem)
def test_a_shipped_trainings_key_covers_training_and_no_more(tmp_path, path):
    covered = set(keys.training_files(read_notebook(path), tmp_path))
    assert {"fold", "data/clips", "inference/decode", "evaluation/metrics"} <= covered
    if "fit_blend_weights" in path.read_text():  # the probe weighs its views with it
        covered.discard("evaluation/blend")
    unwanted = "blend|event_(met|mat|fit|boa|gra)|leaderboard|search|submi|review|report|groups"
    assert [name for name in covered if re.search(unwanted, name)] == []
    assert {name.partition("/")[0] for name in covered}.isdisjoint(
        ["readers", "plots", "pipeline", "commands", "migration"]
    )


@pytest.mark.parametrize(
    ("code", "module", "retrains"),
    [
        ("em.open_fold()", "training/loop", True),
        ("em.open_fold()", "evaluation/blend", False),
        ("em.fit_blend_weights()", "evaluation/blend", True),
        ("em.show()", "plots/page", False),
        ("x = 1", "training/schedule", False),
        ("getattr(em, name)", "training/schedule", True),
        ("from earmark import Schedule", "training/schedule", True),
        ("import earmark\nearmark.Schedule()", "training/schedule", True),
    ],
)
def test_an_edit_of_earmark_retrains_what_uses_it(package, monkeypatch, code, module, retrains):
    monkeypatch.setattr(keys, "PACKAGE", package)
    before, file = key_of(package, code, display="import earmark as em"), package / f"{module}.py"
    file.write_text(file.read_text() + "\nEDITED = 1\n")
    assert (key_of(package, code, display="import earmark as em") != before) == retrains


def test_earmarks_messages_are_not_in_the_key(package, monkeypatch):
    monkeypatch.setattr(keys, "PACKAGE", package)

    def after(limit, words):
        text = f"if x > {limit}:\n    print('{words}')\n    raise Error(f'{words} {{x}}')"
        write_text(package / "training/mine.py", text)
        return key_of(package, "from earmark.training import mine")

    assert after(1, "Old") == after(1, "New") != after(2, "New")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import mine", ("torch",)),
        ("em.frozen_trunk('yamnet', 16000)", ("torch",)),
        ("from keras import ops", ("tensorflow",)),
        ("import torchlike\nem.open_fold()", ()),
    ],
)
def test_a_steps_frameworks_are_those_that_its_code_uses(tmp_path, code, expected):
    write_text(tmp_path / "notebooks/mine.py", "from torch import nn")
    assert keys.frameworks(notebook(tmp_path, code, "import earmark as em"), tmp_path) == expected


@pytest.mark.parametrize(
    "code",
    [
        "from earmark.display import page",
        "import earmark.runtime.windows",
        "from earmark.parameters import Rate",
        "from earmark.training.batches import gone",
        "from earmark.data import split",
    ],
)
def test_imports_that_are_gone_point_to_the_changelog(tmp_path, code):
    with pytest.raises(EarmarkError, match="CHANGELOG"):
        keys.require_current_imports(notebook(tmp_path, code), tmp_path)


def test_imports_that_work_are_accepted(tmp_path):
    code = "import earmark.data, earmark as em\nfrom earmark.fold import Fold\nem.errors, em.show"
    for own in [notebook(tmp_path, code), *map(read_notebook, TRAINING_NOTEBOOKS)]:
        assert keys.require_current_imports(own, tmp_path) is None
