"""A head that reads metadata saves, and predicts from a table what it did in the notebook."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import clips

import earmark as em


class Loudness(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = torch.nn.Parameter(torch.tensor([1.0, 2.0]))

    def forward(self, samples):
        return samples.abs().mean(dim=1, keepdim=True) * self.gains


@pytest.mark.parametrize("target", ["classes", "number"])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_metadata_is_a_second_input(tmp_path, target, is_frozen):
    numbers, data, out = np.arange(40), tmp_path / "data", tmp_path / "out"
    names = pd.Index([f"{number}.wav" for number in numbers], name="fname")
    clips(data, *names)
    labels = (numbers % 2) ^ (numbers < 4)  # the site gives it for all but four clips
    table = pd.DataFrame({"label": labels, "site": np.array(["a", "b"])[numbers % 2]}, names)
    table.assign(fold=numbers // 2 % 2 + 1).to_csv(data / "train.csv")
    experiment = em.open_experiment(out, data, notebook={}, settings={"target": target})
    windows, body = em.Windows(400), Loudness()
    for fold in (1, 2):
        run = em.open_fold(experiment, member="mine", fold=fold, sample_rate=16000, seed=0)
        columns = run.metadata(["site"])
        kind, pooling = ("kernel", "features") if run.numeric and is_frozen else ("ridge", "mean")
        features = np.random.default_rng(0).normal(size=(len(run.train), 2)).astype("f")
        head = em.linear_head(features, run.train, kind, metadata=columns)
        first = em.freeze(body, windows) if is_frozen else body
        options = {"windows": windows, "pooling": pooling, "metadata": columns}
        run.finish(em.Model(first, head.linear, logits=True, **options))
    assert columns.table(run.held_out)["site"].equals(table["site"][run.held_out.names])

    model = em.load(out, "mine")
    scores = model.predict([data / "4.wav", data / "5.wav"], closed_set=True, metadata=table)
    assert scores.iloc[1, -1] - scores.iloc[0, -1] > 0.2
    moved = model.predict(data / "4.wav", closed_set=True, metadata={"site": "B"})
    assert moved.iloc[0].tolist() == pytest.approx(scores.iloc[1].tolist(), abs=0.01)
