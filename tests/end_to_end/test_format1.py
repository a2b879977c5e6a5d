"""What commit ecbfd97 stored, with every kind of member, still opens, predicts and runs."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from environments import contents
from helpers import ROOT, earmark, tones

import earmark as library
from earmark.pipeline.recipe import load_recipe
from earmark.system.files import read_json

MEMBERS = [
    "logmel",
    "refitted",
    "waveform",
    "vgg",
    "pretrained",
    "yamnet",
    "mlp",
    "ast",
    "whisper",
    "wav2vec",
]
FILL = """import sys, pathlib, stand_ins
from earmark.backbones.yamnet import Yamnet
for path in pathlib.Path(sys.argv[1]).rglob("*.safetensors"):
    if not path.stat().st_size:
        stand_ins.save_made_up(Yamnet(), path)"""


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    shutil.unpack_archive(ROOT / "tests/fixtures/format1.zip", folder)
    tones(folder / "data")
    subprocess.run([sys.executable, "-c", FILL, folder], cwd=ROOT / "tests", check=True)
    return folder


def assert_as_stored(scores, path):
    stored = pd.read_csv(path, index_col=0)
    assert np.abs(scores.loc[stored.index] - stored).to_numpy().max() < 0.01


def test_every_member_and_the_blend_predict_as_stored_and_stay_as_they_were(work):
    before, out = contents(work / "out"), work / "out"
    assert_as_stored(library.load(out).predict(work / "data/test"), out / "ensemble/test.csv")
    for name in MEMBERS:
        scores = library.load(out, f"{name}-16000").predict(work / "data/test")
        assert_as_stored(scores, out / f"members/{name}-16000/test.csv")
    assert library.load(out, "yamnet-16000").embed(work / "data/test").shape == (3, 1024)
    assert "The parameters are the same" in earmark("compare", out, out)
    assert "has predictions but no model" in earmark(
        "predict", out, work / "data/test", "--member", "forest-16000", ok=False
    )
    earmark("export", out, work / "exported", "--member", "refitted-16000")
    exported = library.load(work / "exported").predict(work / "data/test")
    assert_as_stored(exported, out / "members/refitted-16000/test.csv")
    assert contents(out) == before and not {"torch", "tensorflow"} & set(sys.modules)


def test_a_network_that_its_notebook_had_changed_is_refused(work, tmp_path):
    copy = Path(shutil.copytree(work, tmp_path / "copy"))
    path = copy / "out/members/vgg-16000/fold1/oof.csv"
    (pd.read_csv(path, index_col=0) * 0 + [0.98, 0.01, 0.01]).to_csv(path)
    with pytest.raises(library.EarmarkError, match="doesn't give its stored predictions"):
        library.load(copy / "out", "vgg-16000")


@pytest.mark.parametrize("name", ["recipe.yaml", "out/params.yaml"])
def test_ridge_heads_move_to_the_probes_notebook(work, name):
    members = load_recipe(str(work / name)).members
    assert {k for k, m in members.items() if m.notebook_name == "07_train_probe"} == {
        "yamnet",
        "ast",
        "whisper",
    }
    assert (
        members["yamnet"].settings["penalty"] == 0.5
        and members["pretrained"].settings["hidden"] == []
    )


def test_its_recipe_still_runs(work, tmp_path):
    dropped = [
        "logmel",
        "refitted",
        "waveform",
        "vgg",
        "mlp",
        "ast",
        "whisper",
        "wav2vec",
        "pretrained",
    ]
    changes = ["trees=50", *(f"members.{name}=null" for name in dropped)]  # three are too noisy
    options = [word for change in changes for word in ("--set", change)]
    earmark("run", work / "out/params.yaml", "--data", work / "data", "--out", tmp_path, *options)
    scores = read_json(tmp_path / "metrics.json")["members"]
    assert scores["yamnet-16000"]["accuracy"] == 1 and scores["forest-16000"]["accuracy"] > 0.8
