"""Types for a notebook's parameters. Recipes are checked against these annotations."""

import re
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from earmark.errors import EarmarkError, nearest

Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Rate = Annotated[int, Field(ge=1000, le=384000)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Counts = Annotated[list[Count], Field(min_length=1)]

SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}")


def checked(key: str, value: Any, kind: Any) -> Any:
    """`value` as the type `kind`, or an error that names `key`."""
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
        message += " " + nearest(fault["input"], re.findall("'(.*?)'", fault["msg"]))
    return message


def safe_name(key: str, name: object) -> str:
    """Names of members and blends become file names."""
    if not isinstance(name, str) or not SAFE_NAME.fullmatch(name):
        raise EarmarkError(f"{key}: use letters, digits, '-', '_' and '.' in names, not {name!r}.")
    return name


def parameters_in(namespace: dict[str, Any]) -> dict[str, Any]:
    """A running notebook's parameters: its annotated names, checked, or else its plain values."""
    if kinds := namespace.get("__annotations__"):
        values = {name: checked(name, namespace[name], kind) for name, kind in kinds.items()}
        namespace.update(values)
        return values
    plain = (bool, int, float, str, type(None))
    return {k: v for k, v in namespace.items() if isinstance(v, plain) and not k.startswith("_")}
