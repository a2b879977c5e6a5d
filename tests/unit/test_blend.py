import numpy as np
import pandas as pd
import pytest
from helpers import read, rows_of, tones

from earmark.evaluation import audit, ensemble as blend, predictions
from earmark.evaluation.truth import Truth
from earmark.inference.logits import probabilities


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return read(tones(tmp_path_factory.mktemp("data"), ("=a", "b", "c"), each=100), folds=5)


def member(dataset, skill, seed, sharpness=1.0):
    targets = dataset.targets(dataset.train["label"])
    values = skill * targets + np.random.default_rng(seed).normal(size=targets.shape)
    return predictions.table(
        dataset.train.index, dataset.classes, probabilities(sharpness * values, multilabel=False)
    )


def test_geometric_mean_by_hand():
    a, b = pd.DataFrame([[0.9, 0.1]]), pd.DataFrame([[0.5, 0.5]])
    for multilabel in (False, True):  # sqrt(0.45) : sqrt(0.05) is 3 : 1
        assert blend.geometric_mean([a, b], multilabel=multilabel).to_numpy()[0] == pytest.approx(
            [0.75, 0.25]
        )


def test_blending_members_is_equation_8_over_every_fold(dataset):
    folds = {
        name: [member(dataset, 1, seed + k) for k in range(5)]
        for name, seed in (("mel", 0), ("wave", 5))
    }
    weights = {"mel": 0.6, "wave": 0.4}
    paper = np.exp(
        sum(weights[n] * np.log(t.to_numpy()) for n, ts in folds.items() for t in ts) / 10
    )
    members = {
        name: blend.geometric_mean(tables, multilabel=False) for name, tables in folds.items()
    }
    ours = blend.fixed_blend(dataset, members, weights).of(members).to_numpy()
    assert (ours.argsort(axis=1) == paper.argsort(axis=1)).all()
    squared = paper**2  # the paper divides by 10 models, whose weights sum to 5
    assert ours == pytest.approx(squared / squared.sum(axis=1, keepdims=True), abs=1e-6)


def test_fitted_weights_undo_overconfidence_and_ignore_noise(dataset):
    members = {
        "good": member(dataset, 2, 0),
        "loud": member(dataset, 2, 1, 3),
        "noise": member(dataset, 0, 2, 3),
    }
    powers = blend.fitted_blend(dataset, members).powers
    assert powers["good"] / powers["loud"] == pytest.approx(3, rel=0.5)
    assert powers["noise"] < 0.05 * powers["good"]


def test_a_folds_weights_never_saw_its_rows(dataset):
    members = {"x": member(dataset, 1, 0), "y": member(dataset, 1, 1)}
    first = dataset.train.index[dataset.train["fold"] == 1]
    changed = {"x": members["x"], "y": members["y"].copy()}
    changed["y"].loc[first[1:]] = member(dataset, 9, 3).loc[first[1:]]
    before, after = (blend.fitted_blend(dataset, m).oof for m in (members, changed))
    assert after.loc[first[0]].to_numpy() == pytest.approx(before.loc[first[0]].to_numpy())
    assert not np.allclose(after.drop(first), before.drop(first))


def test_many_useless_members_blend_to_chance(dataset):
    made = blend.fitted_blend(dataset, {str(seed): member(dataset, 0, seed) for seed in range(25)})
    assert Truth.headline(dataset, made.oof.index).score(made.oof, "accuracy") < 1 / 3 + 0.08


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
    before = blend.fitted_blend(dataset, members).powers
    for table in members.values():
        table.loc["0.wav"] = [0, 1, 0, 0]
    assert blend.fitted_blend(dataset, members).powers == before
    assert "0.wav" not in audit.suspects(dataset, members["x"]).index


def test_a_list_that_a_recipe_may_name_is_never_changed(tmp_path):
    lists = [pd.DataFrame([[f"{n}.wav", "a", "b", 0.5]], columns=audit.COLUMNS) for n in range(3)]
    paths = [audit.write_suspects(tmp_path, table, in_use=True) for table in lists]
    assert [rows_of(path)[0]["fname"] for path in paths] == ["0.wav", "1.wav", "2.wav"]
    assert audit.write_suspects(tmp_path, lists[2], in_use=True) == paths[2]
    name, newest = audit.newest_suspects(tmp_path)
    assert (name, newest.index.tolist()) == ("suspects-3.csv", ["2.wav"])
