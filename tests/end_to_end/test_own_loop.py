"""The manual's PyTorch loop and Keras `model.fit`, from a recipe through to an exported model."""

import subprocess
import sys

import pytest
from cells import manual_cells, recipe_of
from helpers import earmark, rows_of, tones

from earmark.system.files import read_json


@pytest.mark.parametrize(
    "headings",
    [("A PyTorch dataset and network", "Your own PyTorch loop"), ("Keras's model.fit",)],
    ids=["torch", "keras"],
)
def test_the_manuals_loop_trains_and_exports(tmp_path, headings):
    data, out = tones(tmp_path / "data"), tmp_path / "out"
    recipe = recipe_of(tmp_path, manual_cells(*headings))
    earmark("run", recipe, "--data", data, "--out", out, "--jobs", "1")
    folds = sorted(out.glob("members/mine-16000/fold*"))
    assert len({read_json(fold / "provenance.json")["cells_key"] for fold in folds}) == 1
    losses = [float(row["loss"]) for row in rows_of(folds[0] / "history.csv")]
    assert len(losses) == 10 and losses[-1] < losses[0]
    cells = read_json(next(out.glob("notebooks/*mine*fold1*.ipynb")))["cells"]
    printed = ["".join(o["text"]) for c in cells for o in c.get("outputs", []) if "text" in o]
    assert "".join(printed) == "Saved in members/mine-16000/fold1\n"

    earmark("export", out, tmp_path / "model")
    command = [sys.executable, tmp_path / "model/predict.py", data / "test", "--csv", "tags.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    rows = rows_of(tmp_path / "tags.csv")
    classes = ["low", "mid", "high"]
    assert [max(classes, key=lambda name: float(row[name])) for row in rows] == classes
