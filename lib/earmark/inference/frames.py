"""A detector's logits for every frame of a recording, as soon as later audio can't change them.

Digital silence needs care. Detectors judge a sound against its surroundings, so next to a dropout
even plain background noise looks like an event.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from earmark.inference.ensemble import SILENT_LOGIT, Ensemble, Term
from earmark.inference.windows import Held, in_threads

# Windows start afresh this often. Stored detectors' thresholds were fitted to windows placed so.
LEAST_SECONDS, LEAST_WINDOWS = 90, 12
SHORTEST_SHARE = 0.1  # of a window. A shorter recording is too little to judge
CELL_SECONDS = 0.01  # the signal is digitally silent where it stays constant for this long
FADE_SECONDS = 0.05  # lossy codecs fade into and out of a dropout
MOSTLY_SOUND = 0.75  # of the time; then silences are dropouts, however many they are
SOUNDS_RECALLED = 16  # to tell whether silence is the background


def interpolated(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows of `values` at fractional positions; edges repeat."""
    positions = positions.clip(0, len(values) - 1)
    below = positions.astype(int)
    share = (positions - below).astype(np.float32)[:, None]
    return values[below] * (1 - share) + values[np.minimum(below + 1, len(values) - 1)] * share


class Sound(NamedTuple):
    """A stretch without digital silence, in seconds. Its `end` is infinite until silence follows.

    An isolated sound is scored along with the silence around it. Any other is scored as if the
    recording began and ended with it.
    """

    start: float
    end: float
    is_isolated: bool = False


class Sounds:
    """Follows a signal at `rate` Hz, and keeps the sounds that frames may still lie in."""

    def __init__(self, rate: int, window: float) -> None:
        self.rate, self.window, self.cell = rate, window, round(CELL_SECONDS * rate)
        self.found: list[Sound] = []
        self._recent: deque[Sound] = deque([Sound(0, 0)], SOUNDS_RECALLED + 1)
        self._rest, self._cells = np.zeros(0, np.float32), 0

    def add(self, samples: np.ndarray) -> None:
        samples = np.concatenate([self._rest, samples])
        if not (count := len(samples) // self.cell):
            self._rest = samples
            return
        whole, self._rest = np.split(samples, [count * self.cell])
        edges = np.arange(count) * self.cell
        highest, lowest = np.maximum.reduceat(whole, edges), np.minimum.reduceat(whole, edges)
        varies = highest - lowest > 1e-7 + 1e-5 * np.abs(highest)  # by more than rounding errors
        is_open = bool(self.found) and self.found[-1].end == math.inf
        for change in np.flatnonzero(np.diff(varies, prepend=is_open)).tolist():
            time = (self._cells + change) * self.cell / self.rate
            if varies[change]:
                self.found.append(self._judged(Sound(time, math.inf)))
            else:
                self.found[-1] = self._judged(self.found[-1]._replace(end=time))
                self._recent.append(self.found[-1])
        self._cells += count

    def _judged(self, sound: Sound) -> Sound:
        """It is isolated if silence is the background, as in synthetic audio of brief sounds.

        That is told from the sounds before it and from its own first window.
        """
        before, *earlier = self._recent
        spans = [(a, b - a) for a, b, _ in earlier]
        spans.append((sound.start, length := min(sound.end - sound.start, self.window)))
        brief = [own for start, own in spans if own < self.window and start > 0]
        total, seconds = sum(own for _, own in spans), sound.start + length - before.end
        is_majority = len(brief) > len(spans) / 2 or sum(brief) > total / 2
        is_rare = length < self.window and total < seconds / 2
        is_isolated = is_rare or (is_majority and total < MOSTLY_SOUND * seconds)
        return sound._replace(is_isolated=is_isolated)


class Framer:
    """Where a detector's windows lie, and the logits that they give to frames."""

    def __init__(self, ensemble: Ensemble, step: float) -> None:
        self.terms, self.step, self.classes = ensemble.terms(), step, len(ensemble.classes)
        self.window = max(term.seconds for term in self.terms)
        self.period = math.ceil(max(LEAST_SECONDS, LEAST_WINDOWS * self.window) / step) * step
        self.lead = math.ceil(self.window / 2 / step) * step
        self._last: dict[tuple[Term, float], np.ndarray] = {}  # for the next frames to use again

    def starts(self, term: Term, first: float, last: float) -> np.ndarray:
        """The regular windows' starts between two times."""
        numbers = [int((time + self.lead) // self.period) for time in (max(first, 0), max(last, 0))]
        origins = [
            n * self.period - self.lead if n else term.earliest
            for n in range(numbers[0], numbers[1] + 2)
        ]
        pairs = zip(origins, origins[1:], strict=False)
        starts = np.concatenate([np.arange(a, b - 1e-6, term.hop) for a, b in pairs])
        return starts[(starts > first) & (starts < last)]

    def settled(self, known: float, sounds: list[Sound]) -> float:
        """The time before which frames are final, when `known` seconds have arrived.

        The recording could end, or drop out, now. Its last window would be moved back to end there.
        """
        end = known - FADE_SECONDS - CELL_SECONDS
        times = [end - self.window / 4]  # an isolated sound may follow
        for term in self.terms:
            latest = end - term.seconds
            start = self.starts(term, latest - 2 * term.hop, latest).max(initial=-math.inf)
            times.append(
                (start + end) / 2 + term.shift if term.has_frames else start + term.seconds / 2
            )
        if sounds and sounds[-1].end == math.inf:
            start = sounds[-1].start
            if start > 0 and start + FADE_SECONDS + self.window >= end:
                times.append(start - self.window / 4)  # it may yet turn out to be brief
        return max(min(times), 0)

    def logits(self, job: tuple[range, Held, list[Sound]]) -> np.ndarray:
        """(frames, classes) for these frames, with no events in silence or because of it."""
        frames, audio, sounds = job
        times = (np.arange(frames.start, frames.stop) + 0.5) * self.step
        logits = np.full((len(times), self.classes), SILENT_LOGIT, np.float32)
        scored = dict(self._last)
        for start, end, is_isolated in sounds:
            if is_isolated:
                first, last = 0.0, audio.seconds
                own = (times > start - self.window / 4) & (times < end + self.window / 4)
            else:
                first = start + FADE_SECONDS if start > 0 else 0
                last = min(end - FADE_SECONDS, audio.seconds)
                own = (times >= first) & (times <= end - FADE_SECONDS)
            if own.any() and last - first >= SHORTEST_SHARE * self.window:
                parts = (self._term(t, audio, times[own], first, last, scored) for t in self.terms)
                logits[own] = sum(parts)
        self._last = {key: x for key, x in scored.items() if key[1] > times[-1] - 2 * self.window}
        return logits

    def _term(
        self,
        term: Term,
        audio: Held,
        times: np.ndarray,
        first: float,
        last: float,
        scored: dict[tuple[Term, float], np.ndarray],
    ) -> np.ndarray:
        """The logits at each time, from the nearest windows that lie between `first` and `last`."""
        first = first or term.earliest
        latest, reach = max(last - term.seconds, first), 2 * term.seconds
        regular = self.starts(term, max(first, times[0] - reach), min(latest, times[-1] + reach))
        starts = np.concatenate([[first], regular, [latest] if latest > first else []])
        places = np.interp(times - term.shift, starts + term.seconds / 2, np.arange(len(starts)))
        if term.has_frames:
            places = np.floor(places + 0.5 + 1e-6)
        lowest, highest = math.floor(places[0]), math.ceil(places[-1])
        used = starts[lowest : highest + 1].tolist()
        if new := [start for start in used if (term, start) not in scored]:
            values = term.run([audio.window(start, term.seconds, last) for start in new])
            scored.update(zip(((term, start) for start in new), values, strict=True))
        count = len(scored[term, used[0]])
        within = (times - starts[places.astype(int)]) * count / term.seconds - 0.5
        values = np.concatenate([scored[term, start] for start in used])
        return interpolated(values, (places - lowest) * count + within.clip(0, count - 1))


def frame_logits(
    ensemble: Ensemble, parts: Iterable[dict[int, np.ndarray]], step: float
) -> Iterator[np.ndarray]:
    """Blocks of (frames, classes) logits, with a frame every `step` seconds.

    They are the same however the audio is cut into `parts`.
    """
    framer = Framer(ensemble, step)

    def jobs() -> Iterator[tuple[range, Held, list[Sound]]]:
        audio, sounds, done = Held(), Sounds(max(ensemble.rates), framer.window), 0
        for part in parts:
            needed_from = done * step - 2 * framer.window
            audio = audio.extended(part, needed_from)
            sounds.found = [sound for sound in sounds.found if sound.end > needed_from]
            sounds.add(part[sounds.rate])
            ready = math.floor(framer.settled(audio.seconds, sounds.found) / step + 0.5 - 1e-3)
            if ready > done:
                yield range(done, ready), audio, list(sounds.found)
                done = ready
        if audio.seconds:
            yield range(done, max(round(audio.seconds / step), done + 1)), audio, sounds.found

    return in_threads(framer.logits, jobs(), min(ensemble.threads, 4))
