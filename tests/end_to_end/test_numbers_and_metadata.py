"""Two numeric targets, of which only the metadata explains one, from a run to an export."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import assert_clean, earmark, tone

from earmark.readers.demo import write_wav
from earmark.system.files import read_json

RECIPE = """folds: 2
data: {metadata: [site]}
members:
  forest: {notebook: 06_train_mfcc_forest, trees: 30, coefficients: 4}
"""


def test_a_run_on_numbers_with_metadata(tmp_path):
    data, out, random = tmp_path / "data", tmp_path / "out", np.random.default_rng(0)
    names = pd.Index([f"{number}.wav" for number in range(90)], name="fname")
    rows = pd.DataFrame({"hertz": random.uniform(300, 3000, 90).round(1)}, names)
    rows["site"], rows["note"] = random.choice(["north", "south"], 90), "-"
    rows["depth"] = np.where(rows["site"] == "north", -40, 40) + random.normal(size=90).round(1)
    for number, (name, hertz) in enumerate(rows["hertz"].items()):
        write_wav(data / name, tone(hertz, seed=number), 16000)
    rows[:80].to_csv(data / "train.csv")
    rows[80:][["site"]].to_csv(data / "test.csv")
    (rows[80:][["depth", "hertz"]] * 0).to_csv(sample := data / "sample_submission.csv")
    (recipe := tmp_path / "recipe.yaml").write_text(RECIPE)
    command = ("run", recipe, "--data", data, "--out", out, "--jobs", 1)

    assert "RMSE" in earmark(*command)
    oof = pd.read_csv(out / "ensemble/oof.csv", index_col="fname")
    errors = (oof - rows[list(oof)]).dropna().pow(2).mean() ** 0.5
    assert (errors < 0.8 * rows[["depth", "hertz"]].std())[list(oof)].all()
    metrics = read_json(out / "metrics.json")
    assert metrics["blends"].popitem()[1]["rmse"] == pytest.approx(errors.mean(), rel=1e-4)
    for name in ("01_eda", "16_number_analysis"):
        assert_clean(out / "notebooks" / f"{name}.ipynb")

    assert "--metadata TABLE" in earmark("predict", out, data / "80.wav", ok=False)
    earmark("export", out, model := tmp_path / "model")
    options = ["--like", sample, "--csv", tmp_path / "again.csv", "--metadata", data / "test.csv"]
    subprocess.run([sys.executable, model / "predict.py", data, *options], check=True)
    first, again = (pd.read_csv(p, index_col=0) for p in (out / "submission.csv", options[3]))
    pd.testing.assert_frame_equal(first, again, rtol=0.02, atol=0.5)

    rows[:80].assign(note="edited").to_csv(data / "train.csv")
    assert "to do" not in earmark(*command, "--dry-run")
    rows[80:].assign(site="south")[["site"]].to_csv(data / "test.csv")
    assert "1  to do" in earmark(*command, "--dry-run")
