"""`earmark run`. It imports little, so that the kernels' imports overlap the runner's own."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from earmark.pipeline.preload import start_server
from earmark.system import hardware


def run(
    recipe_name: str,
    data: str = "demo",
    out: Path | None = None,
    changes: Sequence[str] = (),
    *,
    jobs: int | None = None,
    dry_run: bool = False,
    scheduler: str | None = None,
    train_only: bool = False,
) -> Path:
    """Do whatever the experiment still lacks, and return its folder."""
    hardware.wait_passively()
    with nullcontext() if dry_run else start_server() as server:
        from earmark.pipeline.run import sweep

        return sweep(
            recipe_name,
            data,
            out,
            changes,
            server,
            jobs=jobs,
            scheduler=scheduler,
            train_only=train_only,
        )
