"""The EDA notebook's energy by frequency."""

import nbformat
import pytest
from helpers import ROOT, read, tone

from earmark.readers.demo import write_wav

PITCHES = {"bat": (110_000, 384_000), "heart": (50, 4000), "whistle": (1000, 44_100)}


def test_each_class_is_measured_at_its_own_rate(tmp_path):
    for name, (hertz, rate) in PITCHES.items():
        for seed in range(2):
            samples = 0.3 + tone(hertz, 0.5, rate, seed)
            write_wav(tmp_path / name / f"{name}{seed}.wav", samples, rate)
    names = {"dataset": read(tmp_path, columns={"group": ""})}
    cells = nbformat.read(ROOT / "notebooks/01_eda.ipynb", 4).cells
    for cell in cells:
        if "import earmark" in cell.source or "def band_shares" in cell.source:
            exec(cell.source, names)
    for name, (hertz, _) in PITCHES.items():
        assert names["energy"].loc[name].idxmax() == pytest.approx(hertz, rel=0.15)
    assert names["in_range"].tolist() == pytest.approx([0, 0, 1], abs=0.02)
    assert names["outside"] == ["bat", "heart"]
