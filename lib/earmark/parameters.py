"""A notebook's parameters and their types. Recipes are checked against these annotations."""

import ast
import re
import typing
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import pydantic
from pydantic import Field, TypeAdapter, ValidationError

import earmark
from earmark.errors import EarmarkError, suggest

Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Rate = Annotated[int, Field(ge=1000, le=384000)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Share
Counts = Annotated[list[Count], Field(min_length=1)]

SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}")


def checked(key: str, value: Any, kind: Any) -> Any:
    """`value` as the type `kind`, or an error that names `key`."""
    if kind is Any:
        return value
    try:
        result = TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise EarmarkError(explain(key, error)) from None
    if isinstance(value, bool) and not isinstance(result, bool):
        raise EarmarkError(f"{key}: should be a number, not {str(value).lower()}.")
    return result


def explain(key: str, error: ValidationError) -> str:
    fault = error.errors()[0]
    where = ".".join(
        filter(
            None,
            [
                key,
                *(part for part in fault["loc"] if isinstance(part, str) and part.isidentifier()),
            ],
        )
    )
    message = f"{where}: {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}."
    if fault["type"] == "literal_error" and isinstance(fault["input"], str):
        message += " " + suggest(fault["input"], re.findall("'(.*?)'", fault["msg"]))
    return message


def safe_name(key: str, name: object) -> str:
    """Names of members and blends become file names."""
    if not isinstance(name, str) or not SAFE_NAME.fullmatch(name):
        raise EarmarkError(f"{key}: use letters, digits, '-', '_' and '.' in names, not {name!r}.")
    return name


@dataclass(frozen=True)
class Parameter:
    default: Any
    kind: Any
    comment: str
    annotated: bool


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
        kind: Any = Any if default is None else type(default)
        if isinstance(node, ast.AnnAssign):
            try:  # the user's own notebook
                kind = eval(
                    ast.unparse(node.annotation),
                    vars(typing) | vars(pydantic) | globals() | {"em": earmark},
                )
            except NameError:
                kind = Any
        target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
        comment = lines[(node.end_lineno or 1) - 1].partition("  # ")[2]
        found[ast.unparse(target)] = Parameter(
            default, kind, comment, isinstance(node, ast.AnnAssign)
        )
    return found
