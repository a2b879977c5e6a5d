"""Accuracy studies on the sets in EARMARK_TEST_DATA: `make study NAME=ablation|noise|mixtures`."""

import shutil
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import dataset, earmark, real_sets
from earmark.data.demo import write_wav
from earmark.data.ingest.tables import write_table
from earmark.scoring import predictions
from earmark.system.files import read_json

HOME = Path("outputs/studies")
SHORT = {"steps_per_clip": 1, "members.fine": "null"}  # one network, at about a fifth of its length


def run(recipe, data, out, changes):
    settings = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    earmark("run", recipe, "--data", data, "--out", HOME / out, *settings)
    return HOME / out


def accuracy(out, truth):
    oof = predictions.read(out / "ensemble" / "oof.csv")
    return f"{100 * (oof.idxmax(axis=1) == truth.loc[oof.index]).mean():.1f}"


def ablation(data, name):
    truth = dataset(data).train["label"]
    without = {"nothing": {}, "mixup": {"mixup_alpha": 0}, "heads": {"heads": 1}}
    without |= {"gates": {"squeeze_excite": "false"}, "balance": {"balanced": "false"}}
    without |= {"muon": {"optimiser": "adam"}, "refit": {"refit_heads": "false"}}
    for part, change in without.items():
        out = run(
            "scratch", data, f"{name}-scratch" + f"-without-{part}" * bool(change), SHORT | change
        )
        print(name, "without", part, accuracy(out, truth), flush=True)


def with_noise(data, folder, seed):
    """60% of the clips become unverified, and 30% of those get a wrong label."""
    clean, random = dataset(data), np.random.default_rng(seed)
    rows = clean.train.assign(verified=1)
    unverified = random.permutation(rows.index.to_numpy(object))[: round(0.6 * len(rows))]
    wrong = unverified[: round(0.3 * len(unverified))]
    rows.loc[unverified, "verified"] = 0
    rows.loc[wrong, "label"] = [
        random.choice([c for c in clean.classes if c != old]) for old in rows["label"][wrong]
    ]
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "audio").symlink_to(clean.root / "audio")
    rows[["fname", "label", "verified", "fold"]].to_csv(folder / "train.csv", index=False)
    return clean.train["label"], set(wrong)


def noise(data, name, recipes=("quick", "scratch")):
    """Three draws of wrong labels for quick, and one for the slower scratch."""
    plain = {"vet_labels": "false"}
    masked = {"mask_ratio": 0.8, "refit_heads": "false"}  # a refit would learn what was masked
    methods = {"plain": plain, "vetted": {}, "mask": plain | masked}
    for recipe in recipes:
        length, seeds = ({}, range(3)) if recipe == "quick" else (SHORT, range(1))
        clean = run(recipe, data, f"{name}-{recipe}", length)
        print(name, recipe, "clean", accuracy(clean, dataset(data).train["label"]), flush=True)
        for seed, method in product(seeds, list(methods)[: 2 if recipe == "quick" else 3]):
            noisy = HOME / "data" / f"{name}-noisy-{seed}"
            truth, wrong = with_noise(data, noisy, seed)
            out = run(recipe, noisy, f"{name}-{recipe}-{method}-{seed}", length | methods[method])
            first = set(pd.read_csv(out / "suspects.csv")["fname"][: len(wrong)])
            found = f"{len(first & wrong)} of the first {len(wrong)} suspects are wrong"
            print(name, recipe, method, seed, accuracy(out, truth), found, flush=True)


def mixtures(data, name):
    """Clips of one to three real sounds, mixed only within a fold so that none is met twice."""
    clean, random, folder = (
        dataset(data, 32000),
        np.random.default_rng(0),
        HOME / "data" / f"{name}-mixed",
    )
    shutil.rmtree(folder, ignore_errors=True)
    table = []
    for fold, rows in clean.train.groupby("fold"):
        split = clean.split(rows, 32000)
        for index in range(len(rows)):
            chosen = [index, *random.choice(len(rows), random.integers(3))]
            parts = [split.wave(row).normalised(0, 160000) for row in chosen]
            mixed = sum(np.pad(part, (0, 160000 - len(part))) for part in parts) / 3
            write_wav(folder / f"{fold}-{index}.wav", mixed, 32000)
            table.append((f"{fold}-{index}.wav", ",".join(rows["label"].iloc[chosen]), fold))
    write_table(folder / "train.csv", ["fname", "labels", "fold"], table)
    scores = read_json(run("best", folder, f"{name}-mixtures", SHORT) / "metrics.json")
    print(
        name,
        {k: round(v["lwlrap"], 3) for k, v in (scores["members"] | scores["blends"]).items()},
        flush=True,
    )


if __name__ == "__main__":
    study = {"ablation": ablation, "noise": noise, "mixtures": mixtures}[sys.argv[1]]
    for data in sys.argv[2:] or real_sets():
        study(data, Path(data).name)
