"""Whole runs on data that could break or flatter a pipeline."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
from helpers import assert_clean, earmark, rows_of, tone, tones, write_rows

from earmark.data import labels
from earmark.readers.demo import write_wav
from earmark.system.files import read_json

NASTY = ["<img src=x onerror=alert(1)>", "$\\bad{$ **é** 犬", "=1+1 ../'\"[red]"]
BOTH = """folds: 2
members:
  dense: {notebook: 02_train_densenet, steps: 300, widths: [16], crop_samples: 4096, learning_rate: 0.02}
  vgg:
    notebook: 03_train_transfer
    mode: frozen
    widths: [4, 4, 8, 8, 16, 32]
    steps: 60
    batch_size: 8
    learning_rate: 0.02
    pretrain: {source: source}
"""


def chords(folder, count, seed):
    random, rows = np.random.default_rng(seed), [("fname", "labels")]
    for number in range(count):
        kinds = random.choice(3, random.integers(1, 3), replace=False)
        write_wav(
            folder / f"<b>{number}.wav",
            sum(tone(400 * 3**k, 1, seed=seed + number) for k in kinds) / 2,
            16000,
        )
        rows.append((f"<b>{number}.wav", labels.join(NASTY[k] for k in kinds)))
    write_rows(folder / "train.csv", *rows)


def test_several_labels_per_clip_and_text_that_stays_text(tmp_path):
    chords(tmp_path / "data", 40, 0)
    chords(tmp_path / "source", 20, 100)
    write_wav(tmp_path / "data/test/t.wav", tone(400, 1), 16000)
    (tmp_path / "r.yaml").write_text(BOTH)
    out = tmp_path / "out"
    assert NASTY[2] in earmark(
        "run", tmp_path / "r.yaml", "--data", tmp_path / "data", "--out", out
    )
    scores = read_json(out / "metrics.json")
    assert (
        scores["metric"] == "lwlrap" and min(m["lwlrap"] for m in scores["members"].values()) > 0.85
    )
    (row,) = rows_of(out / "submission.csv")
    assert (
        set(row) == {"fname", *NASTY} and max(NASTY, key=lambda name: float(row[name])) == NASTY[0]
    )
    for path in out.glob("notebooks/*.ipynb"):
        assert_clean(path)
    pages = "".join(path.read_text() for path in out.glob("report/*.html"))
    assert "&lt;img src=x" in pages and not re.search(r"<img src=x|<b>\d+\.wav", pages)


def test_two_classes_nothing_verified_and_odd_clips(tmp_path):
    data = tones(tmp_path / "data", ("yes", "no"), each=12, tests=2)
    write_wav(data / "audio/short.wav", tone(300, 0.02), 16000)
    write_wav(data / "audio/silent.wav", np.zeros(8000), 16000)
    write_wav(data / "test/silent-too.wav", np.zeros(10), 16000)
    for broken in ("audio/broken.wav", "test/broken-too.wav"):
        (data / broken).write_text("not audio")
    with (data / "train.csv").open("a") as file:
        file.write("short.wav,yes\nsilent.wav,no\nbroken.wav,no\n")
    changes = [
        "--set",
        "data.noisy=true",
        "--set",
        "logmel.steps=200",
        "--set",
        "vgg.steps=60",
        "--set",
        "batch_size=8",
        "--set",
        "vgg.vet_labels=true",
    ]
    text = earmark("run", "sketch", "--data", data, "--out", tmp_path / "out", *changes)
    assert "broken.wav (unreadable" in text and "broken-too.wav (unreadable" in text
    assert "broken.wav" in (tmp_path / "out/notebooks/01_eda.ipynb").read_text()
    guesses = {row["fname"]: row["label"] for row in rows_of(tmp_path / "out/submission.csv")}
    assert (len(guesses), guesses["t0.wav"], guesses["t1.wav"]) == (4, "yes", "no")
    test = pd.read_csv(tmp_path / "out/members/logmel-16000/test.csv", index_col=0)
    assert np.isfinite(test.to_numpy()).all() and abs(test.at["broken-too.wav", "yes"] - 0.5) < 0.05
    assert read_json(tmp_path / "out/metrics.json")["members"]["logmel-16000"]["accuracy"] > 0.85


EVERY_KIND = """folds: 2
data: {noisy: true}
members:
  dense: {notebook: 02_train_densenet, steps: 120, widths: [16, 32], crop_samples: 4096, mix: spectra, mixup_alpha: 0, vet_labels: true}
  vgg: {notebook: 03_train_transfer, steps: 40, batch_size: 16, validation_share: 0.2, validate_every: 10}
  ridge: {notebook: 07_train_probe, weights: y.pth, speech_trunks: []}
  mlp: &yamnet {notebook: 03_train_transfer, trunk: yamnet, weights: y.pth, mode: frozen, vet_labels: true, optimiser: adamw, learning_rate: 0.01}
  tuned: {<<: *yamnet, mode: finetune, steps: 12, batch_size: 16, optimiser: adamw, learning_rate: 0.001}
"""
LIVELY_YAMNET = """import sys, torch
from earmark.backbones.yamnet import Yamnet
torch.manual_seed(0)
net = Yamnet()
for _ in range(25):
    net(torch.randn(2, 15600) * torch.rand(2, 1)).detach()
torch.save(net.state_dict(), sys.argv[1])"""


def test_on_shuffled_labels_every_kind_of_member_is_at_chance(tmp_path):
    """Each clip has a pitch of its own, so a model trained on it could recall its label."""
    random, rows = np.random.default_rng(0), [("fname", "label")]
    for number, pitch in enumerate(np.geomspace(200, 6000, 120)):
        write_wav(tmp_path / f"data/{number}.wav", tone(pitch, seed=number), 16000)
        rows.append((f"{number}.wav", "abcd"[random.integers(4)]))
    write_rows(tmp_path / "data/train.csv", *rows)
    subprocess.run([sys.executable, "-c", LIVELY_YAMNET, tmp_path / "y.pth"], check=True)
    (tmp_path / "r.yaml").write_text(EVERY_KIND)
    earmark("run", tmp_path / "r.yaml", "--data", tmp_path / "data", "--out", tmp_path / "out")
    scores = read_json(tmp_path / "out/metrics.json")
    accuracies = [row["accuracy"] for row in (scores["members"] | scores["blends"]).values()]
    assert len(accuracies) == 6 and max(accuracies) < 0.25 + 3 * (0.25 * 0.75 / 120) ** 0.5
    assert not (tmp_path / "out/submission.csv").exists()


def test_quick_on_real_audio_with_wrong_labels(real, tmp_path, monkeypatch):
    from benchmarks.label_noise import accuracy, with_noise

    monkeypatch.setenv("EARMARK_WEIGHTS", str(real("EARMARK_TEST_WEIGHTS")))
    truth, wrong = with_noise(str(real("EARMARK_TEST_DATA", "esc10")), tmp_path / "data", seed=1)
    earmark("run", "quick", "--data", tmp_path / "data", "--out", tmp_path / "out")
    assert float(accuracy(tmp_path / "out", truth)) >= 97
    first = {row["fname"] for row in rows_of(tmp_path / "out/suspects.csv")[: len(wrong)]}
    assert len(first & wrong) >= 0.9 * len(wrong)
    for path in tmp_path.glob("out/notebooks/*.ipynb"):
        assert_clean(path)
