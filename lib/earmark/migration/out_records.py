"""Earmark 0.2 listed the files that it wrote in records of its own, under OUT/steps."""

from pathlib import Path

from earmark.system import written
from earmark.system.files import file_digest

OLD_RECORDS = {
    "steps/written.txt": ("params.yaml", "clips.csv", "notebooks/*.ipynb"),
    "steps/report.json": ("report/*.html",),
}


def adopt_old_records(out: Path) -> None:
    """Move what they list into today's record, so that unedited files aren't taken for edits."""
    for name, patterns in OLD_RECORDS.items():
        if (out / name).is_file():
            known = (out / name).read_bytes()
            for path in (path for pattern in patterns for path in out.glob(pattern)):
                if path.is_file() and file_digest(path).encode() in known:
                    written.record(path)
            (out / name).unlink()
