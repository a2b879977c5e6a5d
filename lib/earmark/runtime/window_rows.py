"""A submission with a row for each window, named `<the recording's stem>_<the end second>`."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

ROW_ID = re.compile(r"(.+)_(\d{1,6})")
USUAL_SECONDS = 60


def row_id(stem: str, end: float) -> str:
    return f"{stem}_{end:.0f}"


def place(row: str) -> tuple[str, int]:
    """The stem and the end second that a row names."""
    stem, _, end = row.rpartition("_")
    return stem, int(end)


def window_seconds(rows: Sequence[str]) -> int:
    """The windows' length, or 0 unless all of these can be the names of windows."""
    if not all(ROW_ID.fullmatch(row) and place(row)[1] for row in rows):
        return 0
    return math.gcd(*(place(row)[1] for row in rows))


def last_ends(rows: Iterable[str]) -> dict[str, int]:
    """For each stem, the end of its last row."""
    return dict(sorted(map(place, rows)))


def window_ends(
    seconds: Mapping[str, float], window: float, sample: Sequence[str]
) -> list[tuple[str, float]]:
    """The stem and end of every row, for recordings of these lengths. An unreadable one's is 0.

    A sample that names several recordings, and all of these, is complete, and gives the rows.
    Otherwise it only shows the form: a recording has a row for each window that it fills by half,
    or if it is unreadable as many as most others, and at least those that the sample names.
    """
    asked = last_ends(sample)
    if len(asked) > 1 and asked.keys() >= seconds.keys():
        return [(stem, end) for stem, end in map(place, sample) if stem in seconds]
    counts = {stem: max(round(own / window), 1) for stem, own in seconds.items() if own}
    ((usual, _),) = Counter(counts.values() or [max(USUAL_SECONDS // window, 1)]).most_common(1)
    return [
        (stem, window * (number + 1))
        for stem in seconds
        for number in range(int(max(counts.get(stem, usual), asked.get(stem, 0) // window)))
    ]
