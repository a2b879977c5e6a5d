"""What is wrong with a user's files, gathered so that one error can name every cause."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from earmark.errors import EarmarkError, format_list

EXAMPLES = 5


class Problems:
    """Lines of text by their cause. A cause that spoils many rows shows a few, and a count."""

    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = defaultdict(list)
        self._remedies: dict[str, str] = {}

    def add(self, cause: str, line: str, remedy: str = "") -> None:
        """`cause` reads after a count: "and 12 more with no audio file"."""
        self._lines[cause].append(line)
        if remedy:
            self._remedies[cause] = remedy

    def __bool__(self) -> bool:
        return bool(self._lines)

    def include(self, other: Problems) -> None:
        for cause, lines in other._lines.items():
            self._lines[cause] += lines
        self._remedies |= other._remedies

    def raise_if_any(self, place: object) -> None:
        if count := sum(map(len, self._lines.values())):
            text = [f"{count:,} {'problem' if count == 1 else 'problems'} in {place}:"]
            for cause, lines in self._lines.items():
                text += [f"  {line}" for line in lines[:EXAMPLES]]
                if len(lines) > EXAMPLES:
                    text.append(f"  and {len(lines) - EXAMPLES:,} more {cause}")
            raise EarmarkError("\n".join([*text, *self._remedies.values()]))


def listed(cases: Mapping[str, Collection[str]]) -> list[str]:
    """A note for each sentence that has any cases, with their number and the first few."""
    found = {sentence: own for sentence, own in cases.items() if own}
    return [f"{text} ({len(own):,}): {format_list(own, EXAMPLES)}" for text, own in found.items()]
