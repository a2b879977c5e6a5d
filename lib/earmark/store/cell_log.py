"""Which values of its parameters a running notebook really used, whatever order its cells ran in.

Each name that a cell sets inherits the parameter values that the cell read, directly or through
other names. A record is made from those, and not from what the parameters happen to hold now.
"""

import ast
import json
from contextlib import suppress
from typing import Any

from earmark.errors import EarmarkError
from earmark.parameters import Parameter, checked, declared

Used = dict[str, set[str]]  # by parameter, its values as JSON
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
KEY = "_earmark_cell_log"


def _names(node: ast.AST, context: type) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except SyntaxError:
        return []


class CellLog:
    """`namespace` is the notebook's globals(), where IPython keeps each cell's source in `_ih`."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.inherited: dict[str, Used] = {}
        self.functions: dict[str, set[str]] = {}  # the names that each reads when it is called
        self.identities: dict[str, int] = {}
        if "get_ipython" in namespace:
            namespace["get_ipython"]().events.register("post_run_cell", self._after_cell)

    @classmethod
    def of(cls, namespace: dict[str, Any]) -> "CellLog":
        if KEY not in namespace:
            namespace[KEY] = cls(namespace)
        return namespace[KEY]

    def parameters(self) -> dict[str, Parameter]:
        """Those of the cells of literals that set `out`, papermill's too."""
        cells = []
        for source in self.namespace.get("_ih", []):
            with suppress(ValueError, SyntaxError):
                cells += [found] if "out" in (found := declared(source)) else []
        if cells:
            return {k: v for cell in sorted(cells, key=_typed) for k, v in cell.items()}
        plain = (bool, int, float, str, type(None))
        names = [k for k, v in self.namespace.items() if isinstance(v, plain) and k[0] != "_"]
        return {name: Parameter(None, Any, "", annotated=False) for name in names}

    def current(self) -> dict[str, Any]:
        """The values as they stand, checked against the types that they were given."""
        return {
            name: checked(name, self.namespace[name], own.kind if own.annotated else Any)
            for name, own in self.parameters().items()
            if name in self.namespace
        }

    def used(self) -> dict[str, Any]:
        """The values behind what the running cell reads. Refuses if they don't belong together."""
        values = self.current()
        cell = self.namespace.get("_ih", [""])[-1]
        for name, seen in self._behind(_statements(cell)).items():
            if len(seen) > 1:
                raise EarmarkError(
                    f"Some cells ran with {name} = {' and others with '.join(sorted(seen))}. Run "
                    f"again from the first cell that uses `{name}`. Nothing was saved or replaced."
                )
            values[name] = json.loads(min(seen))
        return values

    def _behind(self, statements: list[ast.stmt]) -> Used:
        parameters, used = self.parameters(), dict[str, set[str]]()
        fresh: set[str] = set()  # what this cell has set before it reads it
        for statement in statements:
            if isinstance(statement, DEFINITIONS):
                self.functions[statement.name] = _names(statement, ast.Load) - _own(statement)
                continue
            pending, seen = _names(statement, ast.Load) - _own(statement), set()
            while pending:
                seen.add(name := pending.pop())
                pending |= self.functions.get(name, set()) - seen
            for name in seen & set(parameters) & set(self.namespace):
                used.setdefault(name, set()).add(json.dumps(self.namespace[name], default=str))
            for name in seen - fresh - set(parameters):
                for parameter, values in self.inherited.get(name, {}).items():
                    used.setdefault(parameter, set()).update(values)
            fresh |= _set_by(statement)
        return used

    def _after_cell(self, result: Any) -> None:
        statements = _statements(self.namespace.get("_ih", [""])[-1])
        used = self._behind(statements)
        for name in set().union(*map(_set_by, statements)):
            identity = id(self.namespace.get(name))
            if result.success or identity != self.identities.get(name):
                self.inherited[name], self.identities[name] = used, identity
        for statement in statements if result.success else ():  # such as forest.fit(...)
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "fit" | "compile"))):
                    self.inherited[name] = used


def _typed(cell: dict[str, Parameter]) -> bool:
    return any(parameter.annotated for parameter in cell.values())


def _set_by(statement: ast.stmt) -> set[str]:
    return set() if isinstance(statement, DEFINITIONS) else _names(statement, ast.Store)


def _own(node: ast.AST) -> set[str]:
    """Names that are local to a function, a lambda or a comprehension within `node`."""
    local = {arg.arg for arg in ast.walk(node) if isinstance(arg, ast.arg)}
    scopes = [
        n for n in ast.walk(node) if isinstance(n, (*DEFINITIONS, ast.comprehension, ast.For))
    ]
    return local.union(*(_names(scope, ast.Store) for scope in scopes))
