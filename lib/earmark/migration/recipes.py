"""Members as recipes of format 1 could write them."""

from typing import Any

SHARED_WITH_PROBE = ("sample_rate", "trunk", "weights", "chunk_seconds", "pooling", "vet_labels")


def upgraded_member(given: dict[str, Any]) -> dict[str, Any]:
    """`head` and `penalty` were parameters of notebook 03, and `head: ridge` is now notebook 07.

    A VGG is defined in notebook 03 alone, so under that trunk the linear head is trained there.
    """
    if given.get("notebook") == "07_train_probe":  # from `quick` or `large`, with changes
        if given.get("head") == "mlp" or given.get("mode", "frozen") != "frozen":
            given = {
                k: v
                for k, v in given.items()
                if k not in ("speeds", "speech_trunks", "try_minutes")
            }
            given = {"mode": "frozen"} | given | {"notebook": "03_train_transfer"}
        else:
            return {key: value for key, value in given.items() if key != "mode"}
    old = {"head", "penalty"} & set(given)
    if (
        given.get("notebook") != "03_train_transfer"
        or not old
        or given.get("head", "mlp") not in ("mlp", "ridge")
    ):
        return given
    rest = {key: value for key, value in given.items() if key not in old}
    if isinstance(rest.get("pretrain"), dict):
        rest["pretrain"] = {
            k: v for k, v in rest["pretrain"].items() if k not in ("head", "penalty")
        }
    if given.get("head") != "ridge":
        return rest
    if given.get("trunk", "vgg") == "vgg" or given.get("mode") != "frozen":
        return rest | {"hidden": []}
    probe = {"notebook": "07_train_probe", "head": "ridge", "penalty": given.get("penalty", 0.05)}
    probe |= {"speeds": [1], "speech_trunks": [], "vet_labels": False}
    return probe | {key: given[key] for key in SHARED_WITH_PROBE if key in given}
