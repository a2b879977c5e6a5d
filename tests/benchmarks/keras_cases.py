"""The DenseNet against its literal version. Each function runs in a process of its own."""

import json
import os
import time

import numpy as np

from benchmarks.common import dataset, real_sets, seconds, typical


def _paper_batches(split, size):
    from earmark.training.batches import batches, draw_rows, wave_crops

    rows = draw_rows(split, size=size, balanced=True)
    return batches(split, rows, wave_crops(split, samples=64000), mixup_alpha=0.4, random_gain=True)


def _forty_one_classes():
    data = dataset(real_sets()[0], 32000)
    split = data.split(data.train, 32000)
    return split.relabelled(np.eye(41)[np.arange(len(split)) % 41])


def step_baseline(work, frontend, precision):
    from benchmarks.literal import FULL_SIZE, literal

    model, _ = literal(frontend, classes=41, samples=64000, **FULL_SIZE[frontend])
    model.compile("adam", "categorical_crossentropy")
    batch = _paper_batches(_forty_one_classes(), 41)(np.random.default_rng(0))
    return {"s": typical(lambda: model.train_on_batch(batch.inputs[..., None], batch.targets), 6)}


def _ours(frontend, classes):
    from earmark.densenet.model import densenet  # noqa: I001 (before Keras, as in the notebook)
    from benchmarks.literal import FULL_SIZE

    return densenet(frontend, seed=0, classes=classes, sample_rate=32000, **FULL_SIZE[frontend])


def step_earmark(work, frontend, precision):
    from earmark.densenet.fit import KerasLearner
    from earmark.training.batches import in_order

    learner = KerasLearner(_ours(frontend, 41), mask_ratio=0.8, precision=precision)
    examples = in_order(_paper_batches(_forty_one_classes(), 41), range(100), seed=0)
    return {
        "s": typical(lambda: learner.step(next(examples), 1e-3, 0.5), 10),
        "dtype": learner.dtype,
    }


def _mixed_lengths():
    data = dataset(real_sets()[-1], 32000)
    return data.split(data.train[:300], 32000)


def predict_baseline(work):
    from benchmarks.literal import FULL_SIZE, literal
    from earmark.runtime.windows import padded

    model, _ = literal("logmel", classes=41, **FULL_SIZE["logmel"])
    clips = [padded(wave.normalised(), 64000)[None, :, None] for wave in _mixed_lengths().waves()]
    for length in (64001, 64002, 64003):
        model.predict(np.zeros((1, length, 1), np.float32), verbose=0)
    return {"s": seconds(lambda: [model.predict(clip, verbose=0) for clip in clips])}


def predict_earmark(work):
    from earmark.data.waves import Wave
    from earmark.densenet.predict import Scorer

    scorer, split = (
        Scorer(_ours("logmel", 41), crop_samples=64000, inference="whole"),
        _mixed_lengths(),
    )
    scorer([Wave.of(np.zeros(length, np.float32)) for length in (64001, 64002, 64003)])
    return {"s": seconds(lambda: scorer(split.waves()))}


def score_earmark(work):
    """Decoding, then every training notebook from starting its kernel to saving it."""
    from earmark.runner.run import run

    fold = ("scratch", real_sets()[0], work / "out", ["only_folds=[1]"])
    result = {"s": seconds(lambda: run(*fold, train_only=True))}
    run(*fold)
    (blend,) = json.loads((work / "out/metrics.json").read_text())["blends"].values()
    result["accuracy"] = blend["accuracy"]
    (work / "target.json").write_text(json.dumps(result))
    return result


def score_baseline(work):
    """The paper's recipe until it first matches. Making batches and scoring are not counted."""
    from benchmarks.literal import FULL_SIZE, literal
    from earmark.runtime.windows import padded

    target = json.loads((work / "target.json").read_text())["accuracy"]
    data = dataset(real_sets()[0], 32000)
    train, held = (
        data.split(data.train[(data.train["fold"] == 1) == out], 32000) for out in (False, True)
    )
    clips = [padded(wave.normalised(), 64000)[None, :, None] for wave in held.waves()]
    model, _ = literal("logmel", classes=len(data.classes), **FULL_SIZE["logmel"])
    model.compile("adam", "categorical_crossentropy")
    examples, random = _paper_batches(train, None), np.random.default_rng(0)
    spent, best, patience = 0.0, 0.0, float(os.environ.get("PATIENCE") or 1800)
    while best < target and spent < patience:
        for _ in range(200):
            batch, started = examples(random), time.perf_counter()
            model.train_on_batch(batch.inputs[..., None], batch.targets)
            spent += time.perf_counter() - started
        guesses = [model.predict_on_batch(clip).argmax() for clip in clips]
        best = max(best, float(np.mean(guesses == held.targets.argmax(axis=1))))
    return {"s": spent, "accuracy": best, "is_lower_bound": best < target}
