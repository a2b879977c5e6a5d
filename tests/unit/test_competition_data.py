import shutil

import birdclef
import numpy as np
import pytest
from birdclef import CLASSES, NO_AUDIO
from helpers import clips, read, rows_of, tones, write_rows

from earmark.data.dataset import Dataset
from earmark.data.options import DataOptions
from earmark.data.summary import remarks
from earmark.readers.reading import read_layout


@pytest.mark.parametrize(("year", "spare"), [(2023, 0), (2024, 4), (2025, 4), (2026, 2)])
def test_each_year_of_birdclef(tmp_path, year, spare):
    dataset = read(birdclef.generated(tmp_path / "data", year))
    assert dataset.multilabel and dataset.events is None and dataset.test.empty
    assert dataset.classes == sorted(CLASSES + [NO_AUDIO] * (year == 2026))
    assert dataset.unscorable == [NO_AUDIO] * (year == 2026)
    both = dataset.train[dataset.train["path"].str.endswith("XC100.wav")].iloc[0]
    assert (both["label"], both["secondary"]) == ("007,22961", "22961")
    assert dataset.submission_rows == ["soundscape_0_5", "soundscape_0_10", "soundscape_0_15"]
    assert (dataset.submission_window, dataset.submission_header[0]) == (5, "row_id")
    assert len(dataset.unlabelled) == spare
    assert len(remarks(dataset)) == (year == 2026)
    dataset.save(tmp_path / "out")
    again = Dataset.load(tmp_path / "out")
    assert (again.fingerprint, again.unlabelled) == (dataset.fingerprint, dataset.unlabelled)


def test_labelled_soundscapes_are_clips_in_one_fold(tmp_path):
    dataset = read(birdclef.generated(tmp_path))
    train = dataset.train
    cuts = train[train["start"].notna()]
    assert len(cuts) == 6 and set(cuts["seconds"]) == {5}
    assert cuts.loc["night1_10", ["start", "end", "label"]].tolist() == [5, 10, "22961,barswa"]
    assert cuts.groupby("path")["fold"].nunique().tolist() == [1, 1]
    waves = dataset.split(cuts.loc[["night0_5", "night0_10", "night0_15"]], birdclef.RATE).waves()
    peaks = [np.abs(np.fft.rfft(wave.normalised())).argmax() / 5 for wave in waves]
    assert peaks == [400, 800, 1600]


def test_test_soundscapes_become_windows(tmp_path):
    birdclef.generated(tmp_path, test_seconds=[60.4, 59.9, 7])
    (tmp_path / "test_soundscapes" / "broken.wav").write_text("not audio")
    test = read(tmp_path).test
    assert test.groupby("path").size().tolist() == [12, 12, 12, 1]
    assert test.loc["soundscape_1_60", ["start", "end"]].tolist() == [55, 59.9]
    assert test.loc["broken_60", "audio_id"] == ""


def test_the_real_tables_of_2026(tmp_path, real):
    shutil.copytree(real("EARMARK_TEST_FORMATS", "birdclef2026"), tmp_path, dirs_exist_ok=True)
    rows = rows_of(tmp_path / "train_soundscapes_labels.csv")
    clips(tmp_path / "train_soundscapes", *{row["filename"] for row in rows})
    clips(tmp_path / "train_audio", "22961/a.ogg", "116570/b.ogg")
    listed = [("22961", "[]", "22961/a.ogg"), ("116570", "[]", "116570/b.ogg")]
    write_rows(tmp_path / "train.csv", ("primary_label", "secondary_labels", "filename"), *listed)
    layout = read_layout(str(tmp_path), DataOptions())
    assert (len(layout.classes), len(layout.listings)) == (234, 2 + len(rows) // 2)


@pytest.mark.parametrize("last", [("0", "1"), ("1", "1")])
def test_a_column_for_each_class(tmp_path, last):
    clips(tmp_path, "1.wav", "2.wav", "3.wav", "4.wav")
    rows = [("1.wav", 1, 0), ("2.wav", 1, 0), ("3.wav", 0, "1.0"), ("4.wav", *last)]
    write_rows(tmp_path / "train.csv", ("fname", "dog", "rain"), *rows)
    dataset = read(tmp_path)
    assert dataset.multilabel == (last == ("1", "1"))
    assert dataset.train["label"].tolist() == [
        "dog",
        "dog",
        "rain",
        "dog," * dataset.multilabel + "rain",
    ]


def test_unlabelled_audio_is_the_test_set_only_without_another(tmp_path):
    clips(tones(tmp_path, tests=0), "unlabelled/u.wav")
    assert read(tmp_path).test.index.tolist() == ["u.wav"]
    dataset = read(tones(tmp_path, tests=1))
    assert (dataset.test.index.tolist(), dataset.unlabelled) == (["t0.wav"], ["unlabelled/u.wav"])
