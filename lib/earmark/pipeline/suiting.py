"""Which of a recipe's members suit the data: clips, with one label or several, or events."""

from dataclasses import replace
from statistics import median
from typing import Literal

from earmark.data.event_windows import SHORTEST_SPAN
from earmark.parameters import checked
from earmark.pipeline import keys
from earmark.pipeline.recipe import Recipe
from earmark.readers.layout import Layout

Kind = Literal["clips", "multi-label clips", "short events", "long events"]
LEARNS_TIMES = "earmark.training.event_sampler"  # a notebook that uses it scores frames


def kind_of(layout: Layout) -> Kind:
    """Events are long if the usual one fills a window that a network of clips can take."""
    if not layout.events:
        return "multi-label clips" if layout.multilabel else "clips"
    is_long = median(span.end - span.start for span in layout.events) >= SHORTEST_SPAN
    return "long events" if is_long else "short events"


def suited(recipe: Recipe, kind: Kind) -> tuple[Recipe, list[str]]:
    """The recipe with the members that suit this data, and notes. If none does, all stay."""

    def suits(name: str) -> bool:
        if (given := (recipe.top.members[name] or {}).get("suits")) is not None:
            kinds = given if isinstance(given, list) else [given]
            kinds = checked(f"members.{name}.suits", kinds, list[Kind])
            return kind in kinds or (kind == "multi-label clips" and "clips" in kinds)
        notebook = recipe.members[name].notebook
        return kind != "short events" or LEARNS_TIMES in keys.library_modules(notebook)

    members = {name: spec for name, spec in recipe.members.items() if suits(name)}
    if not members:
        return recipe, [f"No member is meant for {kind}, so expect low scores. Try `quick`."]
    skipped = [name for name in recipe.members if name not in members]
    notes = [
        f"Skipped, as not meant for {kind}: {', '.join(skipped)}. "
        f"To train one anyway: --set '{name}.suits={kind}'"
        for name in skipped[:1]
        if kind.endswith("events")
    ]
    return replace(recipe, members=members), notes
