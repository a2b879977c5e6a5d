"""Layouts whose labels are easy to misread, and what `check` says and writes."""

from dataclasses import replace

import pytest
from helpers import clips, read, write_rows

from earmark.commands.check import check
from earmark.data import summary
from earmark.errors import EarmarkError

NAMES = [f"{n}.wav" for n in range(4)]


def table(path, header, *columns):
    write_rows(path, header.split(), *zip(*columns, strict=True))


@pytest.mark.parametrize(
    "form",
    ["site{n}/{c}", "{c}/site{n}", "{c}/{n}", "2024-05-0{n}/{c}", "train/site{n}/day{n}/{c}/wav"],
)
def test_classes_are_told_from_the_places_they_recur_in(tmp_path, form):
    folders = {form.format(n=n, c=c): c for n in (1, 2) for c in ("dog", "rain")}
    clips(tmp_path, *(f"{folder}/{name}" for folder in folders for name in NAMES[:2]))
    train = read(tmp_path).train
    assert train["label"].tolist() == [folders[p.rpartition("/")[0]] for p in train["path"]]


def test_two_levels_of_words_are_asked_about(tmp_path):
    clips(tmp_path, *(f"{a}/{b}/1.wav" for a in ("north", "south") for b in ("dog", "rain")))
    with pytest.raises(EarmarkError, match=r"(?s)south: .*=<label>/\*/\*'.*rain: .*=<label>/\*'"):
        read(tmp_path)
    assert read(tmp_path, pattern="<label>/*").classes == ["dog", "rain"]
    assert read(tmp_path, pattern="<label>/*/*").classes == ["north", "south"]


@pytest.mark.parametrize(
    "pattern",
    ["<label>_<group>_<take>", "{label}_{group}_{take}.wav", r"(?P<label>.+)_(?P<group>\w+)_\d"],
)
def test_a_pattern_reads_a_flat_folder(tmp_path, pattern):
    parts = [(c, who, n) for c in ("dog", "sea_waves") for who in ("ann", "bo") for n in "12"]
    clips(tmp_path, *("_".join(p) + ".wav" for p in parts), "test/7.wav", "test/dog_cy_1.wav")
    dataset = read(tmp_path, pattern=pattern)
    assert dataset.train[["label", "group"]].to_numpy().tolist() == [[*p[:2]] for p in parts]
    assert dataset.train.groupby("group")["fold"].nunique().tolist() == [1, 1]
    assert dataset.test["label"].tolist() == ["", "dog"]


def test_a_pattern_adds_groups_to_a_table_and_names_what_does_not_fit(tmp_path):
    names = ["a_1_x.wav", "a_1_y.wav", "a_2_x.wav", "a_2_y.wav"]
    clips(tmp_path, *names)
    table(tmp_path / "t.csv", "fname label", names, "pqpq")
    assert read(tmp_path, pattern="<group>_<piece>").train["group"].tolist()[1:3] == ["a_1", "a_2"]
    for pattern, said in {
        "<group>-<piece>": "'a_1_x.wav' does not fit",
        "<label>_*": "can be read as",
        "<speaker>_*": "names no label",
        "<label>_<label>": "can't be read",
    }.items():
        with pytest.raises(EarmarkError, match=said):
            read(tmp_path, pattern=pattern)


def test_whole_numbers_are_one_class_however_they_were_saved(tmp_path):
    clips(tmp_path, *NAMES, "4.wav", "5.wav")
    table(tmp_path / "train.csv", "fname label", NAMES, ["0", "10", "1.5", "007"])
    table(tmp_path / "val.csv", "fname label", ["4.wav", "5.wav"], ["0.0", "10.00"])
    assert read(tmp_path, target="classes").classes == ["0", "007", "1.5", "10"]


def test_rival_label_columns(tmp_path):
    clips(tmp_path, *NAMES)
    table(tmp_path / "t.csv", "filename species category", NAMES, "ddrr", "abab")
    with pytest.raises(EarmarkError, match="holds the labels: category or species"):
        read(tmp_path)
    assert read(tmp_path, columns={"label": "species"}).classes == ["d", "r"]
    table(tmp_path / "t.csv", "filename primary_label class_name", NAMES, "ddrr", "abab")
    assert read(tmp_path).classes == ["d", "r"]
    table(tmp_path / "t.csv", "filename species category", NAMES, "ddrr", [""] * 4)
    assert read(tmp_path).classes == ["d", "r"]


def test_a_blank_under_labels_is_a_clip_with_none(tmp_path):
    clips(tmp_path, *NAMES)
    table(tmp_path / "t.csv", "fname labels", NAMES, ["dog", "sea waves", "", "dog"])
    dataset = read(tmp_path)
    assert dataset.multilabel and dataset.classes == ["dog", "sea waves"]
    assert dataset.targets(dataset.train["label"]).sum(axis=1).tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1251", ["дождь", "собака"]),
        ("cp1253", ["σκύλος", "βροχή"]),
        ("cp1252", ["Hundegebell", "Vögel im Frühling"]),
        ("cp1252", ["città", "caffè"]),
    ],
)
def test_labels_in_a_legacy_encoding(tmp_path, encoding, classes):
    clips(tmp_path, *(f"{n}.wav" for n in range(12)))
    text = "fname,label\n" + "".join(f"{n}.wav,{classes[n % 2]}\n" for n in range(12))
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    dataset = read(tmp_path)
    assert dataset.classes == sorted(classes) and "save it as UTF-8" in dataset.notes[0]


def test_one_cause_takes_a_few_lines(tmp_path):
    clips(tmp_path, *NAMES)
    names = [f"{n}.wav" for n in range(184)]
    table(tmp_path / "t.csv", "fname label", names, ["a", "b", "a", ""] * 46)
    with pytest.raises(EarmarkError, match="and 175 more with no audio file") as error:
        read(tmp_path)
    assert "'3.wav' has no label" in str(error.value) and str(error.value).count("\n") == 7


@pytest.mark.parametrize("place", ["", "FSD50K.ground_truth/dev.csv"])
def test_fsd50k_with_its_metadata(tmp_path, place):
    clips(tmp_path, *(f"FSD50K.dev_audio/{n}" for n in NAMES), "FSD50K.eval_audio/9.wav")
    truth, other = tmp_path / "FSD50K.ground_truth", tmp_path / "FSD50K.metadata/collection"
    cells, splits = ["Bark,Dog", "Rain", "Dog", "Rain"], ["train", "val"] * 2
    table(truth / "dev.csv", "fname labels mids split", "0123", cells, "wxyx", splits)
    table(truth / "eval.csv", "fname labels mids", "9", ["Bark,Dog"], "w")
    table(other / "collection_dev.csv", "fname labels mids", "0123", ["Yip", "Drip"] * 2, "uvuv")
    table(other / "collection_eval.csv", "fname labels mids", "9", ["Yip"], "u")
    for path in (truth / "vocabulary.csv", other / "vocabulary_collection_eval.csv"):
        write_rows(path, *((n, f"Class{n}", f"/m/0{n}x") for n in range(30)))
    dataset = read(tmp_path / place)
    assert dataset.train["label"].tolist() == cells
    assert dataset.test["label"].tolist() == ["Bark,Dog"]
    assert "collection_dev.csv" in " ".join(dataset.notes)


@pytest.mark.parametrize("name", ["sample_submission.csv", "sampleSubmission.csv"])
def test_a_sample_submission_that_matches_nothing(tmp_path, name):
    clips(tmp_path, "a/1.wav", "a/2.wav", "b/3.wav", "b/4.wav")
    table(tmp_path / name, "row_id a b", ["dusk", "dawn"], "00", "00")
    assert f"No row of {name} names an audio file" in read(tmp_path).notes[0]
    clips(tmp_path, "test/night.wav")
    with pytest.raises(EarmarkError, match=f"No row of {name}.*'night.wav'"):
        read(tmp_path)


def test_files_that_are_passed_over_or_damaged_are_listed(tmp_path):
    clips(tmp_path, "a/1.wav", "a/2.wav", "b/3.wav", "b/4.wav")
    for name in ("b/5.wac", "b/cover.jpg", "README", ".DS_Store"):
        (tmp_path / name).write_bytes(b"\0")
    dataset = read(tmp_path)
    assert [line[-12:] for line in summary.remarks(dataset)] == ["(1): b/5.wac"]
    damaged = replace(dataset, clips=dataset.clips.assign(problem=["damaged: cut", "", "", ""]))
    assert summary.problem_files(damaged).to_numpy().tolist() == [
        ["a/1.wav", "train", "damaged: cut", "kept"]
    ]


def test_check_replaces_only_its_own_clip_table(tmp_path):
    clips(data := tmp_path / "data", "a/1.wav", "a/2.wav", "b/3.wav", "b/4.wav")
    for own in (tmp_path / "mine.csv", data / "mine.csv"):
        check(str(data), own, ["folds=2"])
        check(str(data), own, ["folds=2", "data.noisy=true"])
        assert own.read_text().count(",train,") == 4
    read(data).save(tmp_path / "out")
    (tmp_path / "labels.csv").write_text("fname,label\n1.wav,a\n")
    (tmp_path / "noted.csv").write_text(own.read_text().replace("\n", ",my note\n"))
    for name in ("labels.csv", "noted.csv", "out/clips.csv"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(EarmarkError, match=name.removeprefix("out/")):
            check(str(data), tmp_path / name, ["folds=2"])
        assert (tmp_path / name).read_bytes() == before
