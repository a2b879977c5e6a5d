"""`earmark predict`: the runtime's command, and a plot."""

from pathlib import Path
from typing import Any

from earmark.errors import EarmarkError
from earmark.runner.finished import finished_card
from earmark.runtime import command, results
from earmark.runtime.ensemble import Ensemble
from earmark.system import hardware


def load(out: Path, member: str | None, *, trust_code: bool) -> Ensemble:
    hardware.reuse_buffers()
    return Ensemble(finished_card(out, member), threads=hardware.threads(), trust_code=trust_code)


def over_time(ensemble: Ensemble, audio: list[Path], plot: Path | None, **settings: Any) -> None:
    if plot and (len(audio) > 1 or audio[0].is_dir()):
        raise EarmarkError("--plot takes one recording at a time.")
    results.require_replaceable(plot, "plot")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise EarmarkError("--plot takes a file that ends in .png, .svg or .pdf.")
    timelines = command.over_time(ensemble, audio, **settings)
    if plot:
        from earmark.display import page
        from earmark.display.over_time import timeline_figure

        ((name, timeline),) = timelines.items()
        drawn = timeline_figure(timeline, ensemble.classes, name)
        command.save(plot, page.picture(drawn, plot.suffix.lower()[1:], dpi=120))
