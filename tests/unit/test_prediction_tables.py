"""Team mates' tables of predictions, as they save them."""

import numpy as np
import pandas as pd
import pytest

from earmark.errors import EarmarkError
from earmark.readers.prediction_tables import as_probabilities, read_predictions

CLIPS, CLASSES = pd.Index([f"{number}.wav" for number in range(30)]), ["cat", "dog", "sea waves"]
RIGHT = pd.DataFrame(np.random.default_rng(0).dirichlet([1, 1, 1], 30), CLIPS, CLASSES)
SHUFFLED = RIGHT.sample(frac=1, random_state=0)[CLASSES[::-1]].reset_index(names="fname")


def read(tmp_path, table, classes=CLASSES, binary=False, **options):
    table.to_csv(path := tmp_path / "oof.csv", **{"index": False} | options)
    return read_predictions(path, CLIPS, classes, CLIPS, binary=binary)


def probabilities(tmp_path, table, multilabel=False):
    return as_probabilities(read(tmp_path, table)[0], tmp_path / "oof.csv", multilabel=multilabel)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (SHUFFLED, {}),
        (SHUFFLED, {"index": True}),
        (SHUFFLED, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}),
        (SHUFFLED.set_index("fname").rename_axis(None), {"index": True}),
        (SHUFFLED.assign(fname=SHUFFLED["fname"].str.removesuffix(".wav")), {"index": True}),
        (SHUFFLED.assign(fname="C:\\data\\audio\\" + SHUFFLED["fname"], id=range(30)), {}),
        (SHUFFLED.rename(columns={"sea waves": "Sea_Waves"}), {}),
        (SHUFFLED.rename(columns=str.upper).assign(label="cat"), {}),
        (SHUFFLED.rename(columns={k: f"pred_{k}" for k in CLASSES}).assign(cat=1, dog=0), {}),
        (pd.concat([SHUFFLED, SHUFFLED[:1].assign(fname="dropped.wav")]), {}),
    ],
)
def test_any_spelling_gives_the_same_table(tmp_path, table, options):
    scores, folds = read(tmp_path, table, **options)
    pd.testing.assert_frame_equal(scores, RIGHT)
    assert folds is None


def test_folds_follow_their_rows(tmp_path):
    table = SHUFFLED.assign(kfold=SHUFFLED["fname"].str.len() * 1.0)
    assert read(tmp_path, table.iloc[:, ::-1])[1].tolist() == ["5"] * 10 + ["6"] * 20


@pytest.mark.parametrize("header", ["yes", "target", "prediction", "prob_yes"])
def test_one_probability_stands_for_two_classes(tmp_path, header):
    table = SHUFFLED[["fname", "cat"]].rename(columns={"cat": header}).assign(fold=1)
    scores, _ = read(tmp_path, table, ["no", "yes"], binary=True)
    np.testing.assert_allclose(scores, np.c_[1 - RIGHT["cat"], RIGHT["cat"]])


def test_a_column_of_guesses_does_not_replace_two_of_probabilities(tmp_path):
    scores, _ = read(tmp_path, SHUFFLED.assign(pred=1), ["cat", "dog"], binary=True)
    pd.testing.assert_frame_equal(scores, RIGHT[["cat", "dog"]])


def test_a_prediction_is_preferred_to_the_true_value_beside_it(tmp_path):
    table = SHUFFLED[["fname"]].assign(age=40, pred=SHUFFLED["cat"] * 90)
    np.testing.assert_allclose(read(tmp_path, table, ["age"])[0]["age"], RIGHT["cat"] * 90)


def test_rows_are_scaled_to_one_only_for_single_labels(tmp_path):
    halved = (RIGHT / 2).reset_index(names="fname")
    np.testing.assert_allclose(probabilities(tmp_path, halved), RIGHT)
    np.testing.assert_allclose(probabilities(tmp_path, halved, multilabel=True), RIGHT / 2)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (SHUFFLED.query("fname != '7.wav'"), "no row for 1 of 30 clips: 7.wav"),
        (pd.concat([SHUFFLED, SHUFFLED.query("fname == '7.wav'")]), "several rows .* 7.wav"),
        (pd.concat([SHUFFLED, SHUFFLED["dog"]], axis=1), "two columns named 'dog'"),
        (SHUFFLED.drop(columns="dog"), "no column for dog"),
        (SHUFFLED[["fname"]].assign(label="cat"), "no column for cat, dog"),
        (SHUFFLED.assign(fname="t" + SHUFFLED["fname"]), "right way round"),
        (SHUFFLED.drop(columns="fname").reset_index(names=""), "Call the column of names fname"),
        (SHUFFLED.assign(dog=SHUFFLED["dog"].drop(3)), "line 5: dog should be a number"),
        (np.log(RIGHT).reset_index(names="fname"), "logits, apply a softmax"),
        (RIGHT.rank().reset_index(names="fname"), "Ranks"),
        (RIGHT.rank(pct=True).round(4).reset_index(names="fname"), "ranks"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, table, message):
    with pytest.raises(EarmarkError, match=message):
        probabilities(tmp_path, table)
