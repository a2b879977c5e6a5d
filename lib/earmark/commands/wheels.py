"""The packages of an exported model as wheels, for a Kaggle notebook that has no internet."""

import subprocess
import sys
from pathlib import Path

from earmark.errors import EarmarkError

PYTHONS = ("3.11", "3.12", "3.13")  # Kaggle's follows its image, so all that Earmark runs on
PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 29)))


def fetch(requirements: str, folder: Path) -> list[Path]:
    """Download into `folder`, from wherever pip is set up to look."""
    (folder / "requirements.txt").write_text(requirements, encoding="utf-8")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    command += ["--retries=1", "--timeout=10", "--only-binary=:all:", f"--dest={folder}"]
    command += [f"--requirement={folder / 'requirements.txt'}"]
    command += [f"--platform={platform}" for platform in PLATFORMS]
    for python in PYTHONS:
        done = subprocess.run(
            [*command, f"--python-version={python}"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            reason = (done.stderr.strip().splitlines() or ["pip failed"])[-1]
            raise EarmarkError(f"For Python {python}: {reason.removeprefix('ERROR: ')}")
    return sorted(folder.glob("*.whl"))
