"""A notebook's model: its stages, the windows that they take, and how windows make a clip."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from earmark.data.clips import Clips
from earmark.errors import EarmarkError
from earmark.inference.logits import probabilities
from earmark.inference.windows import Outputs, Windows, over_windows, pool
from earmark.training.frozen import Frozen
from earmark.training.stages import as_stage

__all__ = ["Model", "Windows"]

CLIPS_AT_ONCE = 64
POOLINGS = ("mean", "max")


class Model:
    """`stages` take (windows, samples) to (windows, classes), one after another.

    Each is a Keras model, a PyTorch module or a linear head; the first may be a frozen trunk,
    which brings its own `windows`. The last gives probabilities, or `logits`. What it reads is the
    embedding. A clip's scores are the "mean" or "max" of its windows' probabilities or, with
    `pool_logits`, of their logits. `sample_rate` is for a model that doesn't take the fold's, and
    `power` is its share in a fold that has several. On annotated recordings, the last stage may
    give (windows, frames, classes) logits.
    """

    def __init__(
        self,
        *stages: Any,
        windows: Windows | None = None,
        logits: bool = False,
        pooling: str = "mean",
        pool_logits: bool = False,
        sample_rate: int | None = None,
        blend_weight: float = 1.0,
        power: float | None = None,
    ) -> None:
        self.stages = [as_stage(stage) for stage in stages]
        self.frozen = stages[0] if isinstance(stages[0], Frozen) else None
        if (windows := self.frozen.windows if self.frozen else windows) is None:
            raise EarmarkError("A model needs its `windows`, such as Windows(16000).")
        self.windows, self.logits = windows, logits or pool_logits
        self.pooling, self.pool_logits = pooling, pool_logits
        self.sample_rate, self.blend_weight = sample_rate, blend_weight if power is None else power
        self._last = stages[-1]

    def framewise(self) -> Model:
        """This model, using the second output of a network that returns (clipwise, framewise)."""
        other = copy.copy(self)
        other.stages = [*self.stages[:-1], as_stage(self._last, framewise=True)]
        return other

    def _run(self, x: np.ndarray) -> Outputs:
        """The stages that follow a frozen trunk, or all of them."""
        *earlier, last = self.stages[bool(self.frozen) :]
        for stage in earlier:
            x = stage(x)
        if (result := last(x)).ndim == 3 and self.logits:
            result = result.max(axis=1)
        if result.ndim != 2 or len(result) != len(x):
            raise EarmarkError(f"The model gives the shape {result.shape}, not (windows, classes).")
        if not self.has_embedding(x):
            return {"result": result}
        return {"result": result, "embedding": x if x.ndim == 2 else x.mean(axis=1)}

    def has_embedding(self, last_reads: np.ndarray) -> bool:
        """Whether the last stage reads a vector, or learnt vectors over time."""
        earlier = self.stages[:-1]
        return len(earlier) > bool(self.frozen) and (
            last_reads.ndim == 2 or (last_reads.ndim == 3 and bool(earlier[-1].variables))
        )

    def outputs(self, split: Clips) -> Iterator[Outputs]:
        """For each clip, its windows' "result", and their "embedding" if there is one."""
        split = split.at_rate(self.sample_rate or split.rate)
        if self.frozen:
            self.frozen.fill(split)
        for start in range(0, len(split), CLIPS_AT_ONCE):
            some = split[start : start + CLIPS_AT_ONCE]
            if self.frozen is None:
                yield from over_windows(self._run, some.waves(), self.windows)
                continue
            clips = [self.frozen.of_clip(some, row) for row in range(len(some))]
            inputs = [clip[self.frozen.output] for clip in clips]
            joined = self._run(np.vstack(inputs, dtype=np.float32))
            ends = np.cumsum([len(x) for x in inputs])
            for clip, x, end in zip(clips, inputs, ends, strict=True):
                own = {name: values[end - len(x) : end] for name, values in joined.items()}
                yield {"embedding": clip["embedding"]} | own

    def over_time(self, outputs: Outputs, *, multilabel: bool) -> np.ndarray:
        """One clip's (windows, classes) probabilities."""
        result = outputs["result"].astype(float)
        return probabilities(result, multilabel=multilabel) if self.logits else result

    def summarised(self, split: Clips) -> Outputs:
        """A row for each clip: its probabilities under each of `POOLINGS`, and its "embedding"."""
        rows: dict[str, list[np.ndarray]] = {}
        several = {"multilabel": split.multilabel}
        for own in self.outputs(split):
            values = own["result"] if self.pool_logits else self.over_time(own, **several)
            if not self.logits and (values.min() < 0 or values.max() > 1.001):
                raise EarmarkError("The model's outputs are no probabilities. Say `logits=True`.")
            for how in POOLINGS:
                rows.setdefault(how, []).append(
                    pool([values], how, logits=self.pool_logits, **several)[0]
                )
            if "embedding" in own:
                rows.setdefault("embedding", []).append(own["embedding"].astype("f").mean(axis=0))
        empty = dict.fromkeys(POOLINGS, np.zeros(split.targets.shape))
        return empty | {name: np.array(values) for name, values in rows.items()}

    def predict(self, split: Clips) -> np.ndarray:
        """(clips, classes) probabilities."""
        return self.summarised(split)[self.pooling]

    def embed(self, split: Clips) -> np.ndarray:
        """(clips, width): the mean over each clip's windows of what the last stage reads."""
        if "embedding" not in (rows := self.summarised(split)):
            raise EarmarkError(
                "Give the model its head as a last stage, so that it has an embedding."
            )
        return rows["embedding"]
