"""The code and the parameter values that a notebook's result came from, in any order of cells.

Each statement that has run is a node in a graph. Its edges lead to the statements that made the
names it read, so scratch cells that a result doesn't depend on are no part of its record.
"""

import ast
import json
import math
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from earmark.errors import EarmarkError
from earmark.parameters import checked, declared

KEY = "_earmark_cell_log"
FOLDERS = {"out", "data"}  # they mark the parameters cell, and are also common scratch names
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
BLOCKS = (ast.If, ast.For, ast.While, ast.With, ast.Try, ast.ExceptHandler)
# A statement that uses one of these methods changes the networks that it reads.
TRAINING = {".fit", ".compile", ".step", ".gradient", ".train_on_batch", ".load_state_dict"}
NETWORK_METHODS = ("state_dict", "get_weights", "get_params")  # PyTorch, Keras, scikit-learn
# Folds share their code although it names them, as in `for k in (1, 2):`, `train(2)` or `fold=2`.
WHICH_FOLD = re.compile(r"\Afor .*|(?<=\()\d+(?=[,)])|(?<=fold=)\d+")
WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|capture)\b.*|(?<!\S)%time ")


@dataclass(eq=False)
class Cell:
    """One run of a cell. `place` is its id in JupyterLab, and `code` leaves out its settings."""

    source: str
    statements: list[ast.stmt]
    place: str
    began: float = 0.0
    ended: float = math.inf
    code: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Statement:
    """`values` are the parameters that it read, as JSON, and `inputs` made the other names.

    A function or class reads its `later` names when it is called. A network lists its `trainings`
    by cell, so that running a cell again replaces them.
    """

    cell: Cell
    values: dict[str, str] = field(default_factory=dict)
    inputs: list[Statement] = field(default_factory=list)
    later: set[str] = field(default_factory=set)
    trainings: dict[str, Statement] = field(default_factory=dict)


class CellLog:
    """Follows the notebook whose globals() is `namespace`. Outside IPython it has no cells."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace, self.cell = namespace, Cell("", [], "")
        self.made: dict[str, Statement] = {}
        self.values: dict[str, Any] = {}
        self.before: dict[str, int] = {}
        self.types: dict[str, Any] = {}
        if "get_ipython" not in namespace:
            self.types = {name: Any for name in namespace if not name.startswith("_")}
            return
        self.shell = namespace["get_ipython"]()
        for source in self.shell.history_manager.input_hist_raw:
            self._end(success=True)
            self._begin(source)
        self._note_parameters()
        events = self.shell.events
        events.register("pre_run_cell", lambda info: self._begin(info.raw_cell, info.cell_id))
        events.register("post_run_cell", lambda result: self._end(success=result.success))

    def current(self) -> dict[str, Any]:
        """The parameters. One whose name was reused for something else keeps its last value."""
        names = (self.types.keys() & self.namespace.keys()) - self.made.keys() - FOLDERS
        return self.values | {k: self.namespace[k] for k in names if _as_json(self.namespace[k])}

    def check(self, **folders: str) -> None:
        """Convert the parameters to their declared types, or name one that has a wrong value."""
        self.values = {k: checked(k, v, self.types.get(k, Any)) for k, v in self.current().items()}
        self.namespace |= {k: v for k, v in self.values.items() if k not in {*self.made, *FOLDERS}}
        self.values |= folders

    def used(self) -> tuple[dict[str, Any], list[Cell]]:
        """The parameter values and the cells that the running cell's inputs came from."""
        earlier = dict(self.made)
        pending, seen = [self._add(node, success=True) for node in self.cell.statements], set()
        self.made, values = earlier, dict[str, Any]()
        while pending:
            if (statement := pending.pop()) in seen:
                continue
            seen.add(statement)
            pending += [*statement.inputs, *statement.trainings.values()]
            for name, text in statement.values.items():
                if values.setdefault(name, value := json.loads(text)) != value:
                    first, second = sorted([values[name], value], key=str)
                    raise EarmarkError(
                        f"Some cells ran with {name} = {first!r} and others with {second!r}. Run "
                        f"again from the first cell that uses `{name}`. Nothing was saved."
                    )
        stated = json.loads(_as_json(self.current()))
        values = stated | {k: v for k, v in values.items() if v != stated.get(k)}  # 0 equals 0.0
        return dict(sorted(values.items())), sorted({s.cell for s in seen}, key=lambda c: c.began)

    def _begin(self, source: str, place: str | None = None) -> None:
        self.cell = Cell(source, [], place or source, time.monotonic())
        self.before = {name: id(value) for name, value in self.namespace.items()}
        with suppress(SyntaxError, ValueError):
            code = self.shell.transform_cell(WRAPPING_MAGIC.sub("", source))
            self.cell.statements = ast.parse(code).body

    def _end(self, *, success: bool) -> None:
        if self.cell.ended < math.inf:  # IPython also reports the end of an empty cell
            return
        self.cell.ended = time.monotonic()
        self._note_parameters()
        for node in self.cell.statements:
            self._add(node, success=success)
        self.values = self.current()

    def _note_parameters(self) -> None:
        """A parameters cell sets `out` and `data` to paths. Papermill adds a cell of its own."""
        head = takewhile(lambda n: "open_experiment(" not in ast.unparse(n), self.cell.statements)
        nodes = [node for node in head if isinstance(node, ast.Assign | ast.AnnAssign)]
        types: dict[str, Any] = {name: Any for node in nodes for name in _set_by(node)}
        if self.cell.source.startswith("# Parameters\n"):
            self.types = types | self.types
        paths = {k for k in FOLDERS if isinstance(self.namespace.get(k), str | os.PathLike)}
        if paths & types.keys() >= FOLDERS:
            typed = [node for node in nodes if isinstance(node, ast.AnnAssign)]
            lines = [f"{ast.unparse(n.target)}: {ast.unparse(n.annotation)} = 0" for n in typed]
            self.types = types | {k: own.kind for k, own in declared("\n".join(lines)).items()}
            self.values = {k: v for k, v in self.values.items() if k in {*types, *FOLDERS}}

    def _add(self, node: ast.stmt, *, success: bool) -> Statement:
        """Enter a statement of the running cell into the graph."""
        statement, names, read = Statement(self.cell), _set_by(node), _read_by(node) - _local(node)
        if not success:  # the cell may have stopped before this statement
            names = {
                k
                for k in names
                if k in self.namespace and id(self.namespace[k]) != self.before.get(k)
            }
        if self._is_setting(node):
            self.made = {name: own for name, own in self.made.items() if name not in names}
            return statement
        if isinstance(node, DEFINITIONS):
            statement.later, read = read, set()
        while more := {n for k in read & self.made.keys() for n in self.made[k].later} - read:
            read |= more
        code, values = ast.unparse(node), self.current()
        self.cell.code.append(WHICH_FOLD.sub("", code, 1) if ".open_fold" in read else code)
        for name in read - FOLDERS - self.made.keys() & values.keys():
            statement.values[name] = _as_json(values[name])
        statement.inputs = [self.made[name] for name in read & self.made.keys()]
        if success and read & TRAINING:
            for name in read & self.made.keys():
                if _is_network(self.namespace.get(name)):
                    self.made[name].trainings[self.cell.place] = statement
        if isinstance(node, ast.For):  # as in `for fold in (1, 2)`
            names -= _set_by(node.target) & self.types.keys()
        self.made |= dict.fromkeys(names, statement)
        return statement

    def _is_setting(self, node: ast.stmt) -> bool:
        """Whether it only gives parameters plain values, made from no other variable."""
        names = _set_by(node)
        return (
            isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
            and bool(names)
            and all(k in {*self.types, "fold"} and _as_json(self.namespace.get(k)) for k in names)
            and not _read_by(node) & (self.made.keys() - names)
        )


def _as_json(value: Any) -> str:
    """Empty for a value that is not plain data."""
    with suppress(TypeError, ValueError):
        return json.dumps(
            value, default=lambda x: x.item() if isinstance(x, np.generic) else os.fspath(x)
        )
    return ""


def _is_network(value: Any) -> bool:
    return any(hasattr(type(value), method) for method in NETWORK_METHODS)


def _names(node: ast.AST, context: type) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def _read_by(node: ast.AST) -> set[str]:
    """The names that it reads before it has set them itself, and its attributes, as ".fit"."""
    if not isinstance(node, BLOCKS):
        attributes = {f".{n.attr}" for n in ast.walk(node) if isinstance(n, ast.Attribute)}
        return _names(node, ast.Load) | attributes
    read, fresh = set[str](), set[str]()
    for child in ast.iter_child_nodes(node):
        read, fresh = read | _read_by(child) - fresh, fresh | _names(child, ast.Store)
    return read


def _set_by(node: ast.AST) -> set[str]:
    return {node.name} if isinstance(node, DEFINITIONS) else _names(node, ast.Store) - _local(node)


def _local(node: ast.AST) -> set[str]:
    """The names that belong to a function, a lambda or a comprehension within `node`."""
    scopes = [n for n in ast.walk(node) if isinstance(n, (*DEFINITIONS, ast.comprehension))]
    arguments = {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)}
    return arguments.union(*(_names(scope, ast.Store) for scope in scopes))
