"""The one error that users are meant to read."""

import difflib
from collections.abc import Iterable


class EarmarkError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known word closest to `word`, or lists them all."""
    known = sorted(known)
    close = difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {some(known, 30)}."


def some(items: Iterable[object], most: int = 20, separator: str = ", ") -> str:
    """The first `most` items in one string, with a count of the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - most:,} more"] if len(texts) > most else []
    return separator.join(texts[:most] + rest)
