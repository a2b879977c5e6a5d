"""`make study NAME=label_noise`: what vetting saves when labels are wrong, on the sets in EARMARK_TEST_DATA."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import dataset, earmark, real_set
from earmark.evaluation import predictions


def accuracy(out, truth):
    oof = predictions.read(out / "ensemble" / "oof.csv")
    return f"{100 * (oof.idxmax(axis=1) == truth.loc[oof.index]).mean():.1f}"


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


def study(data, work):
    for seed in range(3):
        truth, wrong = with_noise(data, work / f"data{seed}", seed)
        for vetted in ("false", "true"):
            out = work / f"{seed}-{vetted}"
            earmark(
                "run",
                "quick",
                "--data",
                work / f"data{seed}",
                "--out",
                out,
                "--set",
                f"vet_labels={vetted}",
            )
            first = set(pd.read_csv(out / "suspects.csv")["fname"][: len(wrong)])
            found = f"{len(first & wrong)} of the first {len(wrong)} suspects are wrong"
            print(
                data.name, f"draw {seed}, vetted {vetted}:", accuracy(out, truth), found, flush=True
            )


if __name__ == "__main__":
    for name in ("esc10", "instruments"):
        with tempfile.TemporaryDirectory() as folder:
            study(real_set(name), Path(folder))
