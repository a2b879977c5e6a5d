"""The members that a run trains: those that suit the data, at each rate, seed and swept value."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from earmark.data.event_windows import SHORTEST_SPAN
from earmark.errors import EarmarkError
from earmark.pipeline import keys
from earmark.pipeline.recipe import Kind, MemberSpec, Recipe
from earmark.readers.layout import Layout

LEARNS_TIMES = "earmark.training.event_sampler"  # a notebook that uses it scores frames
LONGEST_NAME = 72  # leaves room for a round's suffix


def kind_of(layout: Layout) -> Kind:
    """Events are long if the median one fills a window that a network for clips can take."""
    if not layout.events:
        return "multi-label clips" if layout.multilabel else "clips"
    is_long = median(span.end - span.start for span in layout.events) >= SHORTEST_SPAN
    return "long events" if is_long else "short events"


def suited(recipe: Recipe, kind: Kind) -> Recipe:
    """The recipe with only the members that suit this kind of data. If none does, all stay."""

    def suits(spec: MemberSpec) -> bool:
        if spec.suits is not None:
            return kind in spec.suits or (kind == "multi-label clips" and "clips" in spec.suits)
        return kind != "short events" or LEARNS_TIMES in keys.library_modules(spec.notebook, Path())

    members = {name: spec for name, spec in recipe.members.items() if suits(spec)}
    skipped, notes = [name for name in recipe.members if name not in members], [*recipe.notes]
    if skipped and not members and not recipe.imports:
        members = recipe.members
        notes.append(f"No member is meant for {kind}, so expect low scores. Try `quick`.")
    elif skipped and kind.endswith("events"):
        notes.append(
            f"These members are not meant for {kind}, and are skipped: {', '.join(skipped)}. "
            f"To train one anyway: --set '{skipped[0]}.suits={kind}'"
        )
    return replace(recipe, members=members, notes=notes)


@dataclass(frozen=True)
class Variant:
    """`family` is its entry in the recipe. `swept` are its own values. The others name members."""

    family: str
    rate: int
    seed: int
    swept: dict[str, Any]
    teachers: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


def variants(recipe: Recipe, imported: Mapping[str, Variant] | None = None) -> dict[str, Variant]:
    """By member's name: the `imported` ones, and then each after those that it needs."""
    found, pending = dict(imported or {}), list(recipe.members)
    needs = {name: {*spec.teachers, *spec.after} for name, spec in recipe.members.items()}
    while pending:
        ready = [name for name in pending if needs[name].isdisjoint(pending)]
        if not ready:
            raise EarmarkError(f"teachers, after: {', '.join(pending)} wait for each other.")
        pending.remove(ready[0])
        for name, variant in _of_family(recipe, ready[0], found):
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
    after = tuple(name for name, other in earlier.items() if other.family in spec.after)
    if (spec.teachers and not teachers) or (spec.after and not after):
        key = "after" if spec.after and not after else "teachers"
        raise EarmarkError(f"members.{family}.{key}: none of them is in this run.")
    for rate, seed, *values in product(spec.rates, recipe.seeds, *spec.sweep.values()):
        swept = dict(zip(spec.sweep, values, strict=True))
        name = "-".join([family, str(rate), *(f"{k}_{_slug(v)}" for k, v in swept.items())])
        if seed != recipe.seeds[0]:
            name += f"-seed{seed}"
        if len(name) > LONGEST_NAME:
            raise EarmarkError(f"members.{family}.sweep makes too long a name: {name}")
        variant = Variant(family, rate, seed, swept, teachers, after)
        for number in range(1, spec.pseudo.get("rounds", 1) + 1):
            own = name if number == 1 else f"{name}-round{number}"
            yield own, variant
            variant = replace(variant, teachers=(*teachers, own))


def _slug(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"[^A-Za-z0-9.-]+", "_", text.rstrip("/").rpartition("/")[2]).strip("_") or "none"
