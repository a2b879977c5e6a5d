"""`earmark run`. It imports little, so that the kernels' imports overlap the runner's own."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from earmark.pipeline.preload import start_server
from earmark.system import hardware


def run(
    recipe: str,
    data: str = "demo",
    out: Path | None = None,
    changes: Sequence[str] = (),
    *,
    dry_run: bool = False,
    **options: Any,
) -> Path:
    """Do whatever the experiment still lacks, and return its folder. See `run.run_recipe`."""
    hardware.wait_passively()
    with nullcontext() if dry_run else start_server() as server:
        from earmark.pipeline.run import run_recipe

        return run_recipe(recipe, data, out, changes, server, **options)
