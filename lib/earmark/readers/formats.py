"""What an annotation file is. Each format becomes a `Table` whose columns have known names."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path
from statistics import mode
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from earmark.data.options import Columns
from earmark.errors import EarmarkError
from earmark.inference.listing import is_audio
from earmark.inference.text import column_key
from earmark.readers.columns import KNOWN
from earmark.readers.tables import Row, Table, grids, is_comment, read_table, read_text, table_of

type Found = tuple[Table, Format]
type Matcher = Callable[[str], bool]  # whether a name is a recording's


class Format(NamedTuple):
    """The headers of a table's times, and of its label where that has an unusual name.

    With no `end`, each row is a point. `doubt` is a question for the user.
    """

    name: str
    start: str = "start"
    end: str = "end"
    label: str = ""
    end_is_length: bool = False
    has_header: bool = True
    doubt: str = ""


RAVEN = Format("Raven table", "Begin Time (s)", "End Time (s)")
AUDACITY = Format("Audacity track", has_header=False)
PLAIN_HEADER = ["start", "end", "label"]
FORMATS = [Format(**entry) for entry in KNOWN["with_header"]]
SAMPLED_ROWS = 20
FREQUENCY_ROW = "\\"  # starts a line of an Audacity track that is no label

# Any other table's times are found by these names.
START, END = "start|begin|onset|from|tmin|xmin|mint", "end|offset|stop|finish|to|tmax|xmax|maxt"
LENGTH = "duration|length|dur|delta"
SAMPLES = 0.0  # a unit that depends on the recording
UNITS: dict[str, float] = KNOWN["units"]
UNIT_KEYS = "|".join([*map(column_key, UNITS), "(?:hh)?mmss(?:ms)?", ""])
NUMBER = r"\d+\.?\d*(?:e[+-]?\d{1,2})?|\.\d+"


def read_format(path: Path, named: Columns, is_recording: Matcher) -> Found | None:
    """The annotations in this file as a table, with its format. None if it holds something else."""

    def find_header(rows: list[list[str]]) -> int | None:
        forms = {at: form for at, row in enumerate(rows) if (form := _format_of(row, named))}
        return min(forms, key=lambda at: not forms[at].end, default=None)

    if path.suffix.lower() == ".textgrid":
        return _read_textgrid(path, named.label), AUDACITY._replace(name="TextGrid")
    if path.suffix.lower() == ".json":
        table = _read_label_studio(path, is_recording)
        return (table, AUDACITY._replace(name="Label Studio export")) if table else None
    if (table := read_table(path, find_header)) and (form := _format_of(table.header, named)):
        return table, form
    return _read_headerless(path, named, is_recording)


def _format_of(header: list[str], named: Columns) -> Format | None:
    """A known format, or else the columns that the user or their own names give."""
    keys = {column_key(cell): cell for cell in header if cell}
    if len(keys) < 2:
        return None
    chosen = [keys.get(column_key(name or ""), "") for name in (named.start, named.end)]

    def find(names: str) -> str:
        form = rf"(?:event|time|t)?(?:{names})(?:time)?(?:in)?(?:{UNIT_KEYS})"
        return next((cell for key, cell in keys.items() if re.fullmatch(form, key)), "")

    for form in FORMATS:
        own = {keys.get(column_key(name)) for name in (form.start, form.end, form.label) if name}
        if None not in own and {*chosen} <= {*own, ""}:
            return form
    start, end = chosen[0] or find(START), chosen[1] or find(END)
    if start and end:
        return Format("table", start, end)
    start, length = start or find("offset|time(?!min)|timestamp"), find(LENGTH)
    is_data = not length and any(seconds(cell) is not None for cell in header)  # 1.5 2.5 start
    form = Format("table", start, length, end_is_length=bool(length))
    return form if start and not is_data else None


@cache
def unit_of(header: str) -> float:
    """The seconds in one unit of this column, or SAMPLES. ELAN's ss.msec is seconds."""
    units = "|".join(map(re.escape, UNITS))
    found = re.search(rf"(?:[\W_]|{START}|{END}|{LENGTH}|time)({units})\W*$", header.lower())
    return UNITS[found[1]] if found and not re.fullmatch(START, column_key(header)) else 1.0


def seconds(cell: str, unit: float = 1.0) -> float | None:
    """12.5, 12,5, 0:12.5 or 00:00:12.5 as a number. None for anything else."""
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", normalize("NFKC", cell).strip().casefold())
    if "," in text and "." in text:  # the first of them is between thousands
        text = re.sub(rf"[{min(',.', key=text.rindex)}](?=\d{{3}})", "", text)
    text = text.replace(",", ".")
    if plain := re.fullmatch(rf"\+?(-?(?:{NUMBER}))\s*(s|sec)?", text):
        return float(plain[1]) * (1.0 if plain[2] else unit)
    if clock := re.fullmatch(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)", text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    return None


def _read_headerless(path: Path, named: Columns, is_recording: Matcher) -> Found | None:
    """The format that most of the first rows fit. A blank .txt is a track with no labels."""

    def shape(cells: list[str]) -> str:
        kinds = ("n" if seconds(c) is not None else "r" if is_recording(c) else "x" for c in cells)
        letters = "".join(kinds)[: max(at + 1 for at, cell in enumerate(cells) if cell)]
        return letters[0] + letters[1:].replace("r", "x")

    def reading(grid: Iterable[Row]) -> list[tuple[str, str, Iterable[Row]]]:
        """The usual shape, the first row's shape and the rows, if most rows have times."""
        rows = (row for row in grid if row[1][0] != FREQUENCY_ROW and not is_comment(row[1]))
        top = list(dropwhile(_is_title, islice(rows, SAMPLED_ROWS)))
        shapes = [letters for _, cells in top if (letters := shape(cells)) != "r"]  # r: no events
        timed = [letters for letters in shapes if re.fullmatch(".*nn.*|nx?", letters)]
        fits = timed and 2 * len(timed) >= len(shapes) and shapes != ["n"]
        return [(mode(timed), shapes[0], chain(top, rows))] if fits else []

    readings = [own for grid in grids(path) for own in reading(grid)]
    readings = readings or reading(_between_spaces(path))
    if not readings:
        has_no_words = re.fullmatch(r"(?:#.*+|[\s,;\ufeff\x1a])++", read_text(path))
        is_blank = path.suffix.lower() == ".txt" and (has_no_words or not path.stat().st_size)
        return (Table(path, PLAIN_HEADER, []), AUDACITY) if is_blank else None
    usual, first, body = max(readings, key=lambda own: len(own[0]))
    fitting = (entry for entry in KNOWN["without_header"] if re.fullmatch(entry["shape"], usual))
    name, header = next(((entry["name"], entry["header"]) for entry in fitting), ("", ""))
    if first[0] != usual[0] and not usual.startswith("nn"):  # the first row is a header
        header = ""
    spare = (named.header or "").count(",") + 1 - len(usual)  # columns that may be left blank
    if is_named := "nn" in first and (spare == 0 or (spare > 0 and usual != "nnx")):
        name, header = "table", named.header or ""
    names = [cell.strip() for cell in header.split(",")]
    if form := _format_of(names, Columns()):
        rows = list(body)
        if not any(any(cells[len(names) :]) for _, cells in rows):
            table = table_of(path, names, rows)
            if is_named or not _is_doubtful(table):
                return table, form._replace(name=name, has_header=False)
    doubt = (
        f"{path.name} has no header, and its {len(usual)} columns could be read in several ways. "
        "Add a header, or name all of them in order, with any word for one that is unused. "
        "For four: --set data.columns.header=start,end,duration,label "
        "(for Sonic Visualiser, start,value,duration,label)"
    )
    return (
        (Table(path, PLAIN_HEADER, []), AUDACITY._replace(doubt=doubt)) if "nn" in first else None
    )


def _is_title(row: Row) -> bool:
    return not any(row[1][1:]) and not re.search(r"\d", row[1][0]) and not is_audio(row[1][0])


def _between_spaces(path: Path) -> list[Row]:
    """Rows such as `1.5 2.5 dog bark`. Whole numbers are not seconds here: TIMIT counts samples."""
    rows = []
    for line, words in enumerate(map(str.split, read_text(path).split("\n")), 1):
        cells = list(takewhile(lambda word: is_audio(word) or seconds(word) is not None, words))
        if words:
            rows.append((line, [*cells, " ".join(words[len(cells) :])]))
    has_decimals = any(re.search(r"\d[.,:]\d", "\t".join(cells[:-1])) for _, cells in rows)
    return rows if has_decimals else []


def _is_doubtful(table: Table) -> bool:
    """Whether the second column could be an end, or Sonic Visualiser's height on the screen."""
    first, second, last = ([seconds(c) or 0 for c in table.cells(at)] for at in (0, 1, -1))
    is_constant = len(set(second)) == 1 < len(set(first))
    if "value" in table.header:
        is_rounder = any(a % 1 for a in first) and not any(b % 1 for b in second)
        is_before_start = any(b < a for a, b in zip(first, second, strict=True))
        return not (is_constant or is_rounder or is_before_start)
    is_saved_so = table.header == PLAIN_HEADER and table.path.suffix.lower() == ".csv"
    return is_saved_so and (is_constant or any(number % 1 for number in last))


def _read_textgrid(path: Path, tier_name: str | None) -> Table:
    """Praat's intervals and points that have text, from every tier or the one that is named."""
    from praatio.utilities import errors, textgrid_io

    try:
        tiers = textgrid_io.parseTextgridStr(read_text(path))["tiers"]
    except (errors.PraatioException, ValueError, IndexError) as error:
        raise EarmarkError(f"{path.name} can't be read as a TextGrid: {error}") from error
    tiers = [tier for tier in tiers if tier["name"] == tier_name] or tiers
    rows = [[str(e[0]), str(e[-2]), e[-1]] for tier in tiers for e in tier["entries"]]
    return Table(path, PLAIN_HEADER, list(enumerate(rows, 1)))


def _read_label_studio(path: Path, is_recording: Matcher) -> Table | None:
    """A row for each labelled region. A task that was submitted with none has no events."""
    if b'"annotations"' not in path.read_bytes().replace(b"\0", b""):  # in UTF-16 too
        return None
    rows: list[Row] = []
    try:
        for number, task in enumerate(json.loads(read_text(path)), 1):
            name = next(filter(is_audio, map(_without_query, task["data"].values())))
            if not is_recording(name):
                name = re.sub(r"^.*/upload/(\d+/)?[0-9a-f]{8}-", "", name)
            for work in (work for work in task["annotations"] if not work.get("was_cancelled")):
                rows.append((number, [name, "", "", ""]))
                for value in (result.get("value", {}) for result in work["result"]):
                    times = [str(value.get(edge, "")) for edge in ("start", "end")]
                    rows += [(number, [name, *times, text]) for text in value.get("labels", [])]
    except json.JSONDecodeError as error:
        raise EarmarkError(f"{path.name} can't be read as JSON: {error}") from error
    except KeyError, TypeError, AttributeError, StopIteration:
        return None  # some other JSON
    table = Table(path, ["fname", *PLAIN_HEADER], rows)
    return table if any(table.cells(1)) else None


def _without_query(link: object) -> str:
    """The file in /data/local-files/?d=a.wav, or in a signed link such as https://…/a.wav?key=1."""
    return unquote(str(link).rpartition("?d=")[2].partition("?")[0])
