"""Earmark 0.2 listed the files that it wrote in two records of its own, under OUT/steps."""

from pathlib import Path

from earmark.system import written
from earmark.system.files import file_digest


def adopt_old_records(out: Path) -> None:
    """Move what they list into today's record, so that unedited files aren't taken for edits."""
    for name in ("steps/written.txt", "steps/report.json"):
        if (out / name).is_file():
            known = (out / name).read_bytes()
            for path in [*out.glob("*"), *out.glob("notebooks/*"), *out.glob("report/*")]:
                if path.is_file() and file_digest(path).encode() in known:
                    written.record(path)
            (out / name).unlink()
