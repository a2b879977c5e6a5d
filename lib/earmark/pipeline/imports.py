"""The files that a piece of code brings in, found without running it."""

import ast
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

BY_NAME = ("import_module", "__import__", "run_module")
MAGICS = ("run_line_magic", "run_cell_magic")
SCRIPTS = (".py", ".ipy", ".ipynb")


@dataclass(frozen=True)
class References:
    """`modules` are dotted names, with leading dots where relative, and `from a import b` as a.b.

    `strings` may name scripts or folders. `opaque` says that something is imported or run under a
    name which is known only at run time. `written` are the files that `%%writefile` makes.
    """

    modules: tuple[str, ...]
    strings: tuple[str, ...]
    opaque: bool
    extends_path: bool
    written: tuple[str, ...]


def as_python(source: str) -> str:
    """A cell as plain Python, with IPython's magics as the calls that they stand for."""
    try:
        ast.parse(source)
    except SyntaxError:
        from IPython.core.inputtransformer2 import TransformerManager

        return TransformerManager().transform_cell(source)
    return source


def _nodes(source: str) -> Iterator[ast.AST]:
    """Those of the code, and of the code that its magics run."""
    try:
        tree = ast.parse(as_python(source))
    except SyntaxError, ValueError:
        return
    for node in ast.walk(tree):
        yield node
        if isinstance(node, ast.Call) and _called(node) in MAGICS:
            for text in _texts(node.args[1:]):
                yield from _nodes(re.sub(r"^(-\w+( \d+)? +)+", "", text))


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _texts(nodes: Sequence[ast.AST]) -> list[str]:
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def imported_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        base = "." * node.level + (f"{node.module}." if node.module else "")
        return [base + alias.name for alias in node.names]
    return []


@cache
def references(source: str) -> References:
    nodes = list(_nodes(source))
    modules, strings, opaque = [], _texts(nodes), False
    written = []
    for node in nodes:
        modules += imported_by(node)
        if not isinstance(node, ast.Call):
            continue
        texts = _texts(node.args)
        if _called(node) in BY_NAME:
            modules += texts[:1]
            opaque |= not _texts(node.args[:1])
        elif _called(node) in MAGICS and len(texts) > 1 and texts[0] in ("run", "load_ext"):
            words = _words(texts[1])
            modules += words
            strings += [*words, *(f"{word}.py" for word in words)]
            opaque |= bool({"$", "{"} & set(texts[1]))
        elif _called(node) in MAGICS and len(texts) > 1 and texts[0] in ("writefile", "file"):
            written += _words(texts[1])
    extends_path = any(sign in source for sign in ("sys.path", "addsitedir", "from sys import"))
    return References(tuple(modules), tuple(strings), opaque, extends_path, tuple(written))


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()


def module_files(name: str, root: Path) -> list[Path]:
    """The packages that lead to `name` under `root`, and last the module itself."""
    found: list[Path] = []
    place = root
    for part in name.split("."):
        if part == "*":
            return found + sorted(place.glob("*.py"))
        if not part.isidentifier():
            break
        place = place / part
        if (place / "__init__.py").is_file():
            found.append(place / "__init__.py")
        elif place.with_suffix(".py").is_file():
            return [*found, place.with_suffix(".py")]
    return found


def relative_files(name: str, importer: Path) -> list[Path]:
    """The same for a name with leading dots, as the file `importer` means it."""
    rest = name.lstrip(".")
    package = importer.parents[min(len(name) - len(rest), len(importer.parents)) - 1]
    return [*package.glob("__init__.py"), *module_files(rest, package)]
