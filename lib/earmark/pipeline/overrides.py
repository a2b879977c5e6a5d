"""`--set KEY=VALUE`: where in a recipe's tree a value goes."""

from collections.abc import Callable, Iterable
from typing import Any

from earmark.errors import EarmarkError, suggest

Tree = dict[str, Any]


def require_known(prefix: str, keys: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            raise EarmarkError(f"Unknown key {prefix}{key}. {suggest(str(key), known)}")


def set_value(
    tree: Tree,
    key: str,
    value: Any,
    top_keys: list[str],
    own_keys: Callable[[str, Tree], list[str]],
) -> None:
    """A dotted key is set as written. A bare one is set wherever a member has it.

    `own_keys` gives the parameters of a member's notebook.
    """
    *above, last = key.split(".")
    members = {name: given for name, given in tree["members"].items() if given is not None}
    require_known("", above[:1], [*members, *top_keys])
    if above == ["members"] and value is None:
        require_known("members.", [last], tree["members"])
    if above or last in top_keys:
        for part in ["members", *above] if above and above[0] in members else above:
            if tree.get(part) is None:
                tree[part] = {}
            if not isinstance(tree := tree[part], dict):
                raise EarmarkError(f"--set {key}: {part} has no keys of its own.")
        places = [tree]
    else:
        known, places = {*top_keys}, []
        for name, given in members.items():
            own, pretrain = [*own_keys(name, given), "sample_rate"], given.get("pretrain")
            known |= {*own, *(["source"] if pretrain is not None else [])}
            places += [given] if last in own else []
            places += (
                [pretrain] if isinstance(pretrain, dict) and last in (*pretrain, "source") else []
            )
        require_known("", [last], known)
    for place in places:
        place[last] = value
        if isinstance(place.get("sweep"), dict):  # one value ends a sweep over that parameter
            place["sweep"] = {name: own for name, own in place["sweep"].items() if name != last}
