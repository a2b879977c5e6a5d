"""A notebook's parameters and their types. Recipes are checked against these annotations."""

import ast
import re
import typing
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import pydantic
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

import earmark
from earmark.errors import EarmarkError, suggest

Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
"""The type of a parameter that is a number from 0 to 1.

A recipe or `--set` that gives any other value is refused before training starts.

Example:
    dropout: em.Fraction = 0.1
"""

SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}")


def checked(key: str, value: Any, kind: Any) -> Any:
    """`value` as the type `kind`, or an error that names `key`. Only a plain float may be inf."""
    config = ConfigDict(allow_inf_nan=kind in (float, float | None))
    try:
        result = TypeAdapter(kind, config=config).validate_python(value)
    except ValidationError as error:
        raise EarmarkError(explain(key, error)) from None
    if isinstance(value, bool) and not isinstance(result, bool):
        raise EarmarkError(f"{key}: should be a number, not {str(value).lower()}.")
    return result


def explain(key: str, error: ValidationError) -> str:
    """Pydantic's first complaint as one sentence, which starts with the dotted key."""
    fault = error.errors()[0]
    inner = [part for part in fault["loc"] if isinstance(part, str) and part.isidentifier()]
    where = ".".join([key, *inner]).lstrip(".")
    message = f"{where}: {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}."
    if fault["type"] == "literal_error" and isinstance(fault["input"], str):
        message += " " + suggest(fault["input"], re.findall("'(.*?)'", fault["msg"]))
    return message


def safe_name(key: str, name: object) -> str:
    """Check the name of a member or a blend, which becomes a file name."""
    if not isinstance(name, str) or not SAFE_NAME.fullmatch(name):
        raise EarmarkError(f"{key}: use letters, digits, '-', '_' and '.' in names, not {name!r}.")
    return name


@dataclass(frozen=True)
class Parameter:
    default: Any
    kind: Any
    comment: str
    annotated: bool


def _annotated_type(annotation: ast.expr) -> Any:
    """The type that an annotation names, or Any if it uses a name of the user's own."""
    known = {"em": earmark, "earmark": earmark, "pydantic": pydantic, "typing": typing}
    text = ast.unparse(annotation)
    used = set(re.findall(r"\w+", text))
    for module in (pydantic, typing):
        known |= {name: getattr(module, name) for name in used.intersection(module.__all__)}
    try:
        return eval(text, known)
    except NameError, AttributeError:
        return Any


@cache
def declared(source: str) -> dict[str, Parameter]:
    """The parameters in a cell. One without an annotation has its default's type.

    Raises ValueError or SyntaxError unless every value is a literal.
    """
    found, lines = {}, source.splitlines()
    for node in ast.parse(source).body:
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            continue
        default = ast.literal_eval(node.value)
        if isinstance(node, ast.AnnAssign):
            name, kind = ast.unparse(node.target), _annotated_type(node.annotation)
        else:
            name, kind = ast.unparse(node.targets[0]), Any if default is None else type(default)
        comment = lines[(node.end_lineno or 1) - 1].partition("  # ")[2]
        found[name] = Parameter(default, kind, comment, isinstance(node, ast.AnnAssign))
    return found
