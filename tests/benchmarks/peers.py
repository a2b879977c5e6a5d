"""The scripts that a user would write by hand: python peers.py KIND SET_OR_FILE [HEAD]

"yamnet" is the usual probe: the mean embedding under logistic regression. "tuned" is that with the
usual optimisations: one float32 ONNX graph, windows that don't overlap, and a thread for each
core. "whisper" is Whisper-tiny's layers, on the clip's own length, under ridge regression.
"""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import soxr


def load(path):
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, 16000)


def patches(samples, hop):
    samples = np.pad(samples, (0, max(15600 - len(samples), 0)))
    return np.lib.stride_tricks.sliding_window_view(samples, 15600)[::hop]


def yamnet():
    import torch

    from earmark.backbones.loading import open_trunk

    net = open_trunk("yamnet").to(memory_format=torch.channels_last).requires_grad_(False)
    return lambda x: torch.cat(
        [net(part) for part in torch.tensor(patches(x, 7680)).split(32)]
    ).numpy()


def tuned():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(os.environ["YAMNET_GRAPH"], options)
    return lambda x: session.run(["embedding"], {"samples": patches(x, 15600).copy()})[0]


def whisper():
    import torch

    from earmark.backbones.loading import open_trunk

    net = open_trunk("openai/whisper-tiny").requires_grad_(False)
    return lambda x: net.describe(torch.tensor(x[None, : 30 * 16000]))["features"].numpy()


def cross_validate(kind, embed, data, head):
    import pandas as pd
    from sklearn import linear_model, metrics, multiclass, pipeline, preprocessing

    table = pd.read_csv(data / "train.csv", keep_default_na=False)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        if kind != "tuned":
            sys.modules["torch"].set_num_threads(1)
        x = np.stack(
            list(pool.map(lambda name: embed(load(data / "audio" / name)).mean(0), table.fname))
        )
    several = "labels" in table
    y = table["labels"].str.get_dummies(",").to_numpy() if several else table["label"].to_numpy(str)
    linear = linear_model.LogisticRegression(alpha=100 if several else 10, max_iter=1000)
    linear = multiclass.OneVsRestClassifier(linear) if several else linear
    linear = linear_model.RidgeClassifier(1000) if kind == "whisper" else linear
    probe = pipeline.make_pipeline(preprocessing.StandardScaler(), linear)
    folds, oof = (
        table.get("fold", table.index % 5),
        np.empty(y.shape, float if several else y.dtype),
    )
    for held in (folds == fold for fold in set(folds)):
        probe.fit(x[~held], y[~held])
        oof[held] = probe.decision_function(x[held]) if several else probe.predict(x[held])
    print(metrics.roc_auc_score(y, oof) if several else (oof == y).mean())
    if head:
        scaler = probe[0]
        weights = probe[1].coef_ / scaler.scale_
        Path(head).write_bytes(
            pickle.dumps((weights, probe[1].intercept_ - weights @ scaler.mean_))
        )


def tagger(kind, head):
    """A function from a file to the class of each window."""
    embed, (weights, bias) = globals()[kind](), pickle.loads(Path(head).read_bytes())

    def tag(path):
        minutes = np.array_split(samples := load(path), len(samples) // 960_000 + 1)
        with ThreadPoolExecutor(os.cpu_count() if kind == "tuned" else 1) as pool:
            parts = list(pool.map(embed, minutes)) if len(minutes) > 1 else [embed(samples)]
        return (np.vstack(parts) @ weights.T + bias).argmax(axis=1)

    return tag


if __name__ == "__main__":
    kind, place, head = sys.argv[1], Path(sys.argv[2]), (sys.argv[3:] or [""])[0]
    if place.is_dir():
        cross_validate(kind, globals()[kind](), place, head)
    else:
        print(len(tagger(kind, head)(place)))
