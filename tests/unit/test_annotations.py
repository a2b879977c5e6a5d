import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import clips, read, tone, tones, write_rows

from earmark.data.dataset import Dataset
from earmark.data.folds import assign_folds
from earmark.data.options import DataOptions
from earmark.data.summary import remarks
from earmark.errors import EarmarkError
from earmark.evaluation.event_grading import grade_events, window_answers
from earmark.inference.names import checksum
from earmark.readers.demo import write_wav
from earmark.readers.event_tables import read_events
from earmark.readers.reading import read_layout
from earmark.readers.verdicts import read_verdicts

HEADER = ("fname", "start", "end", "label")
RAVEN = "Selection\tView\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\t"
ELAN = "Tier\tBegin Time - {0}\tEnd Time - {0}\tAnnotation\n"
SHORT_TEXTGRID = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n4\n<exists>\n1\n"IntervalTier"\n'
    '"calls"\n0\n4\n3\n0\n1.5\n""\n1.5\n2.5\n"owl"\n2.5\n4\n""\n'
)


def label_studio(link, *marks):
    result = [{"value": {"start": a, "end": b, "labels": [label]}} for a, b, label in marks]
    return json.dumps([{"data": {"audio": link}, "annotations": [{"result": result}]}])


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
        ("c.txt", "1.5 2.5 owl\n"),
        ("c.txt", "My labels\n\n1.5\t2.5\towl\0\n"),
        ("c.txt", "\uff11\uff0e\uff15\t2.5\towl\n"),
        ("c.wav.txt", "1.5\t2.5\towl\n"),
        ("c.txt", f'{RAVEN}Species\tNotes\n1\tS\t1.5\t2.5\t0\towl\t"loud\n1\tW\t1.5\t2.5\n'),
        ("c.txt", ELAN.format("ss.msec") + "calls\t1.5\t2.5\towl\n"),
        ("c.txt", ELAN.format("msec") + "calls\t1500\t2500\towl\n"),
        ("c.txt", ELAN.format("hh:mm:ss.ms") + "calls\t00:00:01.500\t00:00:02.500\towl\n"),
        ("c.csv", "1.5,20,1.0,owl\n"),
        ("c.csv", "TIME,VALUE,DURATION,LABEL\n1.5,20,1.0,owl\n"),
        ("c_annotations.csv", "name,start_seconds,stop_seconds\nbat,,\nowl,1.5,2.5\n"),
        ("x.csv", "Audiofilename,Starttime,Endtime,owl\nc.wav,1.5,2.5,POS\nc.wav,0,1,NEG\n"),
        ("x.csv", "recording_id,species,t_min,t_max\nc,owl,1.5,2.5\n"),
        ("x.csv", "fname,start,end,label,confidence\nc.wav,1.5,2.5,owl,4\n"),
        ("x.csv", "fname,onset_sample,offset_sample,label\nc.wav,12000,20000,owl\n"),
        ("meta.txt", "audio/c.wav\t1.5\t2.5\towl\n"),
        ("meta.txt", "audio/c.wav\tforest\t1.5\t2.5\towl\tmixture\tc\n"),
        ("c.TextGrid", SHORT_TEXTGRID),
        ("x.json", label_studio("/data/upload/1/3fa85f64-c.wav", (1.5, 2.5, "owl"))),
        ("x.json", label_studio("/data/local-files/?d=my%20files/c.wav", (1.5, 2.5, "owl"))),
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
        ("c_annotations.csv", "name,start_seconds,stop_seconds\nbat,,\n"),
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
        ("c.BirdNET.selection.table.txt", f"{RAVEN}Species\tConfidence\n1\tS\t0\t1\t0\towl\t1\n"),
        ("found.csv", "fname,start,end,label,confidence\nc.wav,0,1,owl,93\n"),
        ("c.csv", "time,temperature\n0.5,20\n1.5,21\n"),
        ("classes.txt", "0\towl\n1\tfrog\n"),
        ("c.json", '{"annotations": "none"}'),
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
    folds = assign_folds(counts, np.ones(6), [0, 1, 2, 3, 4, 4], 2)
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


@pytest.mark.parametrize("text", ["1\towl\n3.5\towl\n", "time,label\n1,owl\n3.5,owl\n"])
def test_onsets_are_points(data, text):
    (data / "c.txt").write_text(text)
    assert events_of(read(data), "c.wav") == [(0.75, 1.25, "owl", 1), (3.25, 3.75, "owl", 1)]


@pytest.mark.parametrize("label", ["start", "time", "2 owls, far", '"loud', "a", "0.5"])
def test_any_text_is_a_label(data, label):
    (data / "c.txt").write_text(f"1.5\t2\t{label}\n")
    assert events_of(read(data), "c.wav") == [(1.5, 2, label, 1)]


def test_named_columns_keep_their_units(data):
    (data / "c.txt").write_text(ELAN.format("ss.msec") + "calls\t1.5\t2.5\towl\n")
    named = {"start": "Begin Time - ss.msec", "end": "End Time - ss.msec"}
    assert events_of(read(data, columns=named), "c.wav") == [(1.5, 2.5, "owl", 1)]
    (data / "c.txt").write_text("Anfang (ms)\tEnde (ms)\tArt\n1500\t2500\towl\n")
    named = {"start": "Anfang (ms)", "end": "Ende (ms)", "label": "Art"}
    assert events_of(read(data, columns=named), "c.wav") == [(1.5, 2.5, "owl", 1)]


def test_an_unknown_column_is_asked_about(data):
    write_rows(data / "x.csv", ("fname", "start", "end", "observer"), ("c.wav", 1, 2, "AB"))
    with pytest.raises(EarmarkError, match=r"data\.columns\.label=observer"):
        read(data)
    assert events_of(read(data, columns={"label": ""}), "c.wav") == [(1, 2, "unnamed", 1)]


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("1.5,2.5,1.0,owl\n", "start,end,duration,label"),
        ("calls,anna,1.5,2.5,1.0,owl\n", "tier,who,start,end,duration,label"),
    ],
)
def test_unclear_columns_without_a_header_are_asked_about(data, text, header):
    (data / "c.csv").write_text(text)
    with pytest.raises(EarmarkError, match=r"c\.csv has no header.*data\.columns\.header="):
        read(data)
    assert events_of(read(data, columns={"header": header}), "c.wav") == [(1.5, 2.5, "owl", 1)]


def test_a_track_is_not_given_to_a_recording_with_a_shorter_name(data):
    (data / "c.2.txt").write_text("1\t2\towl\n")
    with pytest.raises(EarmarkError, match=r"no audio file for 'c\.2'"):
        read(data)


def test_rows_of_two_recordings_are_not_given_to_one(data):
    write_rows(data / "x.csv", HEADER, ("north/c.wav", 0, 1, "owl"), ("south/c.wav", 1, 2, "owl"))
    with pytest.raises(EarmarkError, match=r"north/c\.wav or south/c\.wav"):
        read(data)


def raven_without_offsets(folder, lengths, rows):
    for number, seconds in enumerate(lengths):
        write_wav(folder / f"{number}.wav", np.zeros(1000 * seconds), 1000)
    lines = (f"{n}\tS\t{at}\t{at + 0.5}\t0\t{file}.wav\towl\n" for n, (file, at) in enumerate(rows))
    (folder / "night.txt").write_text(f"{RAVEN}Begin File\tSpecies\n" + "".join(lines))


def starts(folder, **columns):
    layout = read_layout(str(folder), DataOptions(columns=columns))
    return [(span.name, span.start) for span in layout.events]


@pytest.mark.parametrize("seed", range(20))
def test_raven_times_that_run_on_are_right_or_asked_about(tmp_path, seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(2, 30, 4)
    files = np.sort(random.integers(0, 4, random.integers(1, 8)))
    truth = [(file, int(random.integers(lengths[file]))) for file in files]
    raven_without_offsets(tmp_path, lengths, [(f, at + lengths[:f].sum()) for f, at in truth])
    expected = list(dict.fromkeys((f"{file}.wav", at) for file, at in truth))
    assert starts(tmp_path, times_from="folder") == expected
    try:
        assert starts(tmp_path) == expected
    except EarmarkError as error:
        assert "several ways" in str(error)


def test_raven_rows_that_all_name_the_second_file(tmp_path):
    raven_without_offsets(tmp_path, [20, 60], [(1, 25), (1, 70)])
    assert starts(tmp_path) == [("1.wav", 5), ("1.wav", 50)]
    raven_without_offsets(tmp_path, [20, 60], [(1, 25)])
    with pytest.raises(EarmarkError, match=r"data\.columns\.times_from=folder"):
        starts(tmp_path)
    assert starts(tmp_path, times_from="file") == [("1.wav", 25)]
    (tmp_path / "night.txt").rename(tmp_path / "1.Table.1.selections.txt")
    assert starts(tmp_path) == [("1.wav", 25)]


def test_unknown_spans(data):
    header = ("Audiofilename", "Starttime", "Endtime", "owl", "frog", "bat")
    write_rows(data / "c.csv", header, ("c.wav", 1, 2, "POS", "UNK", "UNK"))
    dataset = read(data)
    assert events_of(dataset, "c.wav") == [(1, 2, "frog", -1), (1, 2, "owl", 1)]
    assert dataset.train.at["c.wav", "label"] == "owl"


def test_a_long_unmarked_tail_is_named_until_the_end_is_marked(data):
    write_wav(data / "c.wav", tone(400, 30, 8000), 8000)
    (data / "c.txt").write_text(marks := "1\t2\towl\n3\t4\towl\n")
    assert "c.wav (after 4.0 of 30.0 s)" in " ".join(remarks(read(data)))
    (data / "c.txt").write_text(marks + "5\t5\tUnannotated\n")
    dataset = read(data)
    assert events_of(dataset, "c.wav")[2:] == [(5, 30, "frog", -1), (5, 30, "owl", -1)]
    assert dataset.classes == ["frog", "owl"] and "unmarked" not in " ".join(remarks(dataset))


@pytest.mark.parametrize("split", ["holdout", "private", ""])
def test_recordings_of_an_unknown_split_are_not_trained_on(data, split):
    rows = [("a.wav", 3, 4, "owl", "train"), ("c.wav", 3, 4, "owl", split)]
    write_rows(data / "x.csv", (*HEADER, "split"), *rows)
    assert read(data).train.index.tolist() == ["a.wav", "b.wav"]


def reviewed(data, classes=("owl", "frog"), **options):
    spans = read_verdicts(DataOptions(**options), data, list(classes))
    return [(span.name, span.label, span.present) for span in spans]


def test_a_verdict_that_names_a_class(data):
    table = str(data.parent / "v.csv")
    write_rows(data.parent / "v.csv", (*HEADER, "verdict"), ("c.wav", 0, 1, "t", "f"))
    assert reviewed(data, "ft", reviews=table) == [("c.wav", "t", 0), ("c.wav", "f", 1)]
    assert reviewed(data, "at", reviews=table) == [("c.wav", "t", 0)]
    write_rows(data.parent / "v.csv", (*HEADER, "verdict"), ("c.wav", 0, 1, "2", "1"))
    with pytest.raises(EarmarkError, match="is 1 a class, or yes or no"):
        reviewed(data, "12", reviews=table)


def test_verdicts_stay_with_their_season(data, tmp_path):
    seasons, tables = [tmp_path / "spring", tmp_path / "autumn"], []
    for seed, (season, label) in enumerate(zip(seasons, ("owl", "frog"), strict=True)):
        write_wav(season / "night.wav", tone(400, 2, seed=seed), 16000)
        tables.append(str(tmp_path / f"{season.name}.csv"))
        write_rows(Path(tables[-1]), (*HEADER, "verdict"), ("night.wav", 0, 1, label, "yes"))
    expected = [("../spring/night.wav", "owl", 1), ("../autumn/night.wav", "frog", 1)]
    with pytest.raises(EarmarkError, match=r"'night\.wav' could be"):
        reviewed(data, reviews=tables)
    with pytest.raises(EarmarkError, match="a folder for each table"):
        reviewed(data, reviews=tables, reviewed_audio=str(seasons[1]))
    assert reviewed(data, reviews=tables, reviewed_audio=list(map(str, seasons))) == expected

    paths = [season / "night.wav" for season in seasons]
    rows = [
        ("night.wav", 0, 1, e[1], "yes", p, checksum(p))
        for e, p in zip(expected, paths, strict=True)
    ]
    write_rows(Path(tables[0]), (*HEADER, "verdict", "path", "checksum"), *rows)
    assert reviewed(data, reviews=tables[0], reviewed_audio=str(seasons[1])) == expected
    shutil.copy(paths[1], paths[0])  # the memory card is used again
    with pytest.raises(EarmarkError, match="line 2: no audio file"):
        reviewed(data, reviews=tables[0])


def f1_and_false_alarms(found, truth):
    scores = grade_events(found, truth)[0]["value"].xs("micro", level="average")
    return scores["event F1"], scores.filter(like="false").item()


def test_detections_of_two_recordings_do_not_share_one_truth(tmp_path):
    found, truth = tmp_path / "found.csv", tmp_path / "truth.csv"
    write_rows(found, HEADER, ("a/x.wav", 0, 1, "owl"), ("b/x.wav", 2, 3, "owl"))
    write_rows(truth, HEADER, ("x.wav", 0, 1, "owl"))
    with pytest.raises(EarmarkError, match=r"'x\.wav' could be a/x\.wav or b/x\.wav"):
        grade_events(found, truth)
    write_rows(truth, HEADER, ("data/a/x.wav", 0, 1, "owl"))
    assert f1_and_false_alarms(found, truth) == (1, 0)


def test_rejected_hits_are_not_truth(data):
    hits = [("c.wav", n, n + 1, "owl", 0.9, v) for n, v in enumerate(["yes", "no", "frog", ""])]
    write_rows(data / "v.csv", (*HEADER, "score", "verdict"), *hits)
    write_rows(data / "found.csv", HEADER, ("c.wav", 0, 1, "owl"), ("c.wav", 2, 3, "frog"))
    assert f1_and_false_alarms(data / "found.csv", data / "v.csv") == (1, 0)


def test_a_single_track_as_truth_has_its_recordings_length(data):
    write_rows(data / "found.csv", HEADER, ("a.wav", 2.5, 3, "owl"))
    assert f1_and_false_alarms(data / "found.csv", data / "a.txt") == (0, 3600 / 4)


def test_windows_after_the_annotation_ends_are_not_scored(tmp_path):
    (tmp_path / "a.txt").write_text("1\t2\towl\n12\t12\tunannotated\n")
    answers, _ = window_answers([f"a_{end}" for end in (5, 10, 15, 20)], tmp_path / "a.txt")
    assert answers["label"].to_dict() == {"a_5": "owl", "a_10": ""}


def test_real_files(real):
    formats = real("EARMARK_TEST_FORMATS")
    assert len(read_events(formats / "audacity" / "spinetail.txt")) == 18
    raven = read_events(formats / "raven")
    assert raven.attrs["no_events"] == ["EmptyExample"] and len(raven) == 17
    assert {"CSWA", "EATO", "unnamed"} <= set(raven["label"])
