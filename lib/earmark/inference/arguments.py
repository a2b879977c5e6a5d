"""The options of `earmark predict` and of an exported `predict.py`. It is quick to import."""

import argparse
from contextlib import suppress
from pathlib import Path

FORMATS = ("csv", "raven", "audacity", "dcase")
MOST_REVIEWED = 200
PIPE = Path("-")  # standard input or output
ENDINGS = {"review": (".html", ".htm"), "plot": (".png", ".svg", ".pdf")}


def _probability(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text} is not a number between 0 and 1")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(text)


def path(text: str) -> Path:
    return Path(text).expanduser()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", nargs="+", type=path, help="files, folders, or -")
    add = parser.add_argument_group("tagging").add_argument
    add("--csv", metavar="FILE", type=path, help="write every class's probability here")
    add("--like", metavar="SAMPLE", type=path, help="make --csv a submission like this sample")
    add("--metadata", metavar="TABLE", type=path, help="a CSV of the columns that the model reads")
    add("--closed-set", action="store_true", help="label silent and unfamiliar sounds too")
    add = parser.add_argument_group("searching").add_argument
    add("--events", metavar="FILE", type=path, help="write when each sound occurs; - prints it")
    add("--format", choices=FORMATS, help="of --events; default: by its name, or else csv")
    add("--review", metavar="PAGE", type=path, help="write a page to confirm and reject hits on")
    add("--most", metavar="N", type=_count, help=f"hits on that page; default: {MOST_REVIEWED}")
    add = parser.add_argument_group("over time").add_argument
    add("--timeline", action="store_true", help="score window by window")
    add("--audacity", metavar="FILE", type=path, help="write the timeline as a label track")
    add("--window", metavar="S", type=float, help="seconds in a window; default: 2")
    add("--hop", metavar="S", type=float, help="seconds between windows; default: one window")
    least = "least probability for a label; default: 0.5, or a detector's own"
    add("--threshold", metavar="P", type=_probability, help=least)
    add = parser.add_argument_group("running").add_argument
    add("--trust-code", action="store_true", help="load models that are pickled Python")
    add("--threads", metavar="N", type=_count, help="cores to use; default: all")


def parse(parser: argparse.ArgumentParser, words: list[str] | None = None) -> argparse.Namespace:
    """Refuse options that would be ignored. `timeline` ends up true wherever one is needed."""
    parser.allow_abbrev = False
    given = parser.parse_intermixed_args(words)
    used = {name for name, value in vars(given).items() if value is not None and value is not False}
    over_time = {"timeline", "audacity", "plot"}
    needs = {"like": {"csv"}, "format": {"events"}, "review": {"events"}, "most": {"review"}}
    needs |= dict.fromkeys(("window", "hop", "threshold"), {"events", *over_time})
    clashes = {"events": {"csv", "like", "closed_set", *over_time}, "like": over_time}

    def options(names: set[str]) -> str:
        return " or ".join(f"--{n.replace('_', '-')}" for n in sorted(names & vars(given).keys()))

    for name in sorted(used):
        if name in needs and not needs[name] & used:
            parser.error(f"--{name} needs {options(needs[name])}")
        if clash := clashes.get(name, set()) & used:
            parser.error(f"--{name} doesn't go with {options(clash)}")
    for name, endings in ENDINGS.items():
        if name in used and vars(given)[name].suffix.lower() not in endings:
            parser.error(f"--{name} takes a file that ends in {' or '.join(endings)}")
    if given.events == PIPE and (given.review or given.format in ("raven", "audacity")):
        parser.error("--events - prints csv or dcase. For other outputs, give --events a name")
    if PIPE in given.audio and (len(given.audio) > 1 or given.like):
        parser.error("- stands alone, without other audio or --like")
    if PIPE in given.audio and given.events not in (None, PIPE):
        parser.error(f"a stream's events are printed as they come: --events - > {given.events}")
    given.timeline = bool(over_time & used)
    return given
