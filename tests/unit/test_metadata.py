"""Metadata: which columns a model may read, their features, and finding each recording's row."""

import numpy as np
import pandas as pd
import pytest
from helpers import clips, read, write_rows

from earmark.errors import EarmarkError
from earmark.inference.metadata import Column, encode, rows_for, unknown_values

NUMBERS = np.arange(30)
COLUMNS = {
    "label": np.array(["cat", "dog"])[NUMBERS % 2],
    "site": np.array(["north", "south", "east"])[NUMBERS % 3],
    "depth": NUMBERS * 7 % 30 // 2 + 0.5,
    "class_number": NUMBERS % 2,
    "chance_of_dog": NUMBERS % 2 * 0.5 + NUMBERS / 100,
    "weight": NUMBERS + 0.5,
    "grams": NUMBERS * 1000 + 500,
}


def test_values_that_training_lacked_are_named():
    columns = [Column("gender", ["f", "m"]), Column("depth", [], 3, 1)]
    rows = [{"gender": cell, "depth": "9"} for cell in ("M", "female", "")]
    assert unknown_values(columns, rows) == [
        "The model reads gender = female as blank. It knows f, m."
    ]


@pytest.fixture
def folder(tmp_path):
    names = [f"{number}.wav" for number in NUMBERS]
    clips(tmp_path, *names)
    pd.DataFrame(COLUMNS, pd.Index(names, name="fname")).to_csv(tmp_path / "train.csv")
    return tmp_path


@pytest.mark.parametrize(
    ("label", "column", "message"),
    [
        ("label", "class_number", "'class_number' gives the label away"),
        ("label", "chance_of_dog", "'chance_of_dog' gives the label away"),
        ("weight", "grams", "'grams' gives the label away"),
        ("label", "label", "no metadata column 'label'"),
        ("label", "sight", "the other columns are: site, depth"),
    ],
)
def test_a_column_that_cant_be_an_input_is_an_error(folder, label, column, message):
    assert read(folder, columns={"label": label}, metadata="Site, depth").train.shape[0] == 30
    with pytest.raises(EarmarkError, match=message):
        read(folder, columns={"label": label}, metadata=[column])


def test_the_test_clips_must_have_the_column(folder):
    clips(folder, "t.wav")
    write_rows(folder / "test.csv", ("fname", "site"), ("t.wav", "north"))
    assert read(folder, metadata="site").column("site").iloc[-1] == "north"
    with pytest.raises(EarmarkError, match="test clips lack the metadata column 'depth'"):
        read(folder, metadata="site,depth")


def test_features_are_one_hot_values_and_a_standardised_number():
    columns = [Column("site", ["north", "south"]), Column("month", ["5.0"], mean=6, spread=2)]
    assert encode(columns, {"site": "North ", "month": "05"}).tolist() == [1, 0, 0, 1, -0.5]
    assert encode(columns, {"site": "west", "month": ""}).tolist() == [0] * 5


def test_each_recording_gets_its_own_row(tmp_path):
    (table := tmp_path / "table.csv").write_text("Site;file\nx;B.WAV\ny;a\nz;other.wav\n")
    paths, expected = ["in/a.wav", "in/b.wav"], [{"site": "y"}, {"site": "x"}]
    assert rows_for(paths, ["site"], table) == expected
    assert rows_for(paths, ["site"], pd.read_csv(table, sep=";")) == expected
    assert rows_for(paths, ["site"], {"site": 3}) == [{"site": "3"}] * 2
    faults = [
        (["c.wav"], "site", table, "no row for c.wav"),
        (paths, "month", table, "lacks month"),
        (paths, "site", None, "--metadata TABLE"),
    ]
    for own, column, given, message in faults:
        with pytest.raises(EarmarkError, match=message):
            rows_for(own, [column], given)
