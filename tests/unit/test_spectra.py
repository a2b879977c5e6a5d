import numpy as np
import pytest
from helpers import read, tone

from earmark.readers.demo import write_wav

PITCHES = {"bat": (110_000, 384_000), "heart": (50, 4000), "whistle": (1000, 44_100)}


def test_each_class_is_measured_at_its_own_rate(tmp_path):
    for name, (hertz, rate) in PITCHES.items():
        for seed in range(2):
            samples = 0.3 + tone(hertz, 0.5, rate, seed)
            write_wav(tmp_path / name / f"{name}{seed}.wav", samples, rate)
    dataset = read(tmp_path, columns={"group": ""})
    spectra = dataset.class_spectra()
    assert np.allclose(spectra.sum(axis=1), 1) and 170_000 < spectra.columns[-1] < 192_000
    for name, (hertz, _) in PITCHES.items():
        assert spectra.loc[name].idxmax() == pytest.approx(hertz, rel=0.15)
    assert spectra.loc[:, 125:7500].sum(axis=1).tolist() == pytest.approx([0, 0, 1], abs=0.02)

    for path in (tmp_path / "bat").iterdir():
        path.unlink()
    assert dataset.class_spectra().index.tolist() == ["heart", "whistle"]
