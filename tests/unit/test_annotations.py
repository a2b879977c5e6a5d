import numpy as np
import pytest
from helpers import clips, read, tone, tones, write_rows

from earmark.data.dataset import Dataset
from earmark.data.folds import balanced_folds
from earmark.data.summary import remarks
from earmark.errors import EarmarkError
from earmark.readers.demo import write_wav
from earmark.readers.event_tables import read_events

HEADER = ("fname", "start", "end", "label")
RAVEN = "Selection\tView\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\t"


def recordings(folder, *names):
    for name in names:
        write_wav(folder / f"{name}.wav", tone(400, 4, 8000, seed=list(name.encode())), 8000)


@pytest.fixture
def data(tmp_path):
    recordings(tmp_path / "data", "a", "b", "c")
    for name in "ab":
        (tmp_path / "data" / f"{name}.txt").write_text("0.5\t1\towl\n0.75\t2\tfrog\n")
    return tmp_path / "data"


def events_of(dataset, name):
    return [tuple(row[1:]) for row in dataset.events.to_numpy() if row[0] == name]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "1.5\t2.5\towl\n\\\t100.0\t900.0\n"),
        ("c_labels.txt", "1,5\t2,5\tOwl\r\n"),
        (
            "c.Table.1.selections.txt",
            f"{RAVEN}Species\t\n1\tWaveform 1\t1.5\t2.5\t0\n1\tSpectrogram 1\t1.5\t2.5\t0\towl\n",
        ),
        (
            "all.txt",
            f"{RAVEN}Begin Path\tFile Offset (s)\tSpecies\n1\tS\t9.5\t10.5\t0\tD:\\x\\c.wav\t1.5\towl\n",
        ),
        ("x.tsv", "event_label\tonset\toffset\tfilename\nowl\t1.5\t2.5\tc.wav\n"),
        ("x.csv", "file;Start time;Duration;species\nc;00:00:01,5;0:01;owl\n"),
        ("x.csv", "path,start_ms,end_ms,class\nc.wav,1500,2500,owl\n"),
        ("x.csv", "file,start_time,end_time,owl,frog\nc.wav,0,1.5,0,0\nc.wav,1.5,2.5,1,0\n"),
        ("c.csv", "id,start,end,label\n1,1.5,2.5,owl\n"),
    ],
)
def test_formats(data, name, text):
    (data / name).write_text(text)
    assert events_of(read(data), "c.wav") == [(1.5, 2.5, "owl", 1)]
    assert read_events(data / name).iloc[0].tolist()[1:3] == [1.5, 2.5]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", ""),
        ("c.Table.1.selections.txt", RAVEN),
        ("x.tsv", "filename\tonset\toffset\tevent_label\nc.wav\t\t\t\n"),
    ],
)
def test_a_recording_with_no_events(data, name, text):
    (data / name).write_text(text)
    assert read(data).train.loc["c.wav", ["annotated", "label"]].tolist() == ["events", ""]
    assert read_events(data).attrs["no_events"] == ["c.wav"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.txt", "It rained."),
        ("c.txt", "0 32000 She had your dark suit"),
        ("found.csv", "fname,start,end,label,score\nc.wav,0,1,owl,0.9\n"),
        ("found.csv", "fname,start,end,label,owl,frog\nc.wav,0,1,frog,0.2000,0.9000\n"),
        ("c.txt", "0\t1\towl 0.93\n"),
        ("c.Table.1.selections.txt", f"{RAVEN}Species\tScore\n1\tS\t0\t1\t0\towl\t0.9\n"),
    ],
)
def test_a_recording_without_annotations_is_unlabelled(data, name, text):
    (data / name).write_text(text)
    dataset = read(data, folds=5)
    assert dataset.test.index.tolist() == ["c.wav"] and len(dataset.events) == 4
    said = " ".join(remarks(dataset))
    assert "unlabelled, not silent" in said and "2 folds in place of 5" in said


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("c.wav", 2, 1, "owl"), "line 3: the end .* before the start"),
        (("c.wav", 2, 4.5, "owl"), "line 3: 2 to 4.5 s is past the end"),
        (("c.wav", "soon", 1, "owl"), "line 3: 'soon' is no time"),
        (("c.wav", "1,234", 2, "owl"), "line 3: is the comma"),
        (("d.wav", 0, 1, "owl"), "line 3: no audio file"),
    ],
)
def test_errors_name_their_line(data, row, message):
    write_rows(data / "x.csv", HEADER, ("c.wav", 0.5, 1, "owl"), row)
    with pytest.raises(EarmarkError, match=message):
        read(data)


def test_a_track_whose_first_line_is_wrong(data):
    (data / "c.txt").write_text("n/a\t1\towl\n2\t3\towl\n")
    with pytest.raises(EarmarkError, match=r"c\.txt line 1: 'n/a' is no time"):
        read(data)


def test_the_demo_has_events():
    dataset = read("demo-events", folds=5)
    assert (len(dataset.train), len(dataset.test), len(dataset.classes)) == (20, 2, 3)
    folds = dataset.events["fname"].map(dataset.train["fold"])
    assert dataset.events.groupby(folds)["label"].nunique().tolist() == [3] * 5


def test_points_blank_text_and_rounding(data, tmp_path):
    (data / "c.txt").write_text("1\t1\towl\n2\t3\t\n3\t4.02\t007\n")
    dataset = read(data)
    assert events_of(dataset, "c.wav") == [
        (0.75, 1.25, "owl", 1),
        (2, 3, "unnamed", 1),
        (3, 4, "007", 1),
    ]
    dataset.save(tmp_path / "out")
    assert Dataset.load(tmp_path / "out").fingerprint == dataset.fingerprint
    (data / "c.txt").write_text("1\t1\towl\n2\t3.1\t\n3\t4.02\t007\n")
    assert read(data).fingerprint != dataset.fingerprint


def test_clip_labels_beside_events(data):
    recordings(data, "d")
    write_rows(data / "train.csv", ("fname", "labels"), ("a", "owl,frog"), ("c", "owl"), ("d", ""))
    assert read(data).train["annotated"].tolist() == ["events", "events", "clip", "events"]


def test_clips_that_are_already_cut(tmp_path):
    clips(tmp_path, *(f"{n}.wav" for n in range(4)))
    write_rows(
        tmp_path / "x.csv", HEADER, *((f"{n}.wav", 30, 30.05, "ab"[n % 2]) for n in range(4))
    )
    assert read(tmp_path).events is None


def test_folds_spread_events_and_keep_groups():
    counts = np.array([[9, 0], [0, 1], [9, 0], [0, 1], [0, 0], [0, 0]])
    folds = balanced_folds(counts, counts.any(axis=1), [0, 1, 2, 3, 4, 4], 2)
    assert folds[0] != folds[2] and folds[1] != folds[3] and folds[4] == folds[5]


def test_reviews_of_events(data, tmp_path):
    recordings(tmp_path / "season", "night")
    verdicts = [
        ("night.wav", n, n + 1, "owl", 0.9, v) for n, v in enumerate(["yes", "no", "frog", ""])
    ]
    verdicts += [("c.wav", 0, 1, "owl", 0.9, 0), ("a.wav", 3, 4, "owl", 0.9, 1)]
    write_rows(tmp_path / "review.csv", (*HEADER, "score", "verdict"), *verdicts)
    before, dataset = read(data), read(data, reviews=str(tmp_path / "review.csv"))
    expected = [(0, 1, "owl", 1), (1, 2, "owl", 0), (2, 3, "frog", 1), (2, 3, "owl", 0)]
    assert events_of(dataset, "night.wav") == expected
    assert events_of(dataset, "a.wav") == events_of(before, "a.wav")
    assert set(dataset.train["annotated"][["c.wav", "night.wav"]]) == {"reviewed"}
    assert dataset.learnable.tolist() == ["a.wav", "b.wav"] and dataset.test.empty
    assert dataset.train["fold"].iloc[:2].equals(before.train["fold"])
    assert len(dataset.split(dataset.train.loc[["night.wav"]], 8000).wave(0).normalised()) == 32000
    write_rows(tmp_path / "review.csv", (*HEADER, "verdict"), ("c.wav", 0, 1, "owl", "yse"))
    with pytest.raises(EarmarkError, match="line 2: 'yse' is not yes, no or a class"):
        read(data, reviews=str(tmp_path / "review.csv"))


def test_reviews_of_clip_data(tmp_path):
    data = tones(tmp_path / "data")
    recordings(tmp_path / "elsewhere", "night")
    verdicts = [
        ("night.wav", 1, 2, "low", "mid"),
        ("night.wav", 2, 3, "low", "no"),
        ("1.wav", 0, 0.2, "mid", "yes"),
    ]
    write_rows(data / "review.csv", (*HEADER, "verdict"), *verdicts)
    dataset = read(
        data, reviews=[str(data / "review.csv")], reviewed_audio=str(tmp_path / "elsewhere")
    )
    train = dataset.train
    assert train.index.difference(dataset.learnable).tolist() == ["1_0.2", "night_2"]
    assert train.loc["night_2", ["label", "start", "seconds"]].tolist() == ["mid", 1, 1]
    assert train.loc[["1.wav", "1_0.2"], ["source", "fold"]].nunique().tolist() == [1, 1]


def test_real_files(real):
    formats = real("EARMARK_TEST_FORMATS")
    assert len(read_events(formats / "audacity" / "spinetail.txt")) == 18
    raven = read_events(formats / "raven")
    assert raven.attrs["no_events"] == ["EmptyExample"] and len(raven) == 17
    assert {"CSWA", "EATO", "unnamed"} <= set(raven["label"])
