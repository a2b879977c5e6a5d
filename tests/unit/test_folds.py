import shutil

import numpy as np
import pytest
from helpers import clips, read, tones, write_rows

from earmark.data import summary
from earmark.data.folds import assign_folds, linked
from earmark.errors import EarmarkError
from earmark.experiment import Experiment
from earmark.fold import Fold
from earmark.readers.reading import as_source
from earmark.training.cell_log import CellLog


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_even_by_label_and_verification(seed):
    random = np.random.default_rng(seed)
    labels, verified = random.choice(4, 203, p=[0.7, 0.2, 0.08, 0.02]), random.random(203) < 0.4
    folds = assign_folds(np.eye(4)[labels], verified, range(203), 5)
    for label in range(4):
        for rows in (labels == label, (labels == label) & verified):
            assert np.ptp(np.bincount(folds[rows], minlength=6)[1:]) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_together_and_several_labels_spread(seed):
    random = np.random.default_rng(seed)
    targets, groups = (
        (random.random((500, 6)) < [0.5, 0.3, 0.2, 0.1, 0.05, 0.03]) * 1.0,
        random.integers(300, size=500),
    )
    folds = assign_folds(targets, np.ones(500, bool), groups, 5)
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    shares = np.array([targets[folds == fold].sum(axis=0) for fold in range(1, 6)]) / targets.sum(
        axis=0
    )
    assert np.abs(shares - 0.2).max() < 0.12


def test_groups_are_linked_through_either_key():
    assert linked(["a", "a", "", "", "b"], ["1", "2", "2", "3", "4"]).tolist() == [
        0,
        0,
        0,
        1,
        2,
    ]


def test_duplicates_are_reported_and_never_trained_on_when_held_out(tmp_path):
    clips(tmp_path, "a.wav", "b.wav", "c.wav", "d.wav", "test/other.wav")
    for copy in ("twin.wav", "test/leak.wav"):
        shutil.copy(tmp_path / "a.wav", tmp_path / copy)
    rows = [
        ("a.wav", "x", 1),
        ("b.wav", "y", 1),
        ("c.wav", "x", 2),
        ("d.wav", "y", 2),
        ("twin.wav", "y", 2),
    ]
    write_rows(tmp_path / "train.csv", ("fname", "label", "fold"), *rows)
    given = read(tmp_path)
    assert summary.duplicates(given)["concern"].tolist() == [
        "straddle folds, carry different labels, also in the test set"
    ]
    assert Fold(
        Experiment(tmp_path, given, CellLog({})), "m", 1, 16000, 0
    ).train.names.tolist() == [
        "c.wav",
        "d.wav",
    ]
    folds = read(tmp_path, columns={"fold": ""}).train["fold"]
    assert folds["a.wav"] == folds["twin.wav"]


def test_a_review_changes_training_alone(tmp_path):
    data = tones(tmp_path / "data")
    write_rows(data / "test.csv", ("fname", "label"), ("t0.wav", "low"))
    write_rows(tmp_path / "fix.csv", ("fname", "label", "suggested"), ("0.wav", "low", "HIGH"))
    write_rows(tmp_path / "drop.csv", ("fname",), ("1.wav",))
    dataset = read(
        data, corrections=str(tmp_path / "fix.csv"), exclusions=str(tmp_path / "drop.csv")
    )
    both = [Fold(Experiment(tmp_path, dataset, CellLog({})), "m", k, 16000, 0) for k in (1, 2)]

    def labels(part):
        splits = [getattr(fold, part) for fold in both]
        return {
            n: dataset.classes[t.argmax()]
            for s in splits
            for n, t in zip(s.names, s.targets, strict=True)
        }

    assert labels("train")["0.wav"] == "high" and "1.wav" not in labels("train")
    assert labels("held_out")["0.wav"] == "low" and "1.wav" in labels("held_out")
    assert not both[0].test.targets.any()
    write_rows(tmp_path / "fix.csv", ("fname", "suggested"), ("0.wav", "hihg"), ("gone.wav", "low"))
    with pytest.raises(EarmarkError, match=r"(?s)line 2.*Did you mean 'high'.*line 3.*'gone.wav'"):
        read(data, corrections=str(tmp_path / "fix.csv"))


def test_the_validation_split_is_apart_and_takes_no_last_clip(tmp_path):
    dataset = read(tones(tmp_path, each=10))
    rows = dataset.train
    train = dataset.split(rows[(rows["label"] != "low") | (rows["fname"] == "0.wav")], 16000)
    run = Fold(Experiment(tmp_path, dataset, CellLog({})), "m", 1, 16000, 0)
    vars(run)["train"] = train
    rest, chosen = run.validation_split(0.2)
    assert len(chosen) == 4 and not set(rest.names) & set(chosen.names) and "0.wav" in rest.names


def test_a_source_corpus_loses_the_targets_clips(tmp_path):
    target, corpus = read(tones(tmp_path / "a", each=2)), read(tones(tmp_path / "b", each=8))
    kept = as_source(corpus, target).clips
    assert len(kept) == 18 and not set(kept["audio_id"]) & set(target.clips["audio_id"])
    with pytest.raises(EarmarkError, match="not in the data itself"):
        as_source(corpus, corpus)
