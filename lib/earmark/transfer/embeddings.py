"""Running a trunk over the chunks of clips, and caching what a frozen one gives."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from earmark.data.split import Split
from earmark.data.waves import Wave
from earmark.runtime import windows
from earmark.system.files import code_digest, digest
from earmark.training.batches import Crop, Random
from earmark.transfer.backend import device
from earmark.transfer.trunk import Trunk
from earmark.transfer.trunks import Loaded

SAMPLES_AT_ONCE = 2**19


class Chunks(NamedTuple):
    """One clip: a row per chunk, holding its loudness and then its vector, in float16."""

    rows: np.ndarray

    def vectors(self, *, skip_quiet: bool = False) -> np.ndarray:
        kept = windows.loud(np.square(self.rows[:, 0], dtype=float)) if skip_quiet else slice(None)
        return self.rows[kept, 1:].astype(np.float32)


def chunk_starts(trunk: Trunk, samples: int) -> np.ndarray:
    return windows.window_starts(samples, trunk.chunk_samples, trunk.hop_samples)


def embed(trunk: Trunk, waves: Iterable[Wave], *, described: bool) -> Iterator[Chunks]:
    """Each clip's chunks through the trunk. Only chunks of one length share a batch."""

    def batches() -> Iterator[list[tuple[int, np.ndarray]]]:
        batch: list[tuple[int, np.ndarray]] = []
        for clip, wave in enumerate(waves):
            for at in chunk_starts(trunk, len(wave)):
                chunk = windows.padded(
                    wave.normalised(at, at + trunk.chunk_samples), trunk.shortest
                )
                if batch and (
                    len(batch[0][1]) != len(chunk) or len(batch) * len(chunk) >= SAMPLES_AT_ONCE
                ):
                    yield batch
                    batch = []
                batch.append((clip, chunk))
        yield from [batch] if batch else []

    def rows() -> Iterator[tuple[int, np.ndarray]]:
        for batch in batches():
            clips, chunks = zip(*batch, strict=True)
            with torch.inference_mode():
                x = torch.from_numpy(np.stack(chunks)).to(device())
                vectors = trunk.describe(x) if described else trunk(x)
                both = torch.cat([x.square().mean(dim=1, keepdim=True).sqrt(), vectors], dim=1)
            yield from zip(clips, both.clamp(-6e4, 6e4).half().cpu().numpy(), strict=True)

    trunk.eval()
    for _, own in groupby(rows(), key=lambda row: row[0]):
        yield Chunks(np.stack([row for _, row in own]))


class Embeddings:
    """A frozen trunk's output, computed once for all folds and experiments."""

    def __init__(self, trunk: Loaded, *, described: bool) -> None:
        self.trunk, self.described = trunk.network, described
        own = Path(__file__).with_name(f"{trunk.design['name']}.py")
        code = code_digest(__file__, own, own.with_name("trunk.py"), windows.__file__)
        self.kind = f"embedding-{digest(trunk.design, trunk.fingerprint, described, code)}"

    def of_clip(self, split: Split, row: int) -> Chunks:
        def compute(wave: Wave) -> np.ndarray:
            return next(embed(self.trunk, [wave], described=self.described)).rows

        return Chunks(split.derived(self.kind, compute, row))

    def fill(self, *splits: Split) -> None:
        """Compute what is missing. Folds that run side by side share the work by their order."""
        clips = [(split, row) for split in splits for row in range(len(split))]
        for index in np.random.default_rng(os.getpid()).permutation(len(clips)):
            self.of_clip(*clips[index])

    def pooled(self, split: Split) -> np.ndarray:
        """(clips, width): the mean over each clip's louder chunks."""
        clips = (self.of_clip(split, row) for row in range(len(split)))
        return np.stack([chunks.vectors(skip_quiet=True).mean(axis=0) for chunks in clips])

    def crops(self, split: Split) -> Crop:
        """A random chunk of a clip, which stands in for a random crop through the trunk."""
        clips = [np.array(self.of_clip(split, row).rows[:, 1:]) for row in range(len(split))]

        def crop(row: int, random: Random) -> np.ndarray:
            return clips[row][random.integers(len(clips[row]))]

        return crop
