from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import read, rows_of, tones
from sklearn.linear_model import LogisticRegression

import earmark as em
from earmark.evaluation import audit, predictions
from earmark.evaluation.targets import target_of
from earmark.inference.logits import probabilities
from earmark.system.files import file_digest, write_json


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return read(tones(tmp_path_factory.mktemp("data"), ("=a", "b", "c"), each=100), folds=5)


def member(dataset, skill, seed, sharpness=1.0):
    targets = dataset.targets(dataset.train["label"])
    values = skill * targets + np.random.default_rng(seed).normal(size=targets.shape)
    return predictions.table(
        dataset.train.index, dataset.classes, probabilities(sharpness * values, multilabel=False)
    )


def fitted(dataset, tables):
    members = {k: SimpleNamespace(table=lambda *_, own=own: own) for k, own in tables.items()}
    return target_of(dataset).blend(members, dict.fromkeys(tables, 1 / len(tables)), True, None)


@pytest.mark.parametrize("multilabel", [False, True])
def test_geometric_mean_by_hand(dataset, multilabel):
    tables = pd.DataFrame([[0.9, 0.1]]), pd.DataFrame([[0.5, 0.5]])
    mean = target_of(replace(dataset, multilabel=multilabel)).combine(tables, [0.5, 0.5])
    assert mean.to_numpy()[0] == pytest.approx([0.75, 0.25])  # sqrt(0.45) : sqrt(0.05) is 3 : 1


def test_the_weights_of_one_class_are_a_logistic_regression():
    random = np.random.default_rng(0)
    logits = random.normal(size=(2, 20_000, 1))
    targets = random.random((20_000, 1)) < 1 / (1 + np.exp(-2 * logits[0] - 0.7 * logits[1]))
    expected = LogisticRegression(fit_intercept=False).fit(logits[..., 0].T, targets[:, 0]).coef_
    weights = em.fit_blend_weights(logits, targets, multilabel=True)
    assert weights == pytest.approx(expected[0], rel=0.03)


def test_a_least_share_drops_what_adds_nothing(dataset):
    targets = dataset.targets(dataset.train["label"])

    def kept(*skills):
        logits = np.log([member(dataset, skill, seed) for seed, skill in enumerate(skills)])
        return list(em.fit_blend_weights(logits, targets, multilabel=False, least_share=0.1) > 0)

    assert kept(2, 0, 2) == [True, False, True]
    assert kept(0, 9) == [False, True]


def test_blending_members_is_equation_8_over_every_fold(dataset):
    folds = {
        name: [member(dataset, 1, seed + k) for k in range(5)]
        for name, seed in (("mel", 0), ("wave", 5))
    }
    weights = {"mel": 0.6, "wave": 0.4}
    paper = np.exp(
        sum(weights[n] * np.log(t.to_numpy()) for n, ts in folds.items() for t in ts) / 10
    )
    target = target_of(dataset)
    members = [target.combine(tables, [0.2] * 5) for tables in folds.values()]
    ours = target.combine(members, list(weights.values())).to_numpy()
    assert (ours.argsort(axis=1) == paper.argsort(axis=1)).all()
    squared = paper**2  # the paper divides by 10 models, whose weights sum to 5
    assert ours == pytest.approx(squared / squared.sum(axis=1, keepdims=True), abs=1e-6)


def test_fitted_weights_undo_overconfidence_and_ignore_noise(dataset):
    members = {
        "good": member(dataset, 2, 0),
        "loud": member(dataset, 2, 1, 3),
        "noise": member(dataset, 0, 2, 3),
    }
    weights = fitted(dataset, members).weights
    assert weights["good"] / weights["loud"] == pytest.approx(3, rel=0.5)
    assert weights["noise"] < 0.05 * weights["good"]


def test_a_folds_weights_never_saw_its_rows(dataset):
    members = {"x": member(dataset, 1, 0), "y": member(dataset, 1, 1)}
    first = dataset.train.index[dataset.train["fold"] == 1]
    changed = {"x": members["x"], "y": members["y"].copy()}
    changed["y"].loc[first[1:]] = member(dataset, 9, 3).loc[first[1:]]
    before, after = (fitted(dataset, m).oof for m in (members, changed))
    assert after.loc[first[0]].to_numpy() == pytest.approx(before.loc[first[0]].to_numpy())
    assert not np.allclose(after.drop(first), before.drop(first))


def test_many_useless_members_blend_to_chance(dataset):
    made = fitted(dataset, {str(seed): member(dataset, 0, seed) for seed in range(25)})
    assert target_of(dataset).score(made.oof, "accuracy") < 1 / 3 + 0.08


def test_suspects_are_ranked_defused_and_never_overwrite_an_edit(dataset, tmp_path):
    oof = member(dataset, 9, 0)
    oof.loc["0.wav"], oof.loc["1.wav"] = [0.3, 0.7, 0], [0.99, 0.01, 0]
    table = audit.suspects(dataset, oof)
    path = audit.write_suspects(tmp_path, table)
    assert [list(row.values())[:3] for row in rows_of(path)] == [
        ["1.wav", "b", "'=a"],
        ["0.wav", "'=a", "b"],
    ]
    corrected = read(dataset.root, folds=5, corrections=str(path))
    assert corrected.train.loc[["0.wav", "1.wav", "2.wav"], "correction"].tolist() == [
        "b",
        "=a",
        "",
    ]
    assert corrected.train[["label", "fold"]].equals(dataset.train[["label", "fold"]])
    assert audit.write_suspects(tmp_path, table) == path
    path.write_text("my review")
    assert audit.write_suspects(tmp_path, table).name == "suspects-2.csv"
    assert path.read_text() == "my review"


def test_a_class_with_one_clip_is_no_suspect_and_bends_no_weight(tmp_path):
    data = tones(tmp_path, each=10)
    (data / "train.csv").write_text((data / "train.csv").read_text().replace("low", "rare", 1))
    dataset = read(data, folds=5)
    members = {"x": member(dataset, 3, 0), "y": member(dataset, 3, 1)}
    before = fitted(dataset, members).weights
    for table in members.values():
        table.loc["0.wav"] = [0, 1, 0, 0]
    assert fitted(dataset, members).weights == before
    assert "0.wav" not in audit.suspects(dataset, members["x"]).index


def test_a_list_that_a_recipe_may_name_is_never_changed(tmp_path):
    lists = [pd.DataFrame([[f"{n}.wav", "a", "b", 0.5]], columns=audit.COLUMNS) for n in range(3)]
    paths = [audit.write_suspects(tmp_path, table, in_use=True) for table in lists]
    assert [rows_of(path)[0]["fname"] for path in paths] == ["0.wav", "1.wav", "2.wav"]
    assert audit.write_suspects(tmp_path, lists[2], in_use=True) == paths[2]
    name, newest = audit.newest_suspects(tmp_path)
    assert (name, newest.index.tolist()) == ("suspects-3.csv", ["2.wav"])


def test_a_clip_with_no_label_is_a_suspect_only_if_something_is_predicted(dataset):
    clips = dataset.clips.copy()
    clips.loc[clips["fname"].isin(["0.wav", "1.wav"]), "label"] = ""
    several = replace(dataset, clips=clips, multilabel=True)
    scores = 0.1 + 0.8 * several.targets(several.train["label"])
    oof = predictions.table(several.train.index, several.classes, scores)
    oof.loc["1.wav"] = [0.1, 0.9, 0.1]
    assert audit.suspects(several, oof)["suggested"].to_dict() == {"1.wav": "b"}


def test_an_empty_file_of_the_users_is_not_taken_for_a_list(tmp_path):
    (tmp_path / "suspects.csv").touch()
    table = pd.DataFrame([["鳥.wav", "a", "b", 0.5]], columns=audit.COLUMNS)
    path = audit.write_suspects(tmp_path, table)
    assert (path.name, rows_of(path)[0]["fname"]) == ("suspects-2.csv", "鳥.wav")


def test_an_unedited_list_of_format_2_is_replaced(tmp_path):
    path = tmp_path / "suspects.csv"
    path.write_text("fname,label,suggested,score\n")
    write_json(tmp_path / audit.RECORD, {path.name: file_digest(path)})
    table = pd.DataFrame([["0.wav", "a", "b", 0.5]], columns=audit.COLUMNS)
    assert audit.write_suspects(tmp_path, table) == path
