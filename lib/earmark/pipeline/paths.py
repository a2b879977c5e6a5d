"""Parameters whose values name files or folders.

A recipe holds such a value as an absolute path, a notebook gets it as a relative path, and a key
holds the content, so that moving the file changes nothing.
"""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from earmark.system.files import content_digest


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    """`value` with `change` applied to each string in it, inside lists and mappings too."""
    if isinstance(value, dict):
        return {key: map_strings(part, change) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(part, change) for part in value]
    return change(value) if isinstance(value, str) else value


def strings_in(value: Any) -> list[str]:
    found: list[str] = []
    map_strings(value, found.append)
    return found


def located(text: str, folders: Sequence[Path]) -> str:
    """The absolute path of `text` in the first folder that has it, or else `text` itself."""
    places = [os.path.join(folder.absolute(), os.path.expanduser(text)) for folder in folders]
    return next(filter(os.path.exists, places), text) if text else text


def could_be_path(text: str) -> bool:
    """Values such as "." and "/" are taken for separators, and not for folders."""
    return bool(re.search(r"\w", text))


def relative_to(value: Any, folder: Path) -> Any:
    """`value` with each absolute path of an existing file as it is reached from `folder`."""

    def relative(text: str) -> str:
        if not (os.path.isabs(text) and could_be_path(text) and os.path.exists(text)):
            return text
        parent, name = os.path.split(text)  # a link keeps its own name, and so its suffix
        return os.path.join(os.path.relpath(os.path.realpath(parent), folder.resolve()), name)

    return map_strings(value, relative)


def input_digests(parameters: Any, out: Path) -> dict[str, str]:
    """The content of each file or folder that a step's parameters name, by the value that does.

    Steps run in folders directly inside `out`, so these values begin with "../".
    """
    names = [
        text for text in strings_in(parameters) if text.startswith("../") and could_be_path(text)
    ]
    places = {name: Path(os.path.normpath(out / name.removeprefix("../"))) for name in names}
    return {
        name: content_digest(place, skipped=out)
        for name, place in places.items()
        if os.path.exists(place)
    }
