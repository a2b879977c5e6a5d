"""The command line. Each command imports what it needs, so that --help is instant."""

import errno
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from earmark.errors import EarmarkError, escape_output, printable

app = typer.Typer(
    help="Train, score and ship audio classifiers and detectors from labelled recordings.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
DATA_HELP = "A folder, a table, or: demo, demo-events, demo-numbers, esc10, esc50, fsdkaggle2018."
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]


@app.command()
def run(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or quick, best, scratch, ...")],
    data: Annotated[str, typer.Option(help=DATA_HELP)] = "demo",
    out: Annotated[Path | None, typer.Option(help="Default: outputs/<recipe>-<data name>.")] = None,
    changes: Changes = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Notebooks to run at once.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the steps and stop.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDR", help="Run on Dask.")] = None,
) -> None:
    """Train, analyse and blend. Finished work is skipped."""
    from earmark.pipeline.start import run

    try:
        run(recipe, data, out, changes or [], jobs=jobs, dry_run=dry_run, scheduler=scheduler)
    except KeyboardInterrupt:
        print("Stopped. The same command continues from here.", file=sys.stderr)
        raise typer.Exit(130) from None


@app.command()
def check(
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    csv: Annotated[Path | None, typer.Option(help="Write the clip table here.")] = None,
    changes: Changes = None,
) -> None:
    """Say how the data is read, and what is wrong with it."""
    from earmark.commands.check import check

    check(data, csv, changes or [])


@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def predict(context: typer.Context) -> None:
    """Tag or search audio with a finished experiment, or make a submission."""
    from earmark.commands.predict import predict

    predict(context.args)  # an exported predict.py shares these options, and has no Typer


@app.command()
def find(
    examples: Annotated[str, typer.Argument(help="A sound, a folder of them, or marked audio.")],
    archive: Annotated[str, typer.Argument(help="The folder of recordings to search.")],
    events: Annotated[str, typer.Option(metavar="FILE", help="Write the ranked hits here.")],
    form: Annotated[
        str | None, typer.Option("--format", help="csv, raven, audacity or dcase.")
    ] = None,
    review: Annotated[str, typer.Option(metavar="PAGE", help="Write a review page here.")] = "",
    verdicts: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A page's answers. May be repeated.")
    ] = None,
    top: Annotated[int | None, typer.Option(help="Hits of each class. Default: 1000.")] = None,
    most: Annotated[int | None, typer.Option(help="Hits on the page. Default: 200.")] = None,
    trunk: Annotated[str | None, typer.Option(help="Default: one that suits the examples.")] = None,
    changes: Changes = None,
) -> None:
    """Search recordings for sounds like a few examples, with no training."""
    from earmark.commands.find import find

    files = {"examples": examples, "archive": archive, "events": events, "review": review}
    options = {"format": form, "top": top, "most": most, "trunk": trunk}
    find(files | {"verdicts": verdicts or []}, options, changes or [])


@app.command()
def export(
    out: Annotated[Path, typer.Argument(help="A finished experiment.")],
    folder: Annotated[Path, typer.Argument(help="Where to write the model.")],
    member: Annotated[str | None, typer.Option(help="Export one member, not the blend.")] = None,
    wheels: Annotated[
        bool | None,
        typer.Option(help="Fetch packages for Kaggle. Default: for a competition."),
    ] = None,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run members that are pickled Python.")
    ] = False,
) -> None:
    """Write a folder that tags audio without Earmark or a framework, on Kaggle too."""
    from earmark.commands.export import export

    export(out, folder, member, wheels=wheels, trust_code=trust_code)


@app.command()
def score(
    submission: Path,
    truth: Path,
    metric: Annotated[
        str, typer.Option(help="Such as map@3 or roc_auc. Default: what suits the submission.")
    ] = "",
) -> None:
    """Score a submission against a table of true labels, as Kaggle does."""
    from earmark.commands.score import score

    score(submission, truth, metric)


@app.command()
def compare(
    outs: Annotated[
        list[Path], typer.Argument(help="Finished experiments, or one folder to search.")
    ],
) -> None:
    """Compare experiments: their scores, and the settings that differ."""
    from earmark.commands.compare import compare

    compare(outs)


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete Earmark's files.")] = False,
) -> None:
    """Show where the cache is and how large. What is cleared is rebuilt as needed."""
    from earmark.commands.cache import show

    show(clear=clear)


@app.command()
def init(folder: Path) -> None:
    """Copy the notebooks and recipes into a folder, to edit. `run` prefers them from there."""
    from earmark.system.shipped import copy_to

    written, kept = copy_to(folder)
    print(f"Wrote {len(written)} files into {folder}.")
    if kept:
        print(f"{len(kept)} were there already, and are left as they were.")


def main() -> None:
    os.environ.setdefault("MPLBACKEND", "agg")
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    escape_output()
    try:
        if sys.argv[1:2] == ["predict"]:  # it has its own parser, and Typer is slow to start
            from earmark.commands import predict as command

            command.predict(sys.argv[2:])
        else:
            app()
    except KeyboardInterrupt:
        sys.exit(130)
    except (EarmarkError, OSError, MemoryError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        text = f"The disk is full. {error}" if full else str(error) or "Out of memory."
        sys.exit(printable(f"Error: {text}"))
