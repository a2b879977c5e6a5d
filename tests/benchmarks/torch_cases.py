"""Transfer learning against what one would write by hand. Each function has its own process."""

import itertools
import json
import os
import subprocess
import sys

import numpy as np

from benchmarks.common import dataset, earmark, real_sets, seconds, typical

WIDTHS, HIDDEN, BATCH, STEPS = [64, 128, 256, 512, 1024, 2048], [2048, 2048], 64, 200


def _folds():
    data = dataset(real_sets()[0], 16000)
    rows = data.train
    return [
        [data.split(rows[(rows["fold"] == k) == out], 16000) for out in (False, True)]
        for k in data.folds
    ]


def vgg_baseline(work):
    """Eight steps are timed and scaled up to all of them; scoring the folds is not counted."""
    import torch
    from torch import nn

    from earmark.training.batches import batches, draw_rows, wave_crops
    from earmark.transfer.vgg import Vgg

    folds = _folds()
    train, trunk = folds[0][0], Vgg(WIDTHS).eval()
    batch = batches(
        train, draw_rows(train, size=BATCH, balanced=False), wave_crops(train, samples=16000)
    )(np.random.default_rng(0))
    head = nn.Sequential(
        nn.Linear(2048, 2048),
        nn.ReLU(),
        nn.Linear(2048, 2048),
        nn.ReLU(),
        nn.Linear(2048, train.targets.shape[1]),
    )
    optimiser = torch.optim.SGD(head.parameters(), 0.01, momentum=0.9)

    def step():
        with torch.no_grad():
            embedded = trunk(torch.from_numpy(batch.inputs))
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(embedded), torch.from_numpy(batch.targets)).backward()
        optimiser.step()

    return {"s": typical(step, 8) * STEPS * len(folds), "scaled_from_steps": 8}


def vgg_earmark(work):
    """Cold: embedding every clip is counted, and so is scoring each fold."""
    from earmark.training import loop
    from earmark.training.batches import batches, draw_rows
    from earmark.training.schedule import Schedule
    from earmark.transfer.embeddings import Embeddings
    from earmark.transfer.fit import TorchLearner
    from earmark.transfer.model import Head, Model, classifier
    from earmark.transfer.trunks import open_trunk

    folds, trunk = _folds(), open_trunk("vgg", mode="scratch", sample_rate=16000, widths=WIDTHS)

    def all_folds():
        for train, held in folds:
            embeddings = Embeddings(trunk, described=False)
            embeddings.fill(train, held)
            network = classifier([2048, *HIDDEN, train.targets.shape[1]])
            examples = batches(
                train, draw_rows(train, size=BATCH, balanced=False), embeddings.crops(train)
            )
            learner, schedule = (
                TorchLearner(network, None, multilabel=False),
                Schedule(STEPS, 0.01, "cosine"),
            )
            loop.train(learner, examples, schedule, seed=0, folder=work, checkpoint_seconds=1e9)
            Model(trunk, Head(network, False, False, "mean"), embeddings).predict(held)

    return {"s": seconds(all_folds)}


PROBE = """
import sys, librosa, numpy as np, pandas as pd, torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from earmark.transfer.weights import locate
from earmark.transfer.yamnet import Yamnet

net = Yamnet().eval()
net.load_state_dict(torch.load(locate("yamnet").path), strict=False)

def embed(path):
    samples = librosa.load(path, sr=16000)[0]
    samples = torch.tensor(np.pad(samples, (0, max(15600 - len(samples), 0))))
    with torch.no_grad():
        return net(samples.unfold(0, 15600, 7680)).mean(0).numpy()

if sys.argv[1] == "file":
    sys.exit(embed(sys.argv[2]).size != 1024)
table = pd.read_csv(sys.argv[1] + "/train.csv")
x = np.stack([embed(f"{sys.argv[1]}/audio/{name}") for name in table.fname])
probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
print((cross_val_predict(probe, x, table.label, cv=PredefinedSplit(table.fold)) == table.label).mean())
"""


def probe_baseline(work):
    """The usual baseline: YAMNet's mean embedding, standardised, under logistic regression."""
    scores = {}

    def run():
        for data in real_sets():
            answer = subprocess.check_output([sys.executable, "-c", PROBE, data])
            scores[os.path.basename(data)] = float(answer)

    return {"s": seconds(run), "accuracy": scores}


def probe_earmark(work):
    """The whole `quick` command from a cold cache: eight notebooks and a report for each set."""
    outs = {data: work / os.path.basename(data) for data in real_sets()}
    spent = seconds(
        lambda: [earmark("run", "quick", "--data", d, "--out", o) for d, o in outs.items()]
    )
    scores = {
        o.name: json.loads((o / "metrics.json").read_text())["blends"]["fitted"]["accuracy"]
        for o in outs.values()
    }
    return {"s": spent, "accuracy": scores}


def _recording(work, length):
    """A `quick` experiment, and a 44.1 kHz recording of real clips end to end."""
    import soundfile

    if not (work / "long.wav").exists():
        earmark("run", "quick", "--data", real_sets()[0], "--out", work / "out")
        data = dataset(real_sets()[0], 44100)
        split = data.split(data.train, 44100)
        with soundfile.SoundFile(work / "long.wav", "w", 44100, 1) as file:
            for row in itertools.count():
                file.write(split.wave(row % len(split)).normalised(0, length * 44100 - file.frames))
                if file.frames >= length * 44100:
                    break
    return work / "long.wav"


def tag_baseline(work, length):
    """A script that only embeds the file with YAMNet, from a cold start."""
    command = [sys.executable, "-c", PROBE, "file", _recording(work, length)]
    return {"s": seconds(lambda: subprocess.run(command, check=True))}


def tag_earmark(work, length):
    recording = _recording(work, length)
    spent = seconds(
        lambda: earmark("predict", work / "out", recording, *["--timeline"] * (length > 60))
    )
    return {"s": spent, "times_real_time": round(length / spent, 1)}
