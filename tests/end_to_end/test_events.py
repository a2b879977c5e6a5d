"""From annotated recordings to a detector, its report, and a search."""

from dataclasses import replace

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import assert_clean, beeps, earmark, write_rows

import earmark as em
from earmark.evaluation.event_fitting import Fitter
from earmark.evaluation.event_metrics import matched
from earmark.evaluation.frame_scores import read_all
from earmark.inference.decode import blocks
from earmark.system.files import read_json

RECIPE = """folds: 2
members_from: quick
members:
  yamnet: null
  detector: {steps: 40, batch_size: 8, frames: 96}
  spectrum: {notebook: spectrum.ipynb}
blends:
  equal: {}
"""
PARAMETERS = 'out = ""\ndata = ""\nmember = ""\nfold = 1\nseed = 0\nsample_rate = 8000'
CLIP_CODE = """import numpy as np
import earmark as em

experiment = em.open_experiment(out, data, notebook=globals())
run = em.open_fold(experiment, member=member, fold=fold, sample_rate=sample_rate, seed=seed)
features = lambda clips: np.array([[1, *abs(np.fft.rfft(x[len(x) // 2 :][:64]))] for x in clips])
w = np.linalg.lstsq(features(wave.normalised() for wave in run.train.waves()), run.train.targets)[0]
run.finish(lambda clips: (features(clips) @ w).clip(0.02, 0.98))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A CNN and a notebook of clips, on six annotated recordings, a reviewed one and a bare one."""
    home = tmp_path_factory.mktemp("events")
    data = beeps(home / "data", recordings=8, length=1.0)
    (data / "6.txt").rename(home / "truth.txt")
    (data / "7.wav").rename(home / "7.wav")
    start, end, label = (data / "7.txt").read_text().split()[:3]
    (data / "7.txt").unlink()
    write_rows(
        home / "seen.csv",
        ("fname", "start", "end", "label", "verdict"),
        ("7.wav", start, end, label, "yes"),
    )
    new = nbformat.v4.new_code_cell
    cells = [new(PARAMETERS, metadata={"tags": ["parameters"]}), new(CLIP_CODE)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), home / "spectrum.ipynb")
    (home / "both.yaml").write_text(RECIPE)
    earmark(
        "run",
        "both.yaml",
        "--data",
        "data",
        "--out",
        "out",
        "--set",
        "data.reviews=seen.csv",
        cwd=home,
    )
    return home


def test_both_kinds_of_member_find_the_events(home):
    saved = read_json(home / "out/metrics.json")
    scores = {name: row["event F1"] for name, row in (saved["members"] | saved["blends"]).items()}
    assert len(scores) == 3 and min(scores.values()) > 0.85, scores
    assert saved["scored_on"] == "48 events in 6 recordings"
    found = pd.read_csv(home / "out/events/oof.csv")
    assert list(found) == ["fname", "start", "end", "label", "score"]
    assert set(found["fname"]) == {f"{number}.wav" for number in range(6)}


def assert_same_events(found, expected):
    """A blend interpolates its coarser member's frames. Where two windows meet, the stored frames
    mix both and a search uses one, which can move an edge by a frame of the finer member."""
    assert found["label"].tolist() == expected["label"].tolist()
    np.testing.assert_allclose(found[["start", "end"]], expected[["start", "end"]], atol=0.063)
    np.testing.assert_allclose(found["score"], expected["score"], atol=0.05)  # that frame counts


def test_a_search_finds_what_the_run_found_in_an_unannotated_recording(home):
    model = em.load(home / "out", trust_code=True)
    found = model.events(home / "data/6.wav").assign(fname="6.wav")
    saved = pd.read_csv(home / "out/events/test.csv")
    assert_same_events(found, saved)
    truth = pd.read_csv(home / "truth.txt", sep="\t", names=["start", "end", "label"])
    assert all(part["matched"].all() for part in matched(found, truth.assign(fname="6.wav")))


@pytest.mark.parametrize("threshold", [0.05, 0.3, 0.9])
def test_the_table_of_thresholds_is_what_a_search_finds(home, threshold):
    """The test recording's frame scores stand in for out-of-fold ones: a search gives just those."""
    analysis = em.open_analysis(str(home / "out"), notebook={}, kind="events")
    blend, seconds = analysis.blend(), analysis.dataset.test["seconds"]
    tracks = {k: read_all(own.folders("test"), "test") for k, own in analysis.members.items()}
    fitter = Fitter(tracks, seconds, analysis.dataset.events[:0], analysis.dataset.classes, 1)
    expected = replace(blend, fitter=fitter).search(threshold)
    model = em.load(home / "out", trust_code=True)
    found = model.events(home / "data/6.wav", threshold=threshold)
    assert_same_events(found, expected)


def test_a_long_quiet_recording_gives_its_events_and_silence_gives_none(home):
    model = em.load(home / "out", member="detector-16000")
    samples = np.concatenate([block.samples[:, 0] for block in blocks(home / "data/6.wav")])
    once, often = model.events(samples, 16000), model.events(np.tile(samples, 8) / 100, 16000)
    assert often["label"].tolist() == once["label"].tolist() * 8
    np.testing.assert_allclose(often["start"] % 26, np.tile(once["start"], 8), atol=0.4)
    assert model.events(np.zeros(80_000), 16000).empty


def test_the_notebooks_report_and_comparison_speak_of_events(home):
    for path in home.glob("out/notebooks/[01]*.ipynb"):
        assert_clean(path)
        assert "<audio" in path.read_text()
    index = (home / "out/report/index.html").read_text()
    assert "false alarms an hour" in index and "events/test.csv" in index and "submit" not in index
    assert "--threshold 0.3" in (home / "out/report/11_event_analysis.html").read_text()
    assert "within noise" in earmark("compare", home / "out", home / "out")
