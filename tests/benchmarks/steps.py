"""A training step of the paper's log-mel network: python steps.py earmark|stock|release

Both "earmark" and "stock" are notebook 02's own cells. "stock" swaps in Keras's BatchNormalization,
Adam and `train_on_batch`, and keeps oneDNN and bfloat16. It prints the seconds to the end of the
first step, from after the imports, and those of a later one.
"""

import sys
import tempfile
import time

import numpy as np

from benchmarks.common import python, typical


def compared(work, rivals):
    times = {
        side: python(__file__, side, release=side == "release").split()[-2:]
        for side in ("earmark", *rivals)
    }
    return {
        key: {side: float(own[at]) for side, own in times.items()}
        for at, key in enumerate(("first_step", "seconds"))
    }


def of_release():
    from earmark.densenet.fit import KerasLearner
    from earmark.densenet.model import densenet

    started, widths = time.perf_counter(), [16, 32, 64, 128, 256, 512, 512, 512]
    model = densenet("logmel", seed=0, classes=8, sample_rate=32000, widths=widths, stem_filters=15)
    return started, KerasLearner(model, mask_ratio=0.8).step


def of_notebook(stock):
    from cells import run_cells

    from earmark.pipeline.recipe import load_recipe

    settings = load_recipe("jeong2018").members["logmel"].settings
    own = run_cells(
        "02",
        "def averaged_heads",
        sample_rate=32000,
        out=tempfile.mkdtemp(),
        data="demo",
        **settings,
    )
    if stock:
        own["BatchNorm"] = own["layers"].BatchNormalization
    started = time.perf_counter()
    run_cells("02", "run.fit(", after="def dense_module", namespace=own)
    parts = [own["front"], own["block"], own["head"]]
    if not stock:
        return started, own["em"].KerasLearner(
            parts, own["masked_loss"], own["em"].FusedAdam()
        ).step
    model = own["keras"].Sequential(parts)
    model.compile("adam", "categorical_crossentropy")
    return started, lambda batch, *_: model.train_on_batch(batch.inputs, batch.targets)


if __name__ == "__main__":
    from earmark.training.batches import Batch

    waves, rows = np.random.default_rng(0).random((41, 64000), "f"), np.arange(41)
    batch = Batch(waves, np.eye(8, dtype="f")[rows % 8], rows >= 0, rows)
    started, step = (
        of_release() if sys.argv[1] == "release" else of_notebook(sys.argv[1] == "stock")
    )
    step(batch, 1e-3, 0.5)
    print(time.perf_counter() - started, typical(lambda: step(batch, 1e-3, 0.5), 10))
