import json
import os
import subprocess
import sys
from dataclasses import replace

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, beeps, read, tones
from sklearn import metrics as sk
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import earmark as em
from earmark.commands.compare import Result, score_differences
from earmark.data.out_folder import PROVENANCE, fold_folder
from earmark.errors import EarmarkError
from earmark.evaluation import frame_scores, leaderboard, predictions
from earmark.evaluation.members import gather
from earmark.evaluation.metrics import signed_score
from earmark.evaluation.targets import target_of
from earmark.system import shipped
from earmark.system.files import write_json


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    dataset = read(tones(tmp_path_factory.mktemp("data"), ("a", "b", "c"), each=20), folds=3)
    return relabelled(dataset, "abc" * 20, np.arange(60) // 3 % 3 + 1)


def compared_with_itself(out):
    return score_differences(dict.fromkeys(["one", "two"], Result.open(out)), over_first=True)


def relabelled(dataset, labels, folds):
    clips, train = dataset.clips.copy(), dataset.clips["split"] == "train"
    clips.loc[train, "label"], clips.loc[train, "fold"] = list(labels), folds
    clips.loc[train, "source"] = np.arange(train.sum())
    return replace(dataset, clips=clips, classes=sorted(set(labels)))


def train(out, dataset, name, guesses, folds=(1, 2, 3), **record):
    """A member whose first guess for each training clip is given."""
    scores = 0.1 + 0.7 * (np.array(list(guesses))[:, None] == dataset.classes)
    oof = predictions.table(
        dataset.train.index, dataset.classes, scores / scores.sum(axis=1, keepdims=True)
    )
    for fold in folds:
        folder = fold_folder(out, name, fold)
        predictions.write(folder / "oof.csv", oof[dataset.train["fold"] == fold])
        predictions.write(
            folder / "test.csv", oof[: len(dataset.test)].set_axis(dataset.test.index)
        )
        usual = {
            "data": dataset.fingerprint,
            "parameters": {},
            "by_hand": True,
            "seconds": 2,
            "date": "1",
        }
        write_json(folder / PROVENANCE, usual | record)


def opened(out, dataset):
    dataset.save(out)
    return em.open_analysis(str(out), notebook={})


def publish(out, dataset, **blends):
    analysis = opened(out, dataset)
    blends = blends or {"all": analysis.members}
    analysis.save({k: analysis.blend(dict.fromkeys(v, 1), fitted=True) for k, v in blends.items()})
    return json.loads((out / "metrics.json").read_text(), parse_constant=pytest.fail)


def execute(name, out):
    """Run all of a notebook's cells in this process, and return its variables."""
    space = {}
    for cell in nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source, space)
            space["out"] = str(out)
    return space


def test_the_constant_guess_is_scikit_learns_dummy(even):
    random = np.random.default_rng(0)
    labels, folds = random.choice(list("abc"), 60, p=[0.6, 0.2, 0.2]), random.integers(1, 4, 60)
    dataset = replace(relabelled(even, labels, folds), metric="log_loss")
    dummy = cross_val_predict(
        DummyClassifier(), folds[:, None], labels, cv=PredefinedSplit(folds), method="predict_proba"
    )
    found = target_of(dataset).constant_scores()
    assert found["log_loss"] == pytest.approx(sk.log_loss(labels, dummy))
    assert found["accuracy"] == pytest.approx((labels == "a").mean())
    assert (found["roc_auc"], found["balanced_accuracy"]) == pytest.approx((1 / 2, 1 / 3))
    checkpoint = signed_score(dataset.targets(dataset.train["label"]), dummy, "log_loss")
    assert checkpoint == pytest.approx(-found["log_loss"])


def test_ties_do_not_handicap_the_constant_guess(even):
    found = target_of(replace(even, multilabel=True)).constant_scores()
    assert found["lwlrap"] == pytest.approx((1 + 1 / 2 + 1 / 3) / 3)


def test_a_model_that_ignores_the_rare_class_is_shown_to_fail(even, tmp_path):
    dataset = relabelled(even, "a" * 57 + "bbb", np.arange(60) % 3 + 1)
    train(tmp_path, dataset, "lazy", "b" + "a" * 59)
    saved = publish(tmp_path, dataset)
    assert saved["metric"] == "balanced_accuracy"
    assert saved["members"]["lazy"]["balanced_accuracy"] == pytest.approx(56 / 57 / 2)
    assert saved["members"]["lazy"]["high"] < 0.55
    assert saved["members"]["lazy"]["map3"] == pytest.approx(58 / 60)
    assert leaderboard.leaderboard(tmp_path).index[0] == "constant guess"
    assert "lazy does not beat a constant guess" in leaderboard.caption(tmp_path)
    table, caption = compared_with_itself(tmp_path)
    assert table.at["constant guess", "accuracy"] == 0.95 and "one does not beat" in caption


@pytest.mark.parametrize("metric", ["accuracy", "log_loss"])
def test_the_verdict_names_the_winner_and_the_file_to_submit(even, tmp_path, metric):
    dataset = replace(even, metric=metric)
    train(tmp_path, dataset, "fair", "abc" * 12 + "bca" * 8)
    train(tmp_path, dataset, "good", "abc" * 20)
    saved = publish(tmp_path, dataset, first=["fair"], second=["good"])
    assert (saved["verdict"]["winner"], saved["verdict"]["submit"]) == (
        "good",
        "submissions/second.csv",
    )
    assert (
        "over fair" in saved["verdict"]["answer"][1]
        and "more than noise" in saved["verdict"]["answer"][1]
    )
    assert [
        name.replace("blend: second", "good").replace("blend: first", "fair")
        for name in leaderboard.leaderboard(tmp_path).index
    ] == ["good", "good", "fair", "fair", "constant guess"]
    assert {"label": "a", "guess": "b", "clips": 8, "share": 0.4} in saved["confused_pairs"]
    assert saved["by_class"]["a"]["recall"] == 0.6
    assert "good alone" not in leaderboard.caption(tmp_path)
    assert "good alone" in publish(tmp_path, dataset, first=["fair"])["verdict"]["answer"][-1]


def test_a_class_in_one_fold_is_named_and_not_scored(even, tmp_path):
    dataset = relabelled(even, "ab" * 20 + "c" * 20, [1, 1, 2, 2] * 10 + [3] * 20)
    train(tmp_path, dataset, "m", "ab" * 30)
    saved = publish(tmp_path, dataset)
    assert (saved["unscored_classes"], saved["scored_on"]) == (["c"], "40 clips")
    assert saved["members"]["m"]["balanced_accuracy"] == 1 and list(saved["by_class"]) == ["a", "b"]
    assert "left out: c." in leaderboard.caption(tmp_path)
    oof = predictions.read(tmp_path / "ensemble/oof.csv")
    target = target_of(dataset)
    by_fold = [target.on(oof.index[target.folds == fold]).score(oof) for fold in (1, 2, 3)]
    assert by_fold == pytest.approx([1, 1, np.nan], nan_ok=True)


def test_with_no_class_in_two_folds_there_is_no_score(even, tmp_path):
    dataset = relabelled(even, "abc" * 20, [1, 2, 3] * 20)
    train(tmp_path, dataset, "m", "bca" * 20)
    saved = publish(tmp_path, dataset)
    assert saved["members"]["m"]["accuracy"] is None and saved["verdict"]["winner"] is None
    assert "left out: a, b, c." in leaderboard.caption(tmp_path)


def test_pretraining_counts_once_for_a_member_and_once_for_a_blend(even, tmp_path):
    for name, pretraining in {"x": "one", "y": "one", "z": "other"}.items():
        train(tmp_path, even, name, "abc" * 20, pretraining=pretraining, pretraining_seconds=100)
    saved = publish(tmp_path, even)
    assert (saved["members"]["x"]["seconds"], saved["blends"]["all"]["seconds"]) == (106, 218)


def test_members_are_gathered_on_the_folds_that_they_share(even, tmp_path, capsys):
    train(tmp_path, even, "whole", "abc" * 20)
    gather(tmp_path, even, [], [])
    train(tmp_path, even, "part", "abc" * 20, folds=[1])
    train(tmp_path, even, "part", "abc" * 20, folds=[2], parameters={"steps": 1}, date="0")
    train(tmp_path, even, "stale", "abc" * 20, data="other")
    assert publish(tmp_path, even)["scored_on"] == "21 clips"
    said = capsys.readouterr().out
    assert "Using fold 1 of 3" in said and "stale: stale" in said
    assert len(predictions.read(tmp_path / "members/whole/oof.csv")) == 60
    with pytest.raises(EarmarkError, match="Not every fold of part"):
        gather(tmp_path, even, ["part"], [])


def test_folds_from_before_and_after_an_edit_are_not_one_member(even, tmp_path, capsys):
    train(tmp_path, even, "net", "abc" * 20, folds=[1, 2], cells_key="before", date="1")
    train(tmp_path, even, "net", "abc" * 20, folds=[3], cells_key="after", date="2")
    assert gather(tmp_path, even, [], [])["net"].folds == [3]
    assert "Train folds 1, 2 again" in capsys.readouterr().out
    with pytest.raises(EarmarkError, match="same code"):
        gather(tmp_path, even, [], [1, 2, 3])


def test_a_blend_is_refused_once_a_fold_is_trained_again(even, tmp_path):
    train(tmp_path, even, "net", "abc" * 20)
    publish(tmp_path, even)
    train(tmp_path, even, "net", "bca" * 20, folds=[2], date="2")
    with pytest.raises(EarmarkError, match="again"):
        compared_with_itself(tmp_path)
    publish(tmp_path, even)
    table, _ = compared_with_itself(tmp_path)
    assert table.at["one", "accuracy"] == pytest.approx(39 / 60)


def test_an_edited_submission_is_kept(even, tmp_path):
    train(tmp_path, even, "net", "abc" * 20)
    publish(tmp_path, even)
    (tmp_path / "submission.csv").write_text("mine")
    publish(tmp_path, even)
    assert [path.read_text() for path in tmp_path.glob("replaced/*.csv")] == ["mine"]
    assert (tmp_path / "submission.csv").read_text().startswith("fname,label")


@pytest.mark.parametrize("multilabel", [False, True])
def test_the_blend_in_the_notebook_is_the_librarys(even, tmp_path, multilabel):
    dataset, random = replace(even, multilabel=multilabel), np.random.default_rng(0)
    for name, right in {"good": 0.8, "fair": 0.5}.items():
        guesses = np.where(random.random(60) < right, [*"abc" * 20], random.choice([*"abc"], 60))
        train(tmp_path, dataset, name, guesses)
    expected = opened(tmp_path, dataset).blend(fitted=True)
    shown = execute("05_ensemble", tmp_path)["made"]["fitted"]
    assert shown.weights == pytest.approx(expected.weights, abs=1e-4)
    for part in ("oof", "test"):
        saved = predictions.read(tmp_path / f"ensemble/{part}.csv")
        pd.testing.assert_frame_equal(saved, getattr(expected, part), atol=1e-4)


@pytest.mark.parametrize(
    ("labels", "folds", "multilabel"),
    [(["$x_$", "鳥", "_a"], [2], False), (["a", "b", "c"], [1, 2, 3], True)],
)
def test_the_notebooks_take_any_names_and_one_fold(even, tmp_path, labels, folds, multilabel):
    dataset = replace(
        relabelled(even, labels * 20, even.train["fold"].tolist()), multilabel=multilabel
    )
    train(tmp_path, dataset, "m-8-a", labels * 20, folds, parameters={"sample_rate": 8, "x": "$_$"})
    train(
        tmp_path, dataset, "m-8-b", labels[::-1] * 20, folds, parameters={"sample_rate": 8, "x": 1}
    )
    dataset.save(tmp_path)
    audit = execute("04_oof_analysis", tmp_path)
    assert audit["values"]["x"].tolist() == ["$_$", "1"]
    assert audit["scores"].index[0] == "m-8-a"
    assert execute("05_ensemble", tmp_path)["board"]["accuracy"]["m-8-a"] == 1


def test_with_no_folder_named_the_last_one_trained_is_analysed(even, tmp_path, monkeypatch):
    monkeypatch.setattr(shipped, "outputs_folder", lambda: tmp_path)
    for age, name in enumerate(["notebook-mine", "notebook-demo"]):
        train(tmp_path / name, even, "net", "abc" * 20)
        even.save(tmp_path / name)
        for path in (tmp_path / name).rglob(PROVENANCE):
            os.utime(path, (2e9 - age, 2e9 - age))
    assert em.open_analysis(notebook={}).results.name == "notebook-mine"
    with pytest.raises(EarmarkError, match="Open 04_oof_analysis"):
        em.open_analysis(str(tmp_path / "notebook-mine"), notebook={}, kind="events")


@pytest.mark.parametrize(("skill", "folds"), [(12, [1, 2]), (12, [2]), (0, [1, 2])])
def test_the_event_notebook_takes_a_perfect_and_a_deaf_detector(tmp_path, skill, folds):
    for track in beeps(tmp_path / "data", recordings=2).glob("*.txt"):
        track.write_text(track.read_text().replace("high", "$x_$").replace("low", "_a"))
    dataset, out = read(tmp_path / "data"), tmp_path / "out"
    train(out, dataset, "net", ["_a"] * 2, folds)
    for name, row in dataset.train[dataset.train["fold"].isin(folds)].iterrows():
        logits = np.full((round(row["seconds"] / 0.05), 2), -6.0)
        for event in dataset.events[dataset.events["fname"] == name].itertuples():
            frames = slice(round(event.start / 0.05), round(event.end / 0.05))
            logits[frames, dataset.classes.index(event.label)] += skill
        frame_scores.write(fold_folder(out, "net", row["fold"]), "oof", 0.05, [(name, [logits])])
        frame_scores.write(fold_folder(out, "net", row["fold"]), "test", 0.05, [])
    dataset.save(out)
    space = execute("11_event_analysis", out)
    f1, low, high = space["board"].loc["net"].iloc[:3]
    assert f1 == bool(skill) and low < high
    assert space["rows"]["--threshold 0.5"] == {"recall": f1, "false alarms an hour": 0}
    assert compared_with_itself(out)[0].at["two", "verdict"] == "within noise"


def test_accents_print_under_an_ascii_locale():
    code = r"from earmark.system.terminal import console; console.print('caf\xe9'); print('\u72ac')"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ascii_only.pop("PYTHONIOENCODING", None)
    printed = subprocess.check_output([sys.executable, "-c", code], env=ascii_only)
    assert printed.split() == [rb"caf\xe9", rb"\u72ac"]
