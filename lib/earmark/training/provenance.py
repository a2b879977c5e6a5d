"""What a notebook records about its run: parameters, code, versions and hardware."""

import os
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
LIBRARIES = "numpy pandas av soxr librosa scipy sklearn tensorflow keras kapre torch transformers"


def code_version() -> str:
    """The release, a fingerprint of the source, and the commit when run from a checkout."""
    source = digest([file_digest(path) for path in sorted(PACKAGE.rglob("*.py"))])[:8]
    version = f"earmark {metadata.version('earmark')}, source {source}"
    if (PACKAGE.parents[1] / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty"]
            done = subprocess.run(command, cwd=PACKAGE, text=True, capture_output=True, check=True)
            version += f", commit {done.stdout.strip()}"
    return version


def code_key(code: list[str]) -> str:
    """A fingerprint of a notebook's statements, and of the modules imported from its folder."""
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.copy().values()
    )
    own = [Path(file) for file in files if file and os.path.dirname(file) == os.getcwd()]
    return digest(sorted(set(code)), sorted(file_digest(path) for path in own if path.is_file()))


def provenance(parameters: dict[str, Any], data: str, seed: int) -> dict[str, Any]:
    libraries = {"python": platform.python_version()}
    for name in filter(sys.modules.get, LIBRARIES.split()):
        libraries[name.replace("sklearn", "scikit-learn")] = str(sys.modules[name].__version__)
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
