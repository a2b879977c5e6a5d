"""Blending earlier experiments and team mates' tables, stacking, trials and `compare FOLDER`."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TOY_CODE, assert_clean, beeps, earmark, tones, toy_recipe
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import earmark as em
from earmark.commands.compare import find_results, parameter_differences, score_differences
from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.pipeline.imported import read_imports, write_imports
from earmark.pipeline.plan import make_plan
from earmark.pipeline.recipe import load_recipe
from earmark.system.files import read_json, write_json

WITH_A_MODEL = TOY_CODE.replace(
    "run.finish(*scores, history=history)",
    "spectra = lambda clips: np.array([abs(np.fft.rfft(clip, 128)) / 30 for clip in clips])\n"
    "run.finish(lambda clips: softmax(spectra(clips) @ w), history=history)",
)


def table(path):
    return pd.read_csv(path, index_col=0)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A week's work: an experiment on three folds, which replaced a weaker one, and a trial."""
    home = tmp_path_factory.mktemp("week")
    run = ["run", toy_recipe(home, WITH_A_MODEL), "--data", tones(home / "data")]
    run += ["--out", home / "day1", "--set", "folds=3", "--set", "metric=log_loss"]
    table(home / "data/train.csv").assign(weather="dry").to_csv(home / "data/train.csv")
    earmark(*run, "--set", "steps=2")
    earmark(*run, "--set", "steps=20")
    before = {path: path.read_bytes() for path in (home / "day1").rglob("*") if path.is_file()}
    assert "This trial is in" in earmark(*run, "--set", "steps=50", "--set", "only_folds=1")
    assert before == {path: path.read_bytes() for path in before}
    return home


@pytest.fixture
def dataset(home):
    return Dataset.load(home / "day1")


def recipe_of(folder, **members):
    (folder / "all.yaml").write_text(f"folds: 2\nmembers: {members}")
    return load_recipe(str(folder / "all.yaml"))


def save_tables(home, folder, **more):
    oof = table(home / "day1/ensemble/oof.csv") ** 0.5
    oof.assign(**more).iloc[::-1, ::-1].to_csv(folder / "oof.csv")
    shutil.copy(home / "day1/ensemble/test.csv", folder)
    return {"oof": "oof.csv", "test": "test.csv"}


def test_a_folder_is_compared_with_what_it_replaced_and_its_trial(home):
    results, left_out = find_results(home)
    scores, _ = score_differences(results, over_first=False)
    best, replaced, trial, constant = scores.index
    assert (best, trial, constant, left_out) == ("day1", "day1/trial", "constant guess", [])
    saved = [
        read_json(home / name / "metrics.json")["blends"]["fitted"] for name in scores.index[:3]
    ]
    assert scores["score"][:3].tolist() == pytest.approx([k["log_loss"] for k in saved], abs=1e-5)
    assert scores["gain"][replaced] == pytest.approx(
        scores["score"][best] - scores["score"][replaced]
    )
    assert scores["scored on"][trial] == "8 clips" and scores["gain"][trial] > 0
    settings = parameter_differences({name: own.folder for name, own in results.items()})
    assert settings["toy.steps"].to_dict() == {best: "20", replaced: "2", trial: "50"}
    assert list(settings) == ["only_folds", "toy.steps"]
    assert replaced in earmark("compare", home)


def test_a_blend_of_an_earlier_experiment_outlives_its_folder(home, tmp_path):
    earlier = shutil.copytree(home / "day1", tmp_path / "day1")
    recipe_of(tmp_path, old={"from": "day1"})
    run = ["run", tmp_path / "all.yaml", "--data", home / "data", "--out", tmp_path / "all"]
    assert "The folds of old differ" in earmark(*run)
    for part in ("oof", "test"):
        ours, theirs = (table(out / f"ensemble/{part}.csv") for out in (tmp_path / "all", earlier))
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)
    shutil.rmtree(earlier)
    assert "All 3 notebooks are up to date" in earmark(*run)
    moved = (tmp_path / "all").rename(tmp_path / "moved")
    earmark("export", moved, tmp_path / "model")
    clips = sorted((home / "data/test").glob("*.wav"))
    for model in (moved, tmp_path / "model"):
        earmark("predict", model, *clips, "--trust-code", "--csv", tmp_path / "scores.csv")
        np.testing.assert_allclose(table(tmp_path / "scores.csv")[ours.columns], ours, atol=2e-3)


def test_a_stacker_runs_after_imported_and_trained_members(home, tmp_path):
    stack = {"notebook": "15_stack", "after": ["mate", "toy"]}
    toy = {"notebook": str(home / "toy.ipynb")}
    recipe_of(tmp_path, stack=stack, mate=save_tables(home, tmp_path), toy=toy)
    out = tmp_path / "all"
    run = ["run", tmp_path / "all.yaml", "--data", home / "data", "--out", out]
    assert "to do" in earmark(*run, "--dry-run")
    earmark(*run, "--set", "final_fit=true")
    assert "The folds of mate are unknown" in (out / "report/index.html").read_text()
    assert read_json(out / "metrics.json")["members"]["stack-16000"]["accuracy"] == 1
    assert_clean(out / "notebooks/15_stack-stack-16000-fold1.ipynb")
    with pytest.raises(EarmarkError, match="mate has predictions but no model.*oof.csv"):
        em.load(out)


def test_a_changed_table_runs_the_stacker_again_and_is_kept(home, dataset, tmp_path):
    stack, out = {"notebook": "15_stack", "after": "mate"}, tmp_path / "all"
    recipe = recipe_of(tmp_path, mate=save_tables(home, tmp_path), stack=stack)

    def keys():
        plan = make_plan(recipe, dataset, out, {}, {})
        write_imports(plan.imports, dataset, out)
        return {step.key for step in plan.steps if step.name != "01_eda"}

    first = keys()
    table(tmp_path / "oof.csv").sort_index().to_csv(tmp_path / "oof.csv")
    assert keys() == first and not (out / "replaced").exists()
    save_tables(home, tmp_path, low=0.5)
    assert keys().isdisjoint(first) and len(list(out.glob("replaced/*mate"))) == 1


@pytest.mark.parametrize(
    ("folds", "grouped", "said"),
    [
        (lambda own: 7 - own, False, None),
        (lambda own: np.arange(24) // 12, False, "may score a little too high"),
        (lambda own: np.arange(24) // 12, True, "of its groups"),
        (lambda own: 0, False, "unknown"),
    ],
)
def test_what_other_folds_do_is_said(home, dataset, tmp_path, folds, grouped, said):
    if grouped:
        dataset = replace(dataset, clips=dataset.clips.assign(source=dataset.clips["fold"]))
    recipe = recipe_of(
        tmp_path, mate=save_tables(home, tmp_path, fold=folds(dataset.train["fold"]))
    )
    warnings = read_imports(recipe, dataset, tmp_path, dataset.folds)["mate"].record["warnings"]
    assert said in warnings[0] if said else warnings == []


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ({"from": "day1/trial"}, {}, r"only_folds=\[1\]"),
        ({"from": "day9"}, {}, "no such folder"),
        ({"from": "day1"}, {"audio_id": "other"}, "other audio"),
        ({"from": "day1", "steps": 3}, {}, "Unknown key members.it.steps"),
        ({"oof": "day1/ensemble/oof.csv"}, {}, "in `test`"),
        ({"oof": "absent.csv"}, {}, "no file absent.csv"),
        ({"notebook": "toy.ipynb", "after": "it"}, {}, "needs the parameters member_names"),
        ({"notebook": "15_stack", "after": "it"}, {}, "wait for each other"),
    ],
)
def test_a_faulty_member_is_refused_before_any_work(home, dataset, member, change, message):
    dataset = replace(dataset, clips=dataset.clips.assign(**change))
    with pytest.raises(EarmarkError, match=message):
        make_plan(recipe_of(home, it=member), dataset, home / "new", {}, {})


def test_a_setting_is_shown_although_a_third_experiment_lacks_its_member(home, tmp_path):
    other = shutil.copytree(home / "day1", tmp_path / "other")
    recipe = recipe_of(tmp_path, old={"from": str(home / "day1")})
    write_json(other / "steps/run.json", {"recipe": recipe.resolved(other)})
    settings = parameter_differences({"a": home / "day1", "b": home / "day1/trial", "c": other})
    assert settings["toy.steps"].dropna().to_dict() == {"a": "20", "b": "50"}
    assert settings["members"].tolist() == ["[toy]", "[toy]", "[old]"]


def test_a_blend_of_one_fold_by_hand_leaves_the_fuller_one(home, tmp_path):
    out = shutil.copytree(home / "day1", tmp_path / "out")
    for folds in ([], [1]):
        analysis = em.open_analysis(str(out), only_folds=folds, notebook={})
        analysis.save({"equal": analysis.blend()})
    assert len(table(out / "by-hand/ensemble/oof.csv")) == 24
    assert len(table(out / "by-hand/trial/ensemble/oof.csv")) == 8


def test_a_detector_of_release_0_2_is_imported_and_finds_the_same_events(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format2.zip", tmp_path)
    earlier, out = Dataset.load(tmp_path / "detector"), tmp_path / "all"
    (folds,) = read_json(tmp_path / "detector/ensemble/blend.json")["folds"].values()
    imports = read_imports(recipe_of(tmp_path, old={"from": "detector"}), earlier, out, folds)
    write_imports(imports, earlier, out)
    earlier.save(out)
    analysis = em.open_analysis(str(out), only_folds=folds, notebook={}, kind="events")
    analysis.save({"equal": analysis.blend()})
    recording = beeps(tmp_path / "beeps", 1) / "0.wav"
    ours, theirs = (em.load(k).events(recording) for k in (out, tmp_path / "detector"))
    assert len(ours) == 8
    pd.testing.assert_frame_equal(ours, theirs)


def test_a_stacker_of_numbers_removes_a_bias_and_never_sees_its_fold(tmp_path):
    data = tones(tmp_path / "data", labels=[f"{20.5 + 2 * k}" for k in range(3)], each=10)
    truth = table(data / "train.csv").assign(label=lambda own: own["label"] + np.arange(30) / 10)
    truth.to_csv(data / "train.csv")
    truth.assign(pred=2 * truth["label"] - 60).to_csv(tmp_path / "oof.csv")
    (tmp_path / "test.csv").write_text("id,pred\nt2,-12\nt1,-16\nt0,-20\n")
    mate = {"oof": "oof.csv", "test": "test.csv"}
    recipe_of(tmp_path, mate=mate, stack={"notebook": "15_stack", "after": "mate"})
    earmark("run", tmp_path / "all.yaml", "--data", data, "--out", (out := tmp_path / "all"))
    assert table(out / "submission.csv").iloc[:, 0].tolist() == pytest.approx([20, 22, 24], abs=0.5)
    folds, features = Dataset.load(out).train["fold"], table(tmp_path / "oof.csv")[["pred"]]
    ridge, errors = make_pipeline(StandardScaler(), Ridge(1)), truth["label"] - features["pred"]
    split = PredefinedSplit(folds[truth.index].astype(int))
    expected = features["pred"] + cross_val_predict(ridge, features, errors, cv=split)
    stacked = table(out / "members/stack-16000/oof.csv").iloc[:, 0]
    np.testing.assert_allclose(stacked[truth.index], expected, atol=1e-3)
