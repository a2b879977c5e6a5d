"""Writing files whole, and fingerprinting what is in them."""

import ast
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

CACHE_LEDGER = ".earmark-entries"
QUICK_TO_READ = 2**22  # bytes
_TEXT = (ast.Constant, ast.JoinedStr)


def cache_folder() -> Path:
    """Where decoded audio, embeddings and downloads are kept."""
    if not (named := os.environ.get("EARMARK_CACHE")):
        import platformdirs

        named = platformdirs.user_cache_dir("earmark")
    return Path(named).expanduser().absolute()


def cache_path(part: str, *names: str) -> Path:
    """The place of one cache entry, a file or a folder, whose parent then exists.

    A place that is still free is entered in the cache's ledger, so that clearing may remove it.
    """
    path = cache_folder().joinpath(part, *names)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        record_in_cache(path)
    return path


def record_in_cache(path: Path) -> None:
    """Enter `path` in the ledger as Earmark's own, with any files in it, if it is in the cache."""
    if path.is_relative_to(root := cache_folder()):
        root.mkdir(parents=True, exist_ok=True)
        places = [path, *path.rglob("*")] if path.is_dir() else [path]
        with (root / CACHE_LEDGER).open("a", encoding="utf-8") as ledger:
            ledger.write("".join(f"{place.relative_to(root).as_posix()}\n" for place in places))


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        yield scratch
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """The file's content; empty if it is absent or damaged, so that its maker runs again."""
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def digest(*values: Any) -> str:
    """A short fingerprint of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_digest(path: Path, skipped: Path | None = None) -> str:
    """A fingerprint of a file, or of the names and contents of the files in a folder.

    It leaves out hidden files and the folder `skipped`. Large contents are read again only when a
    file's size or times have changed.
    """
    files = {"": path} if path.is_file() else {}
    for folder, inner, names in os.walk(path, followlinks=True):
        here = Path(folder)
        seen = {skipped, *(above.resolve() for above in (here, *here.parents))}  # links may loop
        inner[:] = [n for n in inner if not _is_hidden(n) and (here / n).resolve() not in seen]
        shown = [here / name for name in names if not _is_hidden(name)]
        files |= {file.relative_to(path).as_posix(): file for file in shown if file.is_file()}
    stats = {name: file.stat() for name, file in files.items()}
    if sum(stat.st_size for stat in stats.values()) < QUICK_TO_READ:
        return digest({name: file_digest(file) for name, file in files.items()})
    stamps = {name: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()}
    known = cache_path("surveys", f"{digest(str(path.resolve()), stamps)}.json")
    if not (found := read_json(known)):
        write_json(known, found := {name: file_digest(file) for name, file in files.items()})
    return digest(found)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def code_shape(tree: ast.Module, *, messages: bool = True) -> str:
    """The source of `tree`, which is changed in place, without its comments, docstrings and layout.

    Without `messages`, it also lacks the words that it prints and that its errors carry.
    """
    for node in ast.walk(tree):
        documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
        if isinstance(node, documented) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
        if not messages and isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc.args = []
        if not messages and isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print":
            node.args = [arg for arg in node.args if not isinstance(arg, _TEXT)]
    return ast.unparse(tree)


@cache
def code_digest(*paths: str | Path) -> str:
    """A fingerprint of what these modules do, for naming what they compute."""
    sources = [Path(path).read_text(encoding="utf-8") for path in paths]
    return digest([code_shape(ast.parse(source)) for source in sources])[:12]
