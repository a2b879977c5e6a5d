"""Small data sets, notebooks and commands for the tests."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np

from earmark.data.options import DataOptions
from earmark.readers.demo import write_wav
from earmark.readers.reading import read_dataset, read_layout

ROOT = Path(__file__).parents[1]
EARMARK = [sys.executable, "-m", "earmark"]


def tone(hertz, seconds=0.3, rate=16000, seed=0):
    t = np.arange(int(seconds * rate)) / rate
    return 0.5 * np.sin(2 * np.pi * hertz * t) + 0.02 * np.random.default_rng(seed).normal(
        size=len(t)
    )


def clips(folder, *names):
    """A different short sound under each name."""
    for seed, name in enumerate(names):
        write_wav(folder / name, tone(300 + seed, 0.05, seed=seed), 16000)


def write_rows(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def rows_of(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def tones(folder, labels=("low", "mid", "high"), each=8, tests=3):
    """Classes that differ in pitch, with a table and some test clips."""
    rows = [("fname", "label")]
    for number in range(each * len(labels)):
        kind = number % len(labels)
        write_wav(folder / "audio" / f"{number}.wav", tone(300 * 2**kind, seed=number), 16000)
        rows.append((f"{number}.wav", labels[kind]))
    write_rows(folder / "train.csv", *rows)
    for number in range(tests):
        write_wav(folder / "test" / f"t{number}.wav", tone(300 * 2**number, seed=999), 16000)
    return folder


def beeps(folder, recordings=6, length=0.3):
    """Recordings of eight high or low beeps in noise, each with its Audacity track."""
    for number in range(recordings):
        random, lines = np.random.default_rng(number), []
        samples = random.normal(0, 0.02, int(26 * length * 16000))
        for at, label in enumerate(random.permutation(["high", "low"] * 4)):
            start = (3 * at + random.uniform(0.5, 2)) * length
            sound = tone({"high": 1800, "low": 500}[label], length, seed=at)
            samples[int(start * 16000) :][: len(sound)] += sound
            lines.append(f"{start:.3f}\t{start + length:.3f}\t{label}\n")
        write_wav(folder / f"{number}.wav", samples, 16000)
        (folder / f"{number}.txt").write_text("".join(lines))
    return folder


def read(folder, folds=2, **options):
    options = DataOptions(**options)
    return read_dataset(read_layout(str(folder), options), options, fold_count=folds)


def earmark(*arguments, ok=True, **options):
    """Run the command, and give all that it printed."""
    done = subprocess.run(
        [*EARMARK, *map(str, arguments)], capture_output=True, text=True, timeout=500, **options
    )
    text = done.stdout + done.stderr
    assert (done.returncode == 0) == ok, text
    assert "Traceback" not in text, text
    return text


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def outputs_of(path):
    cells = json.loads(path.read_text())["cells"]
    return [output for cell in cells for output in cell.get("outputs", [])]


def assert_clean(path):
    """An executed notebook has pictures, and no error, warning or log noise."""
    outputs = outputs_of(path)
    assert [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert path.stat().st_size < 2e6


TOY_PARAMETERS = """out = ""
data = ""
member = ""
fold = 1
seed = 0
sample_rate = 16000
steps = 5
pause = 0.0
fault = ""
"""
TOY_CODE = """import os, sys, time
import numpy as np
import earmark as em

experiment = em.open_experiment(out, data, notebook=globals())
run = em.open_fold(experiment, member=member, fold=fold, sample_rate=sample_rate, seed=seed)
softmax = lambda z: np.exp(z - np.logaddexp.reduce(z, axis=1, keepdims=True))
features = lambda s: np.array([abs(np.fft.rfft(w.normalised(), 128)) / 30 for w in s.waves()])
x, w = features(run.train), np.zeros((65, len(run.classes)))

class Toy:
    def step(self, batch, rate, done):
        time.sleep(pause)
        if fault and fold == 1 and done > 0.5:
            exec(fault)
        errors = softmax(batch.inputs @ w) - batch.targets
        w[:] -= rate * batch.inputs.T @ errors
        return float(np.abs(errors).sum()), np.ones(len(errors), bool)
    parts, variables, seed = [], [], lambda self, seed: None
    state = lambda self: ([w.copy()], [])
    restore = lambda self, weights, optimiser=None: np.copyto(w, weights[0])

examples = lambda random: em.Batch(x[rows := random.choice(len(x), 4)], run.train.targets[rows], run.train.verified[rows], rows)
history = run.fit(Toy(), examples, em.Schedule(steps, 0.1, "cosine"), checkpoint_seconds=0)
scores = [softmax(features(s) @ w) for s in (run.held_out, run.test)]
run.finish(*scores, history=history)
"""


def toy_recipe(folder, code=TOY_CODE, display="1", prose="A toy."):
    """A recipe whose one member is a framework-free notebook that trains in a moment."""
    new = nbformat.v4.new_code_cell
    cells = [
        nbformat.v4.new_markdown_cell(prose),
        new(TOY_PARAMETERS, metadata={"tags": ["parameters"]}),
    ]
    cells += [new(code), new(display, metadata={"tags": ["display"]})]
    elsewhere = {
        "kernelspec": {"name": "another-environment", "display_name": "x", "language": "python"}
    }
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=elsewhere), folder / "toy.ipynb")
    (folder / "toy.yaml").write_text("folds: 2\nmembers:\n  toy: {notebook: toy.ipynb}\n")
    return folder / "toy.yaml"
