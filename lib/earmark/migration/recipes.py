"""Members of recipes that were written for earlier releases, as members of today's notebooks."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from earmark.errors import EarmarkError

Tree = dict[str, Any]
DENSENET, FAST_DENSENET = "02_train_densenet", "12_train_fast_densenet"
TRANSFER, PROBE = "03_train_transfer", "07_train_probe"
OLD_CNN, CLIP_CNN = "08_train_spectrogram_cnn", "08_train_clip_cnn"
DETECTOR = "13_train_frame_detector"

OLD = YAML(typ="safe").load(Path(__file__).with_name("old_parameters.yaml"))
PROBE_ALONE = ("speeds", "speech_trunks", "try_minutes", "good_enough")
SHARED_WITH_PROBE = ("sample_rate", "trunk", "weights", "chunk_seconds", "pooling", "vet_labels")
ParametersOf = Callable[[str], Collection[str]]


def old_parameters(notebook: str, parameters_of: ParametersOf) -> list[str]:
    """The keys that `--set` may name for a member of this notebook, besides its parameters."""
    if notebook == OLD_CNN:
        return [*parameters_of(CLIP_CNN), *old_parameters(CLIP_CNN, parameters_of)]
    return [key for keys in OLD["notebooks"].get(notebook, {}).values() for key in keys]


def migrate_member(
    name: str,
    given: Tree,
    *,
    stated_format: int | None,
    has_events: bool,
    parameters_of: ParametersOf,
) -> tuple[Tree, list[str]]:
    """The member for today's notebooks, and a note if some of its settings no longer apply.

    `parameters_of` gives a notebook's parameters, or none if there is no such notebook. So a user's
    own notebook keeps its name and all the parameters that it has.
    """
    if not isinstance(notebook := given.get("notebook"), str):
        return given, []
    own = parameters_of(notebook)
    if notebook == PROBE and stated_format == 1:
        return _from_probe(given), []
    if notebook == TRANSFER and stated_format in (None, 1) and "head" not in own:
        return _from_transfer(given), []
    if notebook == OLD_CNN and not own:
        notebook = DETECTOR if has_events else CLIP_CNN
    elif notebook == DENSENET and given.get("mix") == "spectra" and "mix" not in own:
        notebook, given = FAST_DENSENET, OLD["densenet_defaults"] | given
    if notebook not in OLD["notebooks"]:
        return given, []
    retired = set(old_parameters(notebook, parameters_of)) - set(parameters_of(notebook))
    if isinstance(given.get("sweep"), dict) and (swept := retired & set(given["sweep"])):
        raise EarmarkError(f"members.{name}.sweep: {notebook} has no parameter {min(swept)} now.")
    lost = [
        f"{key}: {json.dumps(value)}, not {json.dumps(given[key], default=str)}"
        for key, value in OLD["notebooks"][notebook]["fixed"].items()
        if key in retired and given.get(key, value) != value
    ]
    note = (
        f"The member {name} has settings that are no longer parameters. {notebook} always uses "
        f"{'; '.join(lost)}. To change that, edit a copy of the notebook: `earmark init` makes one."
    )
    return _without(given, retired) | {"notebook": notebook}, [note] if lost else []


def _from_probe(given: Tree) -> Tree:
    """In format 1, `quick` used notebook 03, so its members could ask for an MLP or fine-tuning."""
    if given.get("head") != "mlp" and given.get("mode", "frozen") == "frozen":
        return _without(given, ["mode"])
    rest = _without(given, PROBE_ALONE)
    return _from_transfer({"mode": "frozen"} | rest | {"notebook": TRANSFER})


def _from_transfer(given: Tree) -> Tree:
    """In format 1, notebook 03 had `head` and `penalty`. Its ridge head is now notebook 07.

    Only notebook 03 defines the VGG, so under that trunk a linear head is still trained there.
    """
    if given.get("head", "mlp") not in ("mlp", "ridge"):
        return given
    rest = _without(given, ["head", "penalty"])
    if isinstance(rest.get("pretrain"), dict):
        rest["pretrain"] = _without(rest["pretrain"], ["head", "penalty"])
    if given.get("head") != "ridge":
        return rest
    if given.get("trunk", "vgg") == "vgg" or given.get("mode") != "frozen":
        return rest | {"hidden": []}
    probe = {"notebook": PROBE, "head": "ridge", "penalty": given.get("penalty", 0.05)}
    probe |= {"speeds": [1], "speech_trunks": [], "vet_labels": False}
    return probe | {key: given[key] for key in SHARED_WITH_PROBE if key in given}


def _without(tree: Tree, keys: Collection[str]) -> Tree:
    return {key: value for key, value in tree.items() if key not in keys}
