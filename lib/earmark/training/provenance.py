"""What an executed notebook records about how it came to be."""

import platform
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from earmark.system import hardware
from earmark.system.files import digest, file_digest

PACKAGE = Path(__file__).parents[1]
LIBRARIES = {
    **{name: name for name in ("numpy", "pandas", "av", "soxr", "librosa", "scipy")},
    **{name: name for name in ("tensorflow", "keras", "kapre", "torch", "transformers")},
    "sklearn": "scikit-learn",
}


def code_version() -> str:
    """The release, a fingerprint of the source, and the commit when run from a checkout."""
    source = digest([file_digest(path) for path in sorted(PACKAGE.rglob("*.py"))])[:8]
    version = f"earmark {metadata.version('earmark')}, source {source}"
    if (PACKAGE.parents[1] / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty"]
            commit = subprocess.check_output(
                command, cwd=PACKAGE, text=True, stderr=subprocess.DEVNULL
            )
            version += f", commit {commit.strip()}"
    return version


def provenance(parameters: dict[str, Any], data: str, seed: int) -> dict[str, Any]:
    libraries = {"python": platform.python_version()}
    for module, name in LIBRARIES.items():
        if module in sys.modules:
            libraries[name] = str(sys.modules[module].__version__)
    used = f"device used: {hardware.device()}; threads used: {hardware.threads()}"
    return {
        "parameters": parameters,
        "seed": seed,
        "data": data,
        "code": code_version(),
        "libraries": libraries,
        "hardware": f"{hardware.describe()}; {used}",
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
    }
