"""Groups that are given, found, or shared with a pretraining corpus."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import clips, read, tone, write_rows

from earmark.data import group_search, summary
from earmark.data.dataset import Dataset
from earmark.data.folds import assign_folds
from earmark.errors import EarmarkError
from earmark.evaluation.targets import target_of
from earmark.readers.demo import write_wav
from earmark.readers.reading import as_source

WORDS = {"up": 400, "go_left": 900, "down": 2000}


def spoken(folder, name, speakers=6, takes=3):
    """Each word is a pitch, and each speaker a hum and a colour of noise. Gives the speakers."""
    random, made = np.random.default_rng(0), {}
    for speaker in range(speakers):
        colour, hum = random.normal(size=12), random.uniform(2500, 7000)
        for word, hertz in WORDS.items():
            for take in range(takes):
                noise = np.convolve(random.normal(size=4800), colour, "same")
                samples = tone(hertz, seed=len(made)) / 2 + tone(hum) / 4 + noise / 100
                path = name.format(word=word, who=speaker, take=take, n=len(made))
                write_wav(folder / path, samples, 16000)
                made[path] = (word, speaker)
    return made


def folds_of_speakers(dataset, made):
    train = dataset.train
    return train["fold"].groupby([made[path][1] for path in train["path"]]).nunique()


@pytest.mark.parametrize(
    "name",
    [
        "{word}/{word}_s{who}_take{take}.wav",
        "{word}/spk{who}take{take}.wav",
        "{word}/{n}-{who}.wav",
        "{word}/{who}c0ffee{who}_nohash_{take}.wav",
        "{word}/speaker{who}/{n}.wav",
        "speaker{who}/{word}/{take}.wav",
    ],
)
def test_a_speaker_in_the_path_stays_in_one_fold(tmp_path, name):
    made = spoken(tmp_path, name)
    dataset = read(tmp_path, folds=5)
    assert dataset.classes == sorted(WORDS) and folds_of_speakers(dataset, made).max() == 1
    assert "(6 groups)" in summary.summary(dataset)["folds"]
    assert "data.columns.group=''" in " ".join(summary.remarks(dataset))
    assert read(tmp_path, folds=5).fingerprint == dataset.fingerprint
    assert folds_of_speakers(read(tmp_path, folds=5, columns={"group": ""}), made).min() > 1


def test_a_group_may_take_two_parts_of_the_name(tmp_path):
    made = spoken(tmp_path, "{n}.wav", speakers=9)
    moved = {}
    for n, (path, (word, who)) in enumerate(made.items()):
        moved[new := f"{word}/site{who // 3}_day{who % 3}_{n}.wav"] = word, who
        (tmp_path / word).mkdir(exist_ok=True)
        (tmp_path / path).rename(tmp_path / new)
    dataset = read(tmp_path, folds=5)
    assert folds_of_speakers(dataset, moved).max() == 1 and dataset.train["source"].nunique() == 9


def test_an_unused_column_is_found_and_given_folds_are_kept(tmp_path):
    made = spoken(tmp_path, "{n}.wav")
    rows = [(path, word, n % 3, f"u{who}") for n, (path, (word, who)) in enumerate(made.items())]
    write_rows(tmp_path / "t.csv", ("fname", "label", "take", "uploader"), *rows)
    folds = summary.summary(read(tmp_path, folds=5))["folds"]
    assert folds == "5, stratified by label, grouped by uploader (6 groups)"
    given = read(tmp_path, columns={"fold": "take"})
    assert given.train["fold"].to_dict() == {row[0]: row[2] for row in rows}
    assert given.train["source"].is_unique and "may be too high" in given.notes[-1]


@pytest.mark.parametrize(("speakers", "folds", "count"), [(3, 3, 3), (2, 5, 18)])
def test_few_speakers_give_fewer_folds_or_a_warning(tmp_path, speakers, folds, count):
    spoken(tmp_path, "{word}/s{who}_{n}.wav", speakers, takes=9 // speakers + 2)
    dataset = read(tmp_path, folds=5)
    assert len(dataset.folds) == folds and "sound alike" in dataset.notes[-1]
    assert dataset.train["source"].nunique() >= count


def test_a_take_a_serial_number_and_the_label_are_no_groups(tmp_path, monkeypatch):
    spoken(tmp_path / "takes", "{word}/{word}_{n}_take{take}.wav")
    assert read(tmp_path / "takes").train["source"].is_unique
    spoken(tmp_path / "serial", "{word}/{word}_{n}.wav")
    monkeypatch.setattr(group_search, "timbres", None)  # with no candidate, nothing is measured
    dataset = read(tmp_path / "serial")
    assert dataset.train["source"].is_unique and not summary.remarks(dataset)


@pytest.mark.parametrize("seed", range(20))
def test_values_that_mean_nothing_are_never_taken_for_groups(seed):
    random = np.random.default_rng(seed)
    count = random.integers(20, 900)
    classes = np.arange(count) % random.integers(2, 10)
    features = random.normal(size=(count, 30)) + 3 * random.normal(size=(10, 30))[classes]
    values = {str(k): pd.Series(random.integers(k, size=count).astype(str)) for k in (2, 5, 40)}
    found = group_search.find_leaks(
        values, classes, np.arange(count), lambda rows: features[rows], 5
    )
    assert found == ([], [])


def test_pieces_are_found_in_a_sample_of_a_large_set():
    random, measured = np.random.default_rng(0), []
    recording = np.arange(20_000) // 4
    paths = [f"rec{r}_{n % 4}.wav" for n, r in enumerate(recording)]
    table = pd.DataFrame({"path": paths, "label": (recording % 200).astype(str), "seconds": 1})
    features = random.normal(size=(5000, 30))[recording] + random.normal(size=(20_000, 30)) / 2

    def timbres(rows):
        measured.extend(rows)
        return features[rows]

    _, possible = group_search.candidates(SimpleNamespace(extras={}, classes=[]), table)
    found, _ = group_search.find_leaks(possible, recording % 200, np.arange(20_000), timbres, 5)
    assert [likeness.name for likeness in found] == ["part 1 of the file name"]
    assert len(measured) <= group_search.SAMPLE


def labelled(folder, header, rows):
    names = [f"{n}.wav" for n in range(len(rows))]
    clips(folder, *names)
    rows = [(name, *row) for name, row in zip(names, rows, strict=True)]
    write_rows(folder / "labels.csv", ["fname", *header.split()], *rows)
    return folder


def test_a_group_that_is_a_kind_of_sound_is_ignored(tmp_path):
    kinds = {"dog": "animal", "cat": "animal", "rain": "water", "sea": "water"}
    dataset = read(labelled(tmp_path, "label group", [*kinds.items()] * 5), folds=5)
    assert (pd.crosstab(dataset.train["label"], dataset.train["fold"]) == 1).all(axis=None)
    assert "kinds" in dataset.notes[0]
    rows = [(*pair, n) for n in range(5) for pair in kinds.items()]
    assert read(labelled(tmp_path, "label group speaker", rows)).grouped_by == "speaker"
    with pytest.raises(EarmarkError, match="Each class has only one recording_id"):
        read(labelled(tmp_path, "label recording_id", [*kinds.items()] * 5))


@pytest.mark.parametrize("given", [False, True])
def test_a_class_in_one_group_is_named_and_not_scored(tmp_path, given):
    rows = [
        (c, "r" if c == "rain" else f"{c}{n}", n % 2) for c in ("dog", "rain") for n in range(4)
    ]
    folder = labelled(tmp_path, "label recording_id fold", rows)
    dataset = read(folder, columns={} if given else {"fold": ""})
    assert dataset.learnable.tolist() == ["0.wav", "1.wav", "2.wav", "3.wav"]
    assert dataset.unscorable == ["rain"]
    assert any("can't be scored" in line and "rain" in line for line in summary.remarks(dataset))


@pytest.mark.parametrize(("sound", "copies"), [(np.zeros(800), 2), (tone(1000), 6)])
def test_silence_and_placeholders_join_no_speakers(tmp_path, sound, copies):
    labelled(tmp_path, "label speaker_id", [(c, f"s{n}") for c in "abc" for n in range(6)])
    for n in range(copies):
        write_wav(tmp_path / f"{n}.wav", sound, 16000)
    folds = summary.summary(read(tmp_path, folds=5))["folds"]
    assert folds == "5, stratified by label, grouped by speaker_id (6 groups)"


@pytest.mark.parametrize("seed", range(30))
def test_every_fold_has_clips_and_every_class_is_spread(seed):
    random = np.random.default_rng(seed)
    sizes = random.geometric(random.uniform(0.05, 1), random.integers(5, 30))
    group = np.repeat(np.arange(len(sizes)), sizes)
    label = random.integers(3, size=len(sizes))[group]
    verified = random.random(len(group)) < random.choice([0.5, 1])
    folds = assign_folds(np.eye(3)[label], verified, group, 5)
    assert set(folds) == {1, 2, 3, 4, 5}
    assert all(len(set(folds[group == g])) == 1 for g in set(group))
    assert all(len(set(folds[label == c])) > 1 for c in set(label) if np.ptp(group[label == c]))


def corpus_of(folder, header, values):
    for n in range(len(values)):
        write_wav(folder / f"{n}.wav", tone(2000 + n, 0.05), 16000)
    rows = [(f"{n}.wav", "xy"[n % 2], value) for n, value in enumerate(values)]
    write_rows(folder / "labels.csv", ("fname", "label", header), *rows)
    return read(folder)


@pytest.mark.parametrize("header", ["freesound_id", "src_file"])
@pytest.mark.parametrize("ignored", [False, True])
def test_a_corpus_loses_other_excerpts_of_the_targets_recordings(tmp_path, header, ignored):
    rows = [("ab"[n % 2], n, "train" if n < 4 else "test") for n in range(5)]
    folder = labelled(tmp_path / "target", "label freesound_id split", rows)
    target = read(folder, columns={"group": ""} if ignored else {})
    kept = as_source(corpus_of(tmp_path / "corpus", header, [n // 2 for n in range(30)]), target)
    assert sorted(set(map(int, kept.clips["group"]))) == list(range(5, 15))
    assert "10 of the pretraining corpus's 30 clips" in kept.notes[0] and header in kept.notes[0]


def test_each_tables_own_counter_matches_nothing_or_is_explained(tmp_path):
    rows = [("ab"[n % 2], n // 2) for n in range(24)]
    target = read(labelled(tmp_path / "target", "label speaker_id", rows))
    assert len(as_source(corpus_of(tmp_path / "a", "recording_id", range(12)), target).clips) == 12
    with pytest.raises(EarmarkError, match="equal values of speaker mean different things"):
        as_source(corpus_of(tmp_path / "b", "speaker", range(12)), target)


def test_a_clip_table_of_format_1_keeps_its_fingerprint(tmp_path):
    dataset = replace(read(labelled(tmp_path / "d", "label", ["a", "b"] * 3)), level="peak")
    dataset.save(out := tmp_path / "out")
    dataset.clips.loc[:, :"problem"].to_csv(out / "clips.csv", index=False)
    again = Dataset.load(out)
    assert again.fingerprint == dataset.fingerprint and (again.clips["group"] == "").all()


def test_a_rare_label_takes_no_other_label_out_of_the_score(tmp_path):
    rows = [(cell, n % 2) for n, cell in enumerate(["dog,owl", "dog", "cat", "cat,dog"])]
    dataset = read(labelled(tmp_path, "labels fold", rows))
    truth = target_of(dataset)
    assert dataset.unscorable == ["owl"] and len(truth.rows) == 4
    assert dict(zip(dataset.classes, truth.targets.sum(axis=0), strict=True)) == {
        "cat": 2,
        "dog": 3,
        "owl": 0,
    }
