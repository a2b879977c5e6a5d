"""Test, unlabelled and reviewed audio is held out with the training clips that it belongs with."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import beeps, clips, read, tone, tones, write_rows

from earmark.data.dataset import Dataset
from earmark.data.groups import clock_time
from earmark.data.pseudo import with_pseudo_labels
from earmark.pseudo_labelling import Teachers
from earmark.readers.demo import write_wav

REVIEW = ("fname", "start", "end", "label", "verdict")


def piece(path, recording, number, seconds=0.3):
    """Each recording has its own hum and colour of noise."""
    own, random = np.random.default_rng(recording), np.random.default_rng([recording, number])
    noise = np.convolve(random.normal(size=int(seconds * 16000)), own.normal(size=12), "same")
    write_wav(path, tone(own.uniform(500, 7000), seconds) / 3 + noise / 50, 16000)


def recorded(folder, name, sizes=(5,) * 8):
    """Pieces with arbitrary labels. Gives the recording of each path."""
    made = {}
    for recording, size in enumerate(sizes):
        for number in range(size):
            path = f"{'ab'[recording % 2]}/{name(recording, number)}.wav"
            piece(folder / path, recording, number)
            made[path] = recording
    return made


def assert_grouped_by_recording(dataset, made):
    pairs = set(zip(dataset.train["path"].map(made), dataset.train["source"], strict=True))
    assert len(pairs) == len(set(made.values())) == dataset.train["source"].nunique()


def clock(form, step=1, apart=1200):
    start = pd.Timestamp("2024-05-31 22:59:58")  # the pieces cross a minute, an hour and a month
    return lambda r, n: (start + pd.Timedelta(seconds=apart * r + step * n)).strftime(form)


def teachers(dataset, fold, out=None):
    """Teachers with no models, which is enough to choose the audio."""
    result = Teachers(SimpleNamespace(dataset=dataset, out=out), [], fold)
    vars(result)["_ensemble"] = SimpleNamespace(rates=[16000])
    return result


@pytest.mark.parametrize(
    "name",
    [
        clock("%Y%m%d_%H%M%S"),
        clock("SM4_%Y-%m-%dT%H-%M-%S", step=30),
        clock("%y%m%d%H%M%S", apart=15),
        clock("rec%H%M%S", apart=300),
        lambda r, n: 1714540800 + 777 * r + n,
    ],
)
def test_pieces_named_by_the_clock_are_grouped(tmp_path, name):
    made = recorded(tmp_path, name)
    assert_grouped_by_recording(read(tmp_path, folds=5), made)


@pytest.mark.parametrize("seed", range(5))
def test_the_time_between_two_names_is_the_calendars(seed):
    seconds = np.random.default_rng(seed).integers(10**8, size=2)
    names = pd.to_datetime(1.6e9 + seconds, unit="s").strftime("site7_%Y%m%d_%H%M%S")
    assert clock_time(names[1]) - clock_time(names[0]) == seconds[1] - seconds[0]


def test_a_clock_alone_makes_no_groups(tmp_path):
    name = clock("%Y%m%d_%H%M%S")
    for n in range(40):
        piece(tmp_path / "ab"[n // 5 % 2] / f"{name(n // 5, n % 5)}.wav", n, 0)
    assert read(tmp_path).train["source"].is_unique


@pytest.mark.parametrize("sizes", [(90, *[4] * 7), (50, 50, *[3] * 6)])
def test_pieces_are_grouped_when_a_recording_has_most_of_them(tmp_path, sizes):
    made = recorded(tmp_path, "s{}_{:03}".format, sizes)
    assert_grouped_by_recording(read(tmp_path, folds=5), made)


def test_a_name_that_holds_the_true_class_of_wrong_labels_is_no_group(tmp_path):
    rows = [(f"kind{n % 6}_{n}.wav", (n + (n % 7 == 0)) % 6) for n in range(90)]
    for n, (name, _) in enumerate(rows):
        piece(tmp_path / name, n % 6, n)
    write_rows(tmp_path / "labels.csv", ("fname", "label"), *rows)
    assert read(tmp_path).train["source"].is_unique


@pytest.mark.parametrize(
    ("name", "other", "options"),
    [
        ("s{}_{:03}".format, "s{}_{:03}".format, {}),
        ("s{}_{:03}".format, "s{}".format, {}),
        ("x_{}_{:03}".format, "y_{}_{:03}".format, {}),
        ("take{1}_who{0}".format, "who{}_night_{}".format, {}),
        ("{}_{:03}".format, "{}_{:03}".format, {"pattern": "<group>_<piece>"}),
        ("{}_{:03}".format, "{}".format, {"pattern": "<group>_<piece>"}),
        (clock("%Y%m%d_%H%M%S"), clock("%Y%m%d_%H%M%S"), {}),
    ],
)
@pytest.mark.parametrize("kind", ["test", "unlabelled"])
def test_no_held_out_recording_is_pseudo_labelled(tmp_path, name, other, options, kind):
    data = tmp_path / "data"
    made = recorded(data / "train", name)
    more = {str(data / kind / f"{other(r, 5)}.wav"): r for r in range(9)}
    for path, recording in more.items():
        piece(data / path, recording, 5)
    if kind == "unlabelled":
        clips(data, "test/other.wav")
    read(data, **options).save(out := tmp_path / "out")
    dataset = Dataset.load(out)
    for fold, rows in dataset.train.groupby("fold"):
        held_out = {made[path.removeprefix("train/")] for path in rows["path"]}
        chosen = teachers(dataset, fold).clips()
        assert {more[path] for path in chosen.paths} == set(range(9)) - held_out


def test_test_clips_get_the_groups_found_in_training_names(tmp_path):
    recorded(tmp_path / "train", "s{}_{:03}".format)
    clips(tmp_path, "test/s1_900.wav", "test/s20_000.wav", "test/s20_001.wav", "test/odd.wav")
    groups = read(tmp_path).test["group"].to_dict()
    assert groups == {"s1_900.wav": "s1", "s20_000.wav": "s20", "s20_001.wav": "s20", "odd.wav": ""}


@pytest.mark.parametrize("options", [{}, {"pattern": "<group>_<piece>"}])
def test_a_reviewed_recording_is_held_out_with_its_pieces(tmp_path, options):
    recorded(data := tmp_path / "data", "s{}_{:03}".format)
    for r in range(9):
        piece(tmp_path / "season" / f"s{r}.wav", r, 99, seconds=1)
    path = tmp_path / "season/review.csv"
    write_rows(path, REVIEW, *[(f"s{r}.wav", 0, 0.5, "a", "yes") for r in range(9)])
    before, train = (
        read(data, 5, **options).train,
        read(data, 5, reviews=str(path), **options).train,
    )
    assert train["fold"][before.index].equals(before["fold"]) and not train["excluded"].any()
    recording = train["path"].str.extract(r"/s(\d)")[0]
    assert len(train) == 49 and train["source"].nunique() == 9
    assert (train.groupby(recording)[["source", "fold"]].nunique() == 1).all(axis=None)


def test_a_review_of_a_recording_with_pieces_in_several_folds_is_not_trained_on(tmp_path):
    data = beeps(tmp_path / "data", 4)
    for path in list(data.iterdir()):
        path.rename(data / f"{'s2' if path.stem == '3' else 's1'}_00{path.name}")
    clips(tmp_path / "season", "s1.wav", "s2.wav")
    path = tmp_path / "season/review.csv"
    write_rows(path, REVIEW, ("s1.wav", 0, 0.04, "low", "no"), ("s2.wav", 0, 0.04, "low", "yes"))
    dataset = read(data, 4, reviews=str(path))
    train = dataset.train
    assert train.index[train["excluded"] == 1].tolist() == ["s1.wav"]
    assert train.at["s2.wav", "source"] == train.at["s2_003.wav", "source"]
    assert "data.pattern" in dataset.notes[-1]


def test_test_soundscapes_are_pseudo_labelled_by_windows(tmp_path):
    data, rows = tones(tmp_path / "data", tests=0), []
    for name, seconds in {"long": 20, "short": 10}.items():
        write_wav(data / "test_soundscapes" / f"{name}.wav", tone(500, seconds), 16000)
        rows += [(f"{name}_{end}", 0, 0, 0) for end in range(5, seconds + 1, 5)]
    write_rows(data / "sample_submission.csv", ("row_id", "high", "low", "mid"), *rows)
    dataset = read(data)
    own = teachers(dataset, 1, tmp_path)
    chosen, scores = own.clips(), np.random.default_rng(0).random((6, 3))
    assert chosen.starts.tolist() == [0, 5, 10, 15, 0, 5] and set(chosen.seconds) == {5}
    train = dataset.split(dataset.train, 16000)
    added = with_pseudo_labels(train, dataset, own.save(chosen, scores, "p.csv"))[len(train) :]
    assert added.targets == pytest.approx(scores, abs=1e-5)
    assert list(added.names) == list(chosen.names) and not set(added.groups) & set(train.groups)
