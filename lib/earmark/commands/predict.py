"""`earmark predict`."""

import sys
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from earmark.errors import EarmarkError
from earmark.scoring import predictions
from earmark.system.files import write_text
from earmark.system.terminal import console, printable
from earmark.tagging import timeline
from earmark.tagging.inputs import named
from earmark.tagging.tagger import Tagger


def whole_clips(out: Path, audio: list[Path], member: str | None, csv: Path | None) -> None:
    _require_harmless(audio, csv)
    with Tagger(out, member) as tagger, warnings.catch_warnings(record=True) as unheard:
        warnings.simplefilter("always", UserWarning)
        table = tagger.predict(audio)
    problems = [
        printable(str(warning.message)) for warning in unheard if "heard it" in str(warning.message)
    ]
    if len(problems) == len(table):
        raise EarmarkError("\n".join(problems))
    scores, width = table.to_numpy(), max(map(len, table.index))
    for name, row, top in zip(table.index, scores, predictions.ranked(scores), strict=True):
        guesses = ", ".join(f"{table.columns[at]} {row[at]:.3f}" for at in top)
        console.print(printable(f"{name:<{width}}  {guesses}"))
    for problem in problems:
        print(f"{problem} Its row holds the class priors.", file=sys.stderr)
    if csv:
        predictions.write(csv, table)


def over_time(
    out: Path,
    audio: list[Path],
    member: str | None,
    settings: dict[str, Any],
    *,
    csv: Path | None,
    plot: Path | None,
    audacity: Path | None,
) -> None:
    _require_harmless(audio, csv, plot, audacity)
    recordings, tables = named(audio), {}
    if len(recordings) > 1 and (plot or audacity):
        raise EarmarkError("--plot and --audacity take one recording at a time.")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise EarmarkError("--plot takes a file that ends in .png, .svg or .pdf.")
    with Tagger(out, member) as tagger:
        for name, source in recordings.items():
            table = tables[name] = tagger.timeline(source, **settings)
            lines = [
                f"{start:9.1f} to {end:9.1f} s  {label}"
                for start, end, label in timeline.events(table)
            ]
            console.print(
                printable("\n".join([name, *(lines or ["  no window is loud and sure enough"])]))
            )
    if csv:
        write_text(csv, pd.concat(tables, names=["fname"]).to_csv(float_format="%.7g"))
    if audacity:
        timeline.write_audacity(audacity, table)
    if plot:
        from earmark.display.training import timeline_figure

        plot.parent.mkdir(parents=True, exist_ok=True)
        timeline_figure(table, name).savefig(plot, dpi=120)


def _require_harmless(audio: list[Path], *outputs: Path | None) -> None:
    """`--csv *.wav` makes the first recording the output."""
    from earmark.data.ingest.folder import is_audio

    for path in filter(None, outputs):
        if is_audio(path.name) or path in audio:
            raise EarmarkError(
                f"{path} is audio, and would be overwritten. Name another output file."
            )
