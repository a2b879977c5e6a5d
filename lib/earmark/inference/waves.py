"""From decoded blocks to what a model takes: one channel, at its rate and at a known level.

A `level` is one of three ways to do that.

- "robust" turns an inverted channel back, removes a constant offset, and scales the clip to its
  peak, not counting stray clicks.
- "recorded" does the same, but leaves the scale as it was recorded.
- "peak" averages the channels and scales to the largest sample. Models of format 1 use it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import soxr

from earmark.inference.decode import Block

FULL_SCALE = 32767
INVERTED_BELOW = -0.5  # a channel's correlation with the loudest one
OPENING_SECONDS = 0.5  # of a recording that is searched. Its offset is measured there
MOST_CLICKS, CLICK_REACH_MS = 4, 3
CLICK_ABOVE = 2.5  # times the peak of all that is not a click
CLICK_KEPT = 4  # the most that a click keeps, in the same unit


@dataclass(frozen=True)
class Wave:
    """A clip as 16-bit `codes` that fill their range, and the `scale` that makes them samples."""

    codes: np.ndarray
    scale: float

    @classmethod
    def of(cls, samples: np.ndarray, rate: int, level: str = "robust") -> "Wave":
        peak = reference = float(max(samples.max(initial=0), -samples.min(initial=0)))
        if peak < 1e-20:
            return cls(np.zeros(len(samples), np.int16), 0.0)
        if level == "robust":
            samples, peak, reference = _declicked(samples, rate, peak)
        codes, factor = np.empty(len(samples), np.int16), np.float32(FULL_SCALE / peak)
        for start in range(0, len(samples), 2**20):  # a clip may be hours long
            codes[start : start + 2**20] = np.rint(samples[start : start + 2**20] * factor)
        return cls(codes, peak / FULL_SCALE / (1 if level == "recorded" else reference))

    def __len__(self) -> int:
        return len(self.codes)

    def normalised(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Float32 samples as models take them. Silence stays 0."""
        return self.codes[start:stop] * np.float32(self.scale)


def _declicked(samples: np.ndarray, rate: int, peak: float) -> tuple[np.ndarray, float, float]:
    """The samples, their peak, and their peak apart from a few brief clicks that tower over it.

    Such a click is turned down, but keeps its shape and still stands out, since it may be the very
    sound that is labelled. Many clicks, longer ones, and clicks in silence are left as they are.
    """
    size = max(rate // 1000, 1)
    edges = np.arange(0, len(samples), size)
    heights = np.maximum(np.maximum.reduceat(samples, edges), -np.minimum.reduceat(samples, edges))
    found: list[tuple[float, int, int]] = []
    for _ in range(MOST_CLICKS + 1):
        at = int(heights.argmax())
        first, last = max(at - CLICK_REACH_MS, 0), at + CLICK_REACH_MS + 1
        found.append((float(heights[at]), first * size, last * size))
        heights[first:last] = 0
    tops = [height for height, _, _ in found]
    clicks = max((n for n in range(1, len(tops)) if tops[n - 1] > CLICK_ABOVE * tops[n]), default=0)
    if not clicks or (rest := tops[clicks]) < peak / 1000:
        return samples, peak, peak
    samples = samples.copy()
    for _, start, stop in found[:clicks]:
        click = samples[start:stop]
        click *= min(CLICK_KEPT * rest / np.abs(click).max(), 1)
    return samples, min(peak, CLICK_KEPT * rest), rest


def centred(samples: np.ndarray, level: str) -> np.ndarray:
    """Subtract an excerpt's own mean, which can differ from that of its whole recording."""
    return samples - samples.mean() if level != "peak" and len(samples) else samples


def downmixed(blocks: Iterable[Block], level: str) -> Iterator[Block]:
    """Each block as (time,), with silence in place of anything that is not a number."""
    covariance = np.zeros((1, 1))
    for block in blocks:
        samples, count = _finite(block.samples), block.samples.shape[1]
        shares = np.full(count, 1 / count, np.float32)
        if count > 1 and level != "peak" and len(samples) > 14:
            covariance = np.cov(samples[::7].T) + (covariance if len(covariance) == count else 0)
            shares = _shares(covariance)
        mono = np.ascontiguousarray(samples[:, 0]) if count == 1 else samples @ shares
        yield block._replace(samples=mono)


def _finite(samples: np.ndarray) -> np.ndarray:
    return samples if np.isfinite(samples).all() else np.nan_to_num(samples, posinf=0, neginf=0)


def _shares(covariance: np.ndarray) -> np.ndarray:
    """Each channel's weight in the mean. It is negative for one that opposes the loudest."""
    spreads = np.sqrt(covariance.diagonal())
    is_inverted = covariance[spreads.argmax()] < INVERTED_BELOW * spreads * spreads.max()
    return (np.where(is_inverted, -1, 1) / len(spreads)).astype(np.float32)


def steadily_downmixed(blocks: Iterable[Block]) -> Iterator[Block]:
    """As `downmixed`, without the offset, and the same wherever the blocks end.

    Inverted channels are found in the opening, and again after each second from all audio so far.
    """
    offsets, position = np.zeros(0), 0
    for samples, rate, codec in _with_whole_opening(iter(blocks)):
        samples = _finite(samples)
        if samples.shape[1] != len(offsets):
            opening = samples[: round(OPENING_SECONDS * rate)]
            offsets = opening.mean(axis=0, dtype=float).astype(np.float32)
            covariance = ((opening - offsets).T @ (opening - offsets)).astype(float)
            shares = _shares(covariance)
        if len(offsets) == 1:
            yield Block(samples[:, 0] - offsets[0], rate, codec)
            continue
        mono = []
        for part in np.split(samples, range(rate - position % rate, len(samples), rate)):
            shares *= np.sign(shares[0])  # or the sign would change with the loudest channel
            mono.append(part @ shares - offsets @ shares)
            some = part[-position % 7 :: 7] - offsets
            covariance, position = covariance + some.T @ some, position + len(part)
            if position % rate == 0:
                shares = _shares(covariance)
        yield Block(np.concatenate(mono), rate, codec)


def _with_whole_opening(blocks: Iterator[Block]) -> Iterator[Block]:
    held: list[Block] = []
    for block in blocks:
        if held and block.samples.shape[1] == held[-1].samples.shape[1]:
            block = block._replace(samples=np.concatenate([held.pop().samples, block.samples]))
        held.append(block)
        if len(block.samples) >= OPENING_SECONDS * block.rate:
            break
    yield from held
    yield from blocks


def resampled(
    mono: Iterable[Block], rates: Sequence[int], level: str
) -> Iterator[dict[int, np.ndarray]]:
    """Each block at every rate, after subtracting the mean so far unless `level` is "peak"."""
    resamplers: dict[int, soxr.ResampleStream] = {}
    total, count = 0.0, 0
    for samples, own, _ in mono:
        if not count:
            resamplers = {rate: soxr.ResampleStream(own, rate, 1) for rate in rates if rate != own}
        count += len(samples)
        if level != "peak":
            total += float(samples.sum(dtype=np.float64))
            samples = samples - np.float32(total / count)
        yield {
            r: resamplers[r].resample_chunk(samples) if r in resamplers else samples for r in rates
        }
    if count:
        end = np.zeros(0, np.float32)
        yield {
            r: resamplers[r].resample_chunk(end, True) if r in resamplers else end for r in rates
        }


def joined(parts: Iterable[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
    """All the samples at each rate, from at least one part."""
    held = list(parts)
    return {rate: np.concatenate([part.pop(rate) for part in held]) for rate in list(held[0])}
