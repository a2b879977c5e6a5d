import shutil

import pytest
from helpers import ROOT, TOY_CODE, toy_recipe

from earmark.runner import notebook_file
from earmark.runner.notebook_file import read_notebook


def test_only_training_code_is_in_a_trainings_key(tmp_path):
    def key(**parts):
        toy_recipe(tmp_path, **parts)
        return read_notebook(tmp_path / "toy.ipynb").code_key(display=False)

    assert key() == key(prose="New.") == key(display="2") == key(code=TOY_CODE + "# why")
    assert key() != key(code=TOY_CODE.replace("0.1", "0.2"))
    (tmp_path / "mine.py").write_text("x = 1")
    before = key(code="import mine")
    (tmp_path / "mine.py").write_text("x = 2")
    assert key(code="import mine") != before


@pytest.mark.parametrize(
    ("module", "retrains"),
    [
        ("densenet/ops.py", True),
        ("training/batches.py", True),
        ("runtime/decode.py", True),
        ("display/training.py", False),
        ("transfer/vgg.py", False),
        ("runner/report/index.py", False),
    ],
)
def test_which_modules_a_densenet_depends_on(tmp_path, monkeypatch, module, retrains):
    copy = shutil.copytree(
        ROOT / "lib/earmark", tmp_path / "earmark", ignore=shutil.ignore_patterns("*.pyc")
    )
    monkeypatch.setattr(notebook_file, "PACKAGE", copy)
    notebook = read_notebook(ROOT / "notebooks/02_train_densenet.ipynb")
    before = notebook.code_key(display=False)
    (copy / module).write_text((copy / module).read_text() + "\nEDITED = 1\n")
    assert (notebook.code_key(display=False) != before) == retrains
