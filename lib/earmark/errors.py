"""The one error that users are meant to read, and the wording and printing of messages."""

import difflib
import io
import re
import sys
from collections.abc import Iterable

OLD_IMPORTS = (
    "A notebook now needs only `import earmark as em`. "
    "CHANGELOG.md has a table of the imports of Earmark 0.2, and what replaces each."
)


class EarmarkError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback.

    Example:
        try:
            model = em.load("outputs/quick-recordings")
        except em.EarmarkError as error:
            print(error)
    """

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of the traceback."""
        return [f"EarmarkError: {self}"]


def printable(text: str) -> str:
    """`text` without control characters, which could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def escape_output() -> None:
    """Print such characters as escapes, where they would otherwise end the program."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known word closest to `word`, or lists them all."""
    known = sorted(known)
    folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=0.5)
    return (
        f"Did you mean {folded[close[0]]!r}?"
        if close
        else f"Choose from: {format_list(known, 30)}."
    )


def format_list(items: Iterable[object], most: int = 20, separator: str = ", ") -> str:
    """The first `most` items in one string, with a count of the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - most:,} more"] if len(texts) > most else []
    return separator.join(texts[:most] + rest)
