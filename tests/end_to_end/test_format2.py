"""What commit 334f642 stored under Python 3.12 still opens, predicts what it did, and runs."""

import shutil
import sys

import pandas as pd
import pytest
from environments import contents, fresh, needs_index, python312, run
from helpers import ROOT, beeps, earmark, tones

import earmark as em
from earmark.system.files import file_digest, read_json, write_json

GRAPHS = ["logmel", "refitted", "vgg", "probe", "cnn"]


@pytest.fixture
def work(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format2.zip", tmp_path)
    tones(tmp_path / "data")
    return tmp_path


def assert_as_stored(scores, path):
    stored = pd.read_csv(path, index_col=0)
    assert scores.loc[stored.index].to_numpy() == pytest.approx(stored.to_numpy(), abs=0.005)


def test_its_graphs_and_their_blend_predict_as_stored_and_stay_as_they_were(work):
    before, out, audio = contents(work), work / "out", work / "data/test"
    assert_as_stored(em.load(out).predict(audio, closed_set=True), out / "ensemble/test.csv")
    assert_as_stored(em.load(out).predict(audio), work / "scores.csv")
    for name in GRAPHS:
        scores = em.load(out, f"{name}-16000").predict(audio, closed_set=True)
        assert_as_stored(scores, out / f"members/{name}-16000/test.csv")
    exported = em.load(work / "exported").predict(audio, closed_set=True)
    assert_as_stored(exported, out / "members/cnn-16000/test.csv")
    assert "The parameters are the same" in earmark("compare", out, out)
    assert contents(work) == before


def test_its_detector_finds_the_same_events(work):
    found = em.load(work / "detector").events(beeps(work / "beeps", 1) / "0.wav")
    stored, numbers = pd.read_csv(work / "found.csv"), ["start", "end", "score"]
    assert len(stored) == 8 and found["label"].tolist() == stored["label"].tolist()
    assert found[numbers].to_numpy() == pytest.approx(stored[numbers].to_numpy(), abs=0.001)


@pytest.mark.parametrize(("name", "member"), [("out", "cnn-16000"), ("detector", "detector-16000")])
def test_a_blend_or_thresholds_of_an_earlier_training_are_refused(work, name, member):
    out = work / name
    blend, record = out / "ensemble/blend.json", out / f"members/{member}/fold1/provenance.json"
    write_json(blend, read_json(blend) | {"trainings": {member: {"fold1": file_digest(record)}}})
    em.load(out)
    write_json(record, read_json(record) | {"date": "later"})
    with pytest.raises(em.EarmarkError, match=f"fold1 of {member} was trained again"):
        em.load(out, member if name == "detector" else None)
    if name == "out":
        assert em.load(out, member).predict(work / "data/test").shape == (3, 3)


def test_its_pickle_is_refused_here_and_can_be_exported(work):
    forest = ["--member", "forest-16000", "--trust-code"]
    refusal = earmark("predict", work / "out", work / "data/test", *forest, ok=False)
    assert "3.12" in refusal and "export" in refusal
    assert "python3.12 predict.py" in earmark("export", work / "out", work / "forest", *forest)
    assert "3.12" in earmark("predict", work / "forest", work / "data/test", forest[2], ok=False)

    card = work / "forest/model.json"  # as that commit exported it, with no version
    card.write_text(card.read_text().replace('"python": "3.12"', '"python": ""'))
    with pytest.raises(em.EarmarkError, match="earlier Python"):
        em.load(work / "forest", trust_code=True)


@needs_index
def test_its_pickle_predicts_as_stored_under_its_own_python(work):
    earmark("export", work / "out", work / "forest", "--member", "forest-16000")
    python = fresh(python312(), work / "env", "-r", work / "forest/requirements.txt")
    options = ["--trust-code", "--csv", work / "forest.csv"]
    run(python, work / "forest/predict.py", work / "data/test", *options)
    scores = pd.read_csv(work / "forest.csv", index_col=0)
    assert_as_stored(scores, work / "out/members/forest-16000/test.csv")


def test_an_export_of_then_is_replaced_by_a_new_one(work):
    folder = work / "exported"
    (folder / "graphs/notes.txt").write_text("mine")
    earmark("export", work / "out", folder, "--member", "vgg-16000")
    earmark("export", work / "out", work / "new", "--member", "vgg-16000")
    names = [
        {path.relative_to(f).as_posix() for path in contents(f)} for f in (folder, work / "new")
    ]
    assert names[0] == names[1] | {"graphs/notes.txt"}
    options = ["--closed-set", "--csv", work / "vgg.csv"]
    run(sys.executable, folder / "predict.py", work / "data/test", *options)
    scores = pd.read_csv(work / "vgg.csv", index_col=0)
    assert_as_stored(scores, work / "out/members/vgg-16000/test.csv")


def test_an_edit_in_an_export_of_then_is_kept(work):
    (work / "exported/predict.py").write_text("mine")
    assert "predict.py" in earmark("export", work / "out", work / "exported", ok=False)
    assert (work / "exported/predict.py").read_text() == "mine"


def test_its_recipes_still_plan_and_run(work):
    options = ["--data", work / "data", "--out", work / "again", "--dry-run"]
    plan = earmark("run", work / "out/params.yaml", *options)
    assert all(f"{name}-16000" in plan for name in [*GRAPHS, "forest"])
    options = ["--data", beeps(work / "beeps"), "--out", work / "again", "--jobs", 1]
    earmark("run", work / "detector/params.yaml", *options)
    scores = [read_json(work / name / "metrics.json")["members"] for name in ("again", "detector")]
    assert scores[0]["detector-16000"]["event F1"] > scores[1]["detector-16000"]["event F1"] - 0.2
