"""Sweeps, pseudo-labels and the final fit, with a member that recalls whatever it was trained on."""

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import TOY_PARAMETERS, assert_clean, earmark, tone, write_rows

import earmark as library
from earmark.readers.demo import write_wav
from earmark.system.files import read_json

NEIGHBOUR = """import numpy as np
import earmark as em

run = em.open_fold(em.open_experiment(out, data, notebook=globals()), member=member, fold=fold, sample_rate=sample_rate, seed=seed)
pitch = lambda samples: np.abs(np.fft.rfft(samples)).argmax()
known, targets = np.array([pitch(w.normalised()) for w in run.train.waves()]), run.train.targets
print("TRAINED ON", len(known))
run.finish(lambda clips: 0.9 * targets[[np.abs(known - pitch(x)).argmin() for x in clips]] + 0.025)
"""
RECIPE = """folds: 2
final_fit: true
members:
  teacher: {notebook: neighbour.ipynb, sweep: {steps: [1, 2]}}
  student: {notebook: neighbour.ipynb, teachers: [teacher], pseudo: {rounds: 2}}
"""


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Random labels. Each test clip is a training clip's near twin, which would carry any leak."""
    folder, random = tmp_path_factory.mktemp("competing"), np.random.default_rng(0)
    rows = [(f"{n}.wav", "abcd"[random.integers(4)]) for n in range(80)]
    for number, (name, _) in enumerate(rows):
        for place, seed in (("audio", number), ("test", 100 + number)):
            write_wav(
                folder / "data" / place / f"{place[0] * (place == 'test')}{name}",
                tone(300 + 50 * number, seed=seed),
                16000,
            )
    write_rows(folder / "data/train.csv", ("fname", "label"), *rows)
    new = nbformat.v4.new_code_cell
    cells = [new(TOY_PARAMETERS, metadata={"tags": ["parameters"]}), new(NEIGHBOUR)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "neighbour.ipynb")
    (folder / "r.yaml").write_text(RECIPE)
    earmark("run", folder / "r.yaml", "--data", folder / "data", "--out", folder / "out")
    return folder


def test_on_shuffled_labels_students_stay_at_chance(work):
    scores = read_json(work / "out/metrics.json")["members"]
    assert list(scores) == [
        "teacher-16000-steps_1",
        "teacher-16000-steps_2",
        "student-16000",
        "student-16000-round2",
    ]
    assert max(row["accuracy"] for row in scores.values()) < 0.25 + 3 * (0.25 * 0.75 / 80) ** 0.5
    assert (
        "TRAINED ON 120"
        in (work / "out/notebooks/neighbour-student-16000-round2-fold1.ipynb").read_text()
    )
    assert_clean(work / "out/notebooks/09_pseudo_label-student-16000-fold1.ipynb")


def test_the_final_fit_is_trained_on_every_clip_and_is_what_predicts(work):
    truth = pd.read_csv(work / "data/train.csv", index_col=0)["label"].rename("t{}".format)
    submitted = pd.read_csv(work / "out/submission.csv", index_col=0)["label"]
    assert (submitted == truth[submitted.index]).all() and len(submitted) == 80
    tagger = library.load(work / "out", "teacher-16000-steps_1", trust_code=True)
    assert len(tagger.ensemble.networks) == 1
    assert (tagger.predict(work / "data/test").idxmax(axis=1)[truth.index] == truth).all()
    assert not list(work.glob("out/members/*/final/oof.csv"))


def test_a_sweep_is_shown_and_called_optimistic(work):
    assert "steps" in (work / "out/report/04_oof_analysis.html").read_text()
    assert "optimistic" in (work / "out/report/index.html").read_text()


def test_the_saved_recipe_is_done_and_a_teachers_change_reaches_its_students(work):
    command = [
        "run",
        work / "out/params.yaml",
        "--data",
        work / "data",
        "--out",
        work / "out",
        "--dry-run",
    ]
    assert "to do" not in earmark(*command)
    lines = earmark(*command, "--set", "teacher.pause=0.1").splitlines()
    assert [line.split()[0] for line in lines if line.endswith("done")] == ["01_eda"]
