"""`earmark predict`: what an exported predict.py does, for an experiment, and with --plot."""

import argparse

from earmark.inference import arguments


def predict(words: list[str]) -> None:
    given = _parse(words)  # before the imports, so that --help is instant
    from earmark.inference import command
    from earmark.pipeline.finished import finished_card, next_round
    from earmark.system import hardware, written

    hardware.reuse_buffers()
    card = finished_card(given.out, given.member)
    timelines = command.run(card, given, next_round(given.out) if given.review else None)
    if plot := given.plot:
        from earmark.plots import page
        from earmark.plots.charts import timeline_figure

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
