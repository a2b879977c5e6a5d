"""`earmark predict`: what an exported predict.py does, for an experiment, and with --plot."""

import argparse

from earmark.errors import EarmarkError
from earmark.inference import arguments


def predict(words: list[str]) -> None:
    given = _parse(words)  # before the imports, so that --help is instant
    from earmark.inference import command
    from earmark.inference.ensemble import Ensemble
    from earmark.pipeline.finished import finished_card, next_round
    from earmark.system import hardware, written

    if plot := given.plot:
        if len(given.audio) > 1 or given.audio[0].is_dir():
            raise EarmarkError("--plot takes one recording at a time.")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise EarmarkError("--plot takes a file that ends in .png, .svg or .pdf.")
    hardware.reuse_buffers()
    card, threads = finished_card(given.out, given.member), given.threads or hardware.threads()
    ensemble = Ensemble(card, threads=threads, trust_code=given.trust_code)
    timelines = command.run(ensemble, given, next_round(given.out) if given.review else None)
    if plot:
        from earmark.plots import page
        from earmark.plots.over_time import timeline_figure

        ((name, timeline),) = timelines.items()
        drawn = timeline_figure(timeline, card.classes, name)
        written.write(plot, page.picture(drawn, plot.suffix.lower()[1:]), "plot")


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "earmark predict",
        "%(prog)s OUT AUDIO... [options]",
        "Tag or search audio with a finished experiment, or make a submission.",
    )
    add = parser.add_argument
    add("out", metavar="OUT", type=arguments.path, help="a finished experiment, or an export")
    add("--member", metavar="NAME", help="use one member, not the blend")
    add("--plot", metavar="FILE", type=arguments.path, help="draw the timeline: PNG, SVG or PDF")
    arguments.add_options(parser)
    return arguments.parse(parser, words)
