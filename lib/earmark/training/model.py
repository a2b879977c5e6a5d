"""A notebook's model: its stages, the windows that they take, and how their scores are pooled."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from earmark.data.clips import Clips
from earmark.data.metadata import Metadata
from earmark.errors import EarmarkError
from earmark.inference.logits import probabilities
from earmark.inference.windows import Outputs, Windows, over_windows, pool
from earmark.training.frozen import Frozen, example_windows
from earmark.training.stages import as_stage, try_conversion

CLIPS_AT_ONCE = 64
POOLINGS = ("mean", "max")


def _appended(x: np.ndarray, metadata: np.ndarray | None) -> np.ndarray:
    """(windows, width) vectors, with the metadata of each window or of all after them."""
    if metadata is None:
        return x
    if x.ndim != 2:
        raise EarmarkError("With metadata, the last stage must read one vector for each window.")
    return np.hstack([x, np.broadcast_to(metadata, (len(x), metadata.shape[-1]))], dtype="f")


class Model:
    """How networks score a clip: it is cut into windows, and the windows' scores are pooled.

    Make it before training. It checks at once that the networks convert to ONNX, and it follows
    their weights as they change.

    Args:
        stages: PyTorch modules or Keras models that run one after another, from (windows, samples)
            to (windows, classes). The first may be a frozen trunk, and the last a linear head or a
            scikit-learn forest. The last may return logits as (clipwise, framewise), of shapes
            (windows, classes) and (windows, frames, classes); data with event times uses the
            second. The input of the last stage is used to detect out-of-distribution audio.
        windows: The length and hop of the windows, in samples. A frozen trunk has its own.
        logits: Whether the last stage returns logits, not probabilities. For numeric targets it
            returns numbers in the targets' own units, and this and `pool_logits` are ignored.
        pooling: "mean" or "max", over a clip's windows. With "features", a frozen trunk's
            features are averaged, and its head runs once on them.
        pool_logits: Pool the logits, not the probabilities. This implies `logits`.
        sample_rate: In Hz, if it is not the fold's.
        blend_weight: Its weight, when a list of models is given to `run.finish`.
        metadata: From `run.metadata`. Its features are appended to the last stage's input.

    Example:
        model = em.Model(body, head, windows=em.Windows(5 * sample_rate), logits=True)
        scores = model.predict(run.held_out)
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
        metadata: Metadata | None = None,
    ) -> None:
        self.stages, self._last = [as_stage(stage) for stage in stages], stages[-1]
        self.frozen = stages[0] if isinstance(stages[0], Frozen) else None
        if not isinstance(windows := self.frozen.windows if self.frozen else windows, Windows):
            raise EarmarkError("A model needs its windows, as in windows=em.Windows(16000).")
        if pooling not in POOLINGS and not (pooling == "features" and self.frozen and stages[1:]):
            raise EarmarkError(
                f'`pooling` is "mean", "max" or, after a frozen trunk, "features", not {pooling!r}.'
            )
        self.metadata = metadata or None
        self.windows, self.logits = windows, logits or pool_logits
        self.pooling, self.pool_logits = pooling, pool_logits
        self.sample_rate, self.blend_weight = sample_rate, blend_weight
        for number, stage in enumerate(self.stages):
            if hasattr(stage, "architecture"):
                try_conversion(stage, self.examples[number])

    @cached_property
    def examples(self) -> list[list[np.ndarray]]:
        """For each stage, batches of the shapes that it takes. Last comes what the model gives."""
        batches = [example_windows(self.windows)]
        for stage in self.stages:
            if self.metadata and stage is self.stages[-1]:
                batches[-1] = [_appended(x, np.zeros(self.metadata.width)) for x in batches[-1]]
            batches.append([stage(x) for x in batches[-1]])
        return batches

    def framewise(self) -> Model:
        """This model, using the second output of a network that returns (clipwise, framewise)."""
        other = copy.copy(self)
        other.stages = [*self.stages[:-1], as_stage(self._last, framewise=True)]
        other.examples = [*self.examples[:-1], list(map(other.stages[-1], self.examples[-2]))]
        return other

    def _run(self, x: np.ndarray, metadata: np.ndarray | None = None) -> Outputs:
        """The stages that follow a frozen trunk, or all of them."""
        *earlier, last = self.stages[bool(self.frozen) :]
        for stage in earlier:
            x = stage(x)
        if (result := last(_appended(x, metadata))).ndim == 3 and self.logits:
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

    def outputs(self, clips: Clips) -> Iterator[Outputs]:
        """For each clip, its windows' "result", and their "embedding" if there is one."""
        clips = clips.at_rate(self.sample_rate or clips.rate)
        if self.frozen:
            self.frozen.fill(clips)
        for start in range(0, len(clips), CLIPS_AT_ONCE):
            some = clips[start : start + CLIPS_AT_ONCE]
            extra = self.metadata.features(some) if self.metadata else None
            if self.frozen is None and extra is not None:
                for wave, own in zip(some.waves(), extra, strict=True):
                    yield from over_windows(partial(self._run, metadata=own), [wave], self.windows)
                continue
            if self.frozen is None:
                yield from over_windows(self._run, some.waves(), self.windows)
                continue
            cached = [self.frozen.of_clip(some, row) for row in range(len(some))]
            inputs = [clip[self.frozen.output] for clip in cached]
            if self.pooling == "features":
                inputs = [x.mean(axis=0, dtype=np.float32, keepdims=True) for x in inputs]
            if extra is not None:
                extra = extra.repeat([len(x) for x in inputs], axis=0)
            joined = self._run(np.vstack(inputs, dtype=np.float32), extra)
            ends = np.cumsum([len(x) for x in inputs])
            for clip, x, end in zip(cached, inputs, ends, strict=True):
                own = {name: values[end - len(x) : end] for name, values in joined.items()}
                yield {"embedding": clip["embedding"]} | own

    def over_time(self, outputs: Outputs, *, multilabel: bool) -> np.ndarray:
        """One clip's (windows, classes) probabilities."""
        result = outputs["result"].astype(float)
        return probabilities(result, multilabel=multilabel) if self.logits else result

    def summarised(self, clips: Clips) -> Outputs:
        """A row for each clip: its probabilities under each of `POOLINGS`, and its "embedding"."""
        rows: dict[str, list[np.ndarray]] = defaultdict(list)
        several, poolings = {"multilabel": clips.multilabel}, {*POOLINGS, self.pooling}
        kind = {"logits": self.pool_logits and not clips.numeric, "numeric": clips.numeric}
        for own in self.outputs(clips):
            is_raw = self.pool_logits or clips.numeric
            values = own["result"] if is_raw else self.over_time(own, **several)
            if not (self.logits or is_raw) and (values.min() < 0 or values.max() > 1.001):
                raise EarmarkError("The model's outputs are outside 0 to 1. Pass `logits=True`.")
            if values.shape[1] != clips.targets.shape[1]:
                raise EarmarkError(
                    f"The model gives {values.shape[1]} scores for {clips.targets.shape[1]} "
                    "classes. The last axis of its output must have the size len(run.classes)."
                )
            for how in poolings:
                rows[how].append(pool([values], how, **kind, **several)[0])
            if "embedding" in own:
                rows["embedding"].append(own["embedding"].astype("f").mean(axis=0))
        empty = dict.fromkeys(poolings, np.zeros(clips.targets.shape))
        return empty | {name: np.array(values) for name, values in rows.items()}

    def predict(self, clips: Clips) -> np.ndarray:
        """The (clips, classes) probabilities or numbers of `run.held_out`, or of other clips."""
        return self.summarised(clips)[self.pooling]

    def embed(self, clips: Clips) -> np.ndarray:
        """(clips, width): the mean over each clip's windows of the last stage's input."""
        if "embedding" not in (rows := self.summarised(clips)):
            raise EarmarkError("To get embeddings, give the head apart: em.Model(body, head, ...).")
        return rows["embedding"]
