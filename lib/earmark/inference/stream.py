"""Searching audio that is pushed piece by piece.

A search pulls its audio, so here it runs on a thread of its own, and waits for each piece. That
also keeps its state whole when Ctrl-C interrupts a `push`.
"""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from queue import Queue
from typing import Any

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference.decode import Block, array_blocks
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import Event, events_as_they_end
from earmark.inference.tagging import Recording, on_threads, with_metadata


class Stream:
    """A search of audio as it comes. `model.stream(sample_rate)` makes one."""

    def __init__(
        self, ensemble: Ensemble, sample_rate: int, metadata: Any = None, **settings: Any
    ) -> None:
        pieces: Queue[list[Block] | None] = Queue()
        found: deque[Event | Exception] = deque()

        def blocks() -> Iterator[Block]:
            while (piece := pieces.get()) is not None:
                yield from piece
                pieces.task_done()

        def search() -> None:
            try:
                found.extend(events)
            except Exception as error:  # the caller's thread raises it
                found.append(error)
            pieces.task_done()

        def end() -> None:
            pieces.put(None)
            if threading.current_thread() is not thread:  # any thread may collect garbage
                thread.join()

        list(array_blocks(np.zeros(0), sample_rate))  # refuses a wrong rate
        (live,) = with_metadata(ensemble, [Recording(blocks(), name="-")], metadata)
        events = events_as_they_end(on_threads(ensemble, 1), live, **settings)
        self._pieces, self._found, self._rate = pieces, found, sample_rate
        self._lock, thread = threading.Lock(), threading.Thread(target=search, daemon=True)
        thread.start()
        self._end = weakref.finalize(self, end)  # also when it is dropped, or Python exits

    def push(self, samples: np.ndarray) -> list[Event]:
        """Add the next samples, shaped (samples,) or (samples, channels), of any length.

        Returns the events that are now known to have ended, in order of their ends. Each is a named
        tuple of `start` and `end` in seconds since the stream began, `label` and `score`.
        """
        with self._lock:
            if not self._end.alive:
                raise EarmarkError("The stream is closed. Start another with model.stream(...).")
            if isinstance(samples, bytes | bytearray | memoryview):
                raise EarmarkError('Push samples, such as np.frombuffer(data, "int16"), not bytes.')
            self._pieces.put(list(array_blocks(np.asarray(samples), self._rate)))
            return self._collected()

    def close(self) -> list[Event]:
        """End the audio. Returns the remaining events, including any that was still going on."""
        with self._lock:
            self._end()
            return self._collected()

    def _collected(self) -> list[Event]:
        self._pieces.join()
        if self._found and isinstance(error := self._found[-1], Exception):
            self._end.detach()
            raise error
        return [self._found.popleft() for _ in range(len(self._found))]  # type: ignore[misc]
