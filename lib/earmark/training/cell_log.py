"""Which values of its parameters a running notebook really used, whatever order its cells ran in.

Each name that a statement sets inherits the parameter values that it read, directly or through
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
    def of(cls, namespace: dict[str, Any]) -> CellLog:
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
        values, cell = self.current(), self.namespace.get("_ih", [""])[-1]
        inherited, used = dict(self.inherited), dict[str, set[str]]()
        for statement in _statements(cell):
            inherited |= dict.fromkeys(
                _set_by(statement), own := self._behind(statement, inherited)
            )
            used = _merged([used, own])
        for name, seen in used.items():
            first, *others = (json.loads(text) for text in sorted(seen))
            if differing := [other for other in others if other != first]:  # 0 and 0.0 don't
                raise EarmarkError(
                    f"Some cells ran with {name} = {first!r} and others with {differing[0]!r}. Run "
                    f"again from the first cell that uses `{name}`. Nothing was saved or replaced."
                )
            values[name] = values[name] if values.get(name) == first else first
        return json.loads(json.dumps(values, default=str))

    def _behind(self, statement: ast.stmt, inherited: dict[str, Used]) -> Used:
        """A function reads its parameters when it is called, and not when it is defined."""
        pending, read = _read_by(statement) - _own(statement), set()
        if isinstance(statement, DEFINITIONS):
            self.functions[statement.name] = pending
            return {}
        while pending:
            read.add(name := pending.pop())
            pending |= self.functions.get(name, set()) - read
        own = read & set(self.parameters()) & set(self.namespace)
        direct = {name: {json.dumps(self.namespace[name], default=str)} for name in own}
        return _merged([direct, *(inherited.get(name, {}) for name in read - own)])

    def _after_cell(self, result: Any) -> None:
        for statement in _statements(self.namespace.get("_ih", [""])[-1]):
            used = self._behind(statement, self.inherited)
            for name in _set_by(statement):  # a cell that failed may not have got this far
                identity = id(self.namespace.get(name))
                if result.success or identity != self.identities.get(name):
                    self.inherited[name], self.identities[name] = used, identity
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "fit" | "compile"))):
                    others = {k: v for k, v in self.inherited.items() if k != name}
                    self.inherited[name] = self.inherited.get(name, {}) | self._behind(
                        statement, others
                    )


def _merged(parts: list[Used]) -> Used:
    names = {name for part in parts for name in part}
    return {name: set().union(*(part.get(name, ()) for part in parts)) for name in names}


def _read_by(node: ast.AST) -> set[str]:
    """The names that it reads before it has set them itself."""
    if not isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try | ast.ExceptHandler):
        return _names(node, ast.Load)
    read, fresh = set[str](), set[str]()
    for child in ast.iter_child_nodes(node):
        read, fresh = read | _read_by(child) - fresh, fresh | _names(child, ast.Store)
    return read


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
