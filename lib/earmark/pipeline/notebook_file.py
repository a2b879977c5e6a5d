"""Reading a notebook without running it: its cells, its parameters, and what its code imports."""

import ast
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from earmark.errors import EarmarkError
from earmark.parameters import Parameter, declared

IMPORT_FUNCTIONS = ("import_module", "__import__", "run_module")
MAGICS = ("run_line_magic", "run_cell_magic")


@dataclass(frozen=True)
class NotebookFile:
    """`cells` holds the source and tags of each code cell."""

    path: Path
    cells: list[tuple[str, list[str]]]
    parameters: dict[str, Parameter]


def code_cells(path: Path) -> list[tuple[str, list[str]]]:
    try:
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        code = [cell for cell in cells if cell["cell_type"] == "code"]
        return [("".join(cell["source"]), cell["metadata"].get("tags", [])) for cell in code]
    except (ValueError, KeyError) as error:
        raise EarmarkError(f"{path} is not a notebook: {error}") from error


def read_notebook(path: Path) -> NotebookFile:
    cells = code_cells(path)
    source = next((source for source, tags in cells if "parameters" in tags), None)
    if source is None:
        raise EarmarkError(f"{path.name} needs a cell tagged `parameters`.")
    try:
        return NotebookFile(path, cells, declared(source))
    except (ValueError, SyntaxError) as error:
        raise EarmarkError(
            f"The parameters cell of {path.name} may hold only literals: {error}"
        ) from error


@dataclass
class References:
    """What a piece of code refers to.

    `modules` are dotted names: `from a import b` gives "a.b", and a relative import keeps its dots.
    `aliases` are the variables that hold the `earmark` module, such as "em".
    `attributes` has ("em", "show") for `em.show`, and ("em", "*") for any other use of `em`.
    `strings` are its string constants, which may name scripts or folders.
    `choices` are those that it compares a value with, or lists in a `Literal`.
    `is_dynamic` says that it imports or runs something whose name is known only at run time.
    """

    modules: list[str] = field(default_factory=list)
    aliases: set[str] = field(default_factory=set)
    attributes: set[tuple[str, str]] = field(default_factory=set)
    strings: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    is_dynamic: bool = False


@cache
def references(source: str) -> References:
    nodes = list(_nodes(source))
    found = References(strings=_strings(nodes))
    after_dot = {node.value: node.attr for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                found.attributes.add((name, after_dot.get(node, "*")))
            case ast.Compare() | ast.MatchValue() | ast.Subscript(value=ast.Name(id="Literal")):
                found.choices += _strings(list(ast.walk(node)))
            case ast.Import(names=names):
                found.modules += [alias.name for alias in names]
                found.aliases |= {a.asname or a.name for a in names if a.name == "earmark"}
            case ast.ImportFrom(module=module, names=names, level=level):
                prefix = "." * level + (f"{module}." if module else "")
                found.modules += [prefix + alias.name for alias in names]
            case ast.Call(args=args) if _function_name(node) in IMPORT_FUNCTIONS:
                found.modules += _strings(args[:1])
                found.is_dynamic |= not _strings(args[:1])
            case ast.Call(args=[ast.Constant("run" | "load_ext"), ast.Constant(str(line))]):
                words = _words(line)  # what follows %run or %load_ext
                found.modules += words
                found.strings += [*words, *(f"{word}.py" for word in words)]
                found.is_dynamic |= "$" in line or "{" in line
    return found


def parse(source: str) -> ast.Module:
    """The syntax tree of a cell, with IPython's magics as the calls that they stand for."""
    try:
        return ast.parse(source)
    except SyntaxError:
        from IPython.core.inputtransformer2 import TransformerManager

        return ast.parse(TransformerManager().transform_cell(source))


def _nodes(source: str) -> Iterator[ast.AST]:
    """The syntax nodes of the code, and of the code that its magics run."""
    try:
        tree = parse(source)
    except SyntaxError, ValueError:
        return
    for node in ast.walk(tree):
        yield node
        if isinstance(node, ast.Call) and _function_name(node) in MAGICS:
            for text in _strings(node.args[1:]):
                yield from _nodes(re.sub(r"^(-\w+( \d+)? +)+", "", text))  # without its options


def _function_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _strings(nodes: Sequence[ast.AST]) -> list[str]:
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()
