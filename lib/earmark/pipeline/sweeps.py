"""The members that one entry of a recipe stands for: each rate, seed, swept value and round."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from earmark.errors import EarmarkError
from earmark.pipeline.recipe import Recipe


@dataclass(frozen=True)
class Variant:
    """`family` is its entry in the recipe. `swept` are its own values. `teachers` are members."""

    family: str
    rate: int
    seed: int
    swept: dict[str, Any]
    teachers: tuple[str, ...] = ()


def variants(recipe: Recipe, families: list[str]) -> dict[str, Variant]:
    """By member's name, each after its teachers."""
    found: dict[str, Variant] = {}
    pending = list(families)
    while pending:
        ready = [name for name in pending if not set(recipe.members[name].teachers) & set(pending)]
        if not ready:
            raise EarmarkError(f"teachers: {', '.join(pending)} wait for each other.")
        pending.remove(ready[0])
        for name, variant in list(_of_family(recipe, ready[0], found)):
            if name.casefold() in map(str.casefold, found):
                raise EarmarkError(f"Two members would both be named {name}.")
            found[name] = variant
    return found


def _of_family(
    recipe: Recipe, family: str, earlier: dict[str, Variant]
) -> Iterator[tuple[str, Variant]]:
    """The first seed and round have no suffix, so that adding more reuses what was trained."""
    spec = recipe.members[family]
    teachers = tuple(name for name, other in earlier.items() if other.family in spec.teachers)
    if spec.teachers and not teachers:
        raise EarmarkError(f"members.{family}.teachers: none of them is in this run.")
    for rate, seed, *values in product(spec.rates, recipe.seeds, *spec.sweep.values()):
        swept = dict(zip(spec.sweep, values, strict=True))
        name = f"{family}-{rate}" + "".join(
            f"-{key}_{_slug(value)}" for key, value in swept.items()
        )
        name += f"-seed{seed}" * (seed != recipe.seeds[0])
        if len(name) > 72:
            raise EarmarkError(f"members.{family}.sweep makes too long a name: {name}")
        variant = Variant(family, rate, seed, swept, teachers)
        for number in range(1, spec.rounds + 1):
            yield (own := name + f"-round{number}" * (number > 1)), variant
            variant = replace(variant, teachers=(*teachers, own))


def _slug(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"[^A-Za-z0-9.-]+", "_", text.rpartition("/")[2]).strip("_") or "none"
