import numpy as np
import pandas as pd
import pytest
from helpers import clips, read, write_rows

from earmark.data.dataset import Dataset
from earmark.data.folds import assign_folds
from earmark.errors import EarmarkError
from earmark.readers import folder, reading

NAMES, LABELS = ["1.wav", "2.wav", "3.wav", "4.wav"], ["a", "b", "a", "b"]


def table(path, header, *columns):
    write_rows(path, header.split(), *zip(*columns, strict=True))


def found(dataset, split="train"):
    rows = getattr(dataset, split)
    return dict(zip(rows["fname"], rows["label"], strict=True))


@pytest.mark.parametrize("nest", [1, 2])
def test_kaggle_2018(tmp_path, nest):
    clips(
        tmp_path,
        *["audio_train/" * nest + n for n in NAMES],
        *["audio_test/" * nest + n for n in ("1.wav", "9.wav")],
    )
    table(tmp_path / "train.csv", "fname label manually_verified", NAMES, LABELS, "1010")
    table(
        tmp_path / "train_post_competition.csv",
        "fname label manually_verified freesound_id",
        NAMES,
        LABELS,
        "1010",
        "7789",
    )
    table(
        tmp_path / "test_post_competition.csv",
        "fname label usage",
        ["1.wav", "9.wav"],
        ["b", "None"],
        ["Public", "Ignored"],
    )
    table(tmp_path / "sample_submission.csv", "fname label", ["9.wav", "1.wav"], ["a b"] * 2)
    table(tmp_path / "submission.csv", "fname label", ["9.wav", "1.wav"], ["b a"] * 2)
    dataset = read(tmp_path)
    assert found(dataset) == dict(zip(NAMES, LABELS, strict=True))
    assert list(found(dataset, "test").items()) == [("9.wav", ""), ("1.wav", "b")]
    assert dataset.train["verified"].tolist() == [1, 0, 1, 0]
    assert dataset.train["fold"].iloc[0] == dataset.train["fold"].iloc[1]
    assert dataset.test["path"].str.startswith("audio_test").all()


def test_zenodo_2018(tmp_path):
    clips(
        tmp_path,
        *[f"FSDKaggle2018.audio_train/{n}" for n in NAMES],
        "FSDKaggle2018.audio_test/9.wav",
    )
    meta = tmp_path / "FSDKaggle2018.meta"
    table(
        meta / "train_post_competition.csv",
        "fname label manually_verified freesound_id license",
        NAMES,
        LABELS,
        "1111",
        "1234",
        "cccc",
    )
    table(
        meta / "test_post_competition_scoring_clips.csv",
        "fname label usage",
        ["9.wav"],
        "b",
        ["Private"],
    )
    dataset = read(tmp_path)
    assert len(dataset.train) == 4 and found(dataset, "test") == {"9.wav": "b"}


def test_kaggle_2019(tmp_path):
    clips(
        tmp_path,
        "train_curated/1.wav",
        "train_curated/2.wav",
        "train_noisy/3.wav",
        "train_noisy/4.wav",
        "test/9.wav",
    )
    table(tmp_path / "train_curated.csv", "fname labels", NAMES[:2], ["b,Bathtub_(filling)", "b"])
    table(tmp_path / "train_noisy.csv", "fname labels", NAMES[2:], ["b", "Bathtub_(filling)"])
    table(tmp_path / "sample_submission.csv", "fname b Bathtub_(filling)", ["9.wav"], [0], [0])
    dataset = read(tmp_path)
    assert dataset.multilabel and dataset.classes == ["Bathtub_(filling)", "b"]
    assert dataset.targets(dataset.train["label"]).tolist() == [[1, 1], [0, 1], [0, 1], [1, 0]]
    assert dataset.train["verified"].tolist() == [1, 1, 0, 0]


def test_esc50_and_urbansound_keep_their_folds(tmp_path):
    clips(tmp_path / "esc", *[f"audio/{n}" for n in NAMES])
    table(
        tmp_path / "esc/meta/esc50.csv",
        "filename fold target category esc10 src_file take",
        NAMES,
        "1133",
        "0101",
        LABELS,
        ["True"] * 4,
        "1234",
        "AAAA",
    )
    clips(tmp_path / "us", *[f"audio/fold{k}/{n}" for k, n in zip("1133", NAMES, strict=True)])
    table(
        tmp_path / "us/metadata/UrbanSound8K.csv",
        "slice_file_name fsID fold classID class",
        NAMES,
        "1234",
        "1133",
        "0101",
        LABELS,
    )
    prose = "* slice_file_name:\nThe name is like [fsID]-[classID].wav, where:\n* class:\none, two, three\n"
    (tmp_path / "us/UrbanSound8K_README.txt").write_text(prose)
    for place in ("esc", "us", "esc/meta/esc50.csv"):
        dataset = read(tmp_path / place, folds=5)
        assert found(dataset) == dict(zip(NAMES, LABELS, strict=True))
        assert dataset.train["fold"].tolist() == [1, 1, 3, 3]


@pytest.mark.parametrize("above", ["", "wrapper/", "train/", "audio_train/audio_train/"])
@pytest.mark.parametrize(
    "classes", [("dog", "sea waves"), ("car", "train"), ("01", "02"), ("audio", "dog")]
)
def test_a_folder_per_class(tmp_path, above, classes):
    names = [f"{label}/{n}" for label in classes for n in ("1.wav", "2.WAV")]
    tests = [f"test/{classes[1]}/5.wav"] if "train" in above else []
    clips(tmp_path, *[above + name for name in names], *tests)
    for litter in (".DS_Store", "._1.wav", "README.md", "notes.txt"):
        (tmp_path / above / classes[0] / litter).write_text("1.wav is my favourite, by far")
    dataset = read(tmp_path)
    assert found(dataset) == {name: name.split("/")[0] for name in names}
    assert list(found(dataset, "test").values()) == [classes[1]] * len(tests)


def test_an_unlabelled_test_folder_beside_the_classes(tmp_path):
    clips(tmp_path, "dog/1.wav", "dog/2.wav", "cat/3.wav", "cat/4.wav", "test/5.wav")
    dataset = read(tmp_path)
    assert dataset.classes == ["cat", "dog"] and found(dataset, "test") == {"5.wav": ""}


def test_columns_with_other_names(tmp_path):
    clips(tmp_path, *NAMES)
    table(tmp_path / "x.csv", "Datei Tier Ort", NAMES, LABELS, "xxyy")
    with pytest.raises(EarmarkError, match="Which column.*Tier or Ort.*data.columns.label"):
        read(tmp_path)
    with pytest.raises(EarmarkError, match="Did you mean 'Tier'"):
        read(tmp_path, columns={"label": "Tire"})
    dataset = read(tmp_path, columns={"label": "Tier", "group": "Ort"})
    assert list(found(dataset).values()) == LABELS and dataset.train["source"].tolist() == [
        0,
        0,
        1,
        1,
    ]


def test_every_problem_is_named_at_once(tmp_path):
    clips(tmp_path, *NAMES)
    table(
        tmp_path / "t.csv",
        "fname label verified",
        [*NAMES, "1.wav", "gone.wav", "../x.wav"],
        ["a", "b", "", "b", "b", "a", "a"],
        ["1", "maybe", *"11111"],
    )
    with pytest.raises(EarmarkError) as error:
        read(tmp_path)
    for part in (
        "5 problems",
        "'maybe'",
        "'3.wav' has no label",
        "line 2 says 'a'",
        "gone.wav",
        "../x.wav",
    ):
        assert part in str(error.value)


def test_two_versions_of_a_table_are_not_mixed(tmp_path):
    clips(tmp_path, *NAMES)
    table(tmp_path / "old.csv", "fname label", NAMES, LABELS)
    table(tmp_path / "new.csv", "fname label", NAMES[:3], LABELS[:3])
    with pytest.raises(EarmarkError, match="new.csv and old.csv"):
        read(tmp_path)
    assert len(read(tmp_path / "new.csv").train) == 3


def test_limits_are_refused_before_any_decoding(tmp_path, monkeypatch):
    for number in range(2001):
        (tmp_path / f"{number}.wav").touch()
    table(tmp_path / "t.csv", "fname label", [f"{n}.wav" for n in range(2001)], range(2001))
    monkeypatch.setattr(reading, "scan_audio", None)
    with pytest.raises(EarmarkError, match="2,001 classes.*limit is 2,000"):
        read(tmp_path)
    monkeypatch.setattr(folder, "MAX_CLIPS", 2000)
    with pytest.raises(EarmarkError, match="limit of 2,000 clips"):
        read(tmp_path)


def test_the_clip_table_survives_saving(tmp_path):
    clips(tmp_path / "d", *NAMES, "test/NA.wav")
    table(tmp_path / "d/t.csv", "fname label", NAMES, ["None", "007", "NA", "007"])
    dataset = read(tmp_path / "d")
    dataset.save(tmp_path / "out")
    again = Dataset.load(tmp_path / "out")
    pd.testing.assert_frame_equal(again.clips, dataset.clips)
    assert again.fingerprint == dataset.fingerprint and again.root == dataset.root.resolve()


def test_the_competitions_table_splits_evenly(real):
    rows = pd.read_csv(real("EARMARK_TEST_DATA", "fsdkaggle2018-tables/train.csv"))
    targets = pd.get_dummies(rows["label"]).to_numpy(np.float32)
    folds = assign_folds(targets, rows["manually_verified"].to_numpy(bool), rows["fname"], 5)
    counts = pd.crosstab(rows["label"], folds)
    assert counts.shape == (41, 5) and np.ptp(counts.to_numpy(), axis=1).max() <= 1


def test_lists_subsets_and_recordings(tmp_path):
    clips(tmp_path, *NAMES, "5.wav")
    cells = ["['a', 'b c']", '["a"]', "['b c']", "['a']", ""]
    parts = ["train"] * 4 + ["test"]
    table(
        tmp_path / "t.csv",
        "file target subset recording_id mic",
        [*NAMES, "5.wav"],
        cells,
        parts,
        "xxyyz",
        "mmmmm",
    )
    dataset = read(tmp_path)
    assert dataset.classes == ["a", "b c"] and found(dataset)["1.wav"] == "a,b c"
    assert dataset.train["source"].tolist() == [0, 0, 1, 1] and len(dataset.test) == 1
    assert "recording_id as group; other columns: mic" in dataset.description


@pytest.mark.parametrize("placeholder", ["?", "#N/A"])
def test_an_unknown_label_is_not_an_empty_list_of_labels(tmp_path, placeholder):
    clips(tmp_path, *NAMES)
    table(tmp_path / "train.csv", "fname labels", NAMES, ["a,b", "a", "b", ""])
    assert found(read(tmp_path))["4.wav"] == ""
    table(tmp_path / "train.csv", "fname labels", NAMES, ["a,b", "a", "b", placeholder])
    with pytest.raises(EarmarkError, match=r"'4\.wav' has no label"):
        read(tmp_path)


@pytest.mark.parametrize("split", ["holdout", "Hold-out", "private", ""])
def test_rows_of_an_unknown_split_are_not_trained_on(tmp_path, split):
    clips(tmp_path, *NAMES, "5.wav")
    splits = ["train", "train", "val", "train", split]
    table(tmp_path / "t.csv", "fname label split", [*NAMES, "5.wav"], [*LABELS, "a"], splits)
    assert list(found(read(tmp_path))) == NAMES
    assert len(read(tmp_path, columns={"split": ""}).train) == 5


def test_a_split_column_with_no_training_rows_is_asked_about(tmp_path):
    clips(tmp_path, *NAMES)
    table(tmp_path / "t.csv", "fname label set", NAMES, LABELS, "AABB")
    with pytest.raises(EarmarkError, match=r"'A' or 'B'.*data\.columns\.split=''"):
        read(tmp_path)
