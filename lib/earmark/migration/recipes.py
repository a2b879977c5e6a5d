"""Members of recipes that were written for earlier releases, as members of today's notebooks."""

from collections.abc import Callable, Collection
from typing import Any

from earmark.errors import EarmarkError

Tree = dict[str, Any]
DENSENET, FAST_DENSENET = "02_train_densenet", "12_train_fast_densenet"
TRANSFER, PROBE = "03_train_transfer", "07_train_probe"
OLD_CNN, CLIP_CNN = "08_train_spectrogram_cnn", "08_train_clip_cnn"
DETECTOR = "13_train_frame_detector"

ANY = object()  # the parameter doesn't change what this notebook learns
_CNN = {"stretch": 0.15, "band_shift": 1, "equalise_db": 4, "focal_gamma": 2}
# By notebook: the old parameters that it doesn't have, each with the value that it always uses.
FIXED: dict[str, Tree] = {
    DENSENET: {"mix": "waveforms", "noise_floor": 0, "stem_stride": 1, "contrast_stem": False}
    | {"vet_labels": False, "optimiser": "adam", "weight_decay": 0, "inference": "whole"}
    | {"refit_heads": False, "stretch": ANY, "band_shift": ANY, "equalise_db": ANY},
    FAST_DENSENET: {"mix": "spectra", "frontend": "logmel", "stem_filters": 15}
    | {"squeeze_excite": True, "random_gain": False, "mask_ratio": None, "schedule": "cosine"}
    | {"validation_share": 0, "inference": "windows"}
    | {"mask_warmup": ANY, "validate_every": ANY, "checkpoint_seconds": ANY},
    CLIP_CNN: _CNN | {"noise": 0.5, "checkpoint_seconds": ANY},
    DETECTOR: _CNN | {"clip_pooling": ANY, "checkpoint_seconds": ANY},
}
# The old notebook 02's defaults, where the fast DenseNet has others.
OLD_DENSENET_DEFAULTS: Tree = (
    {"noise_floor": 0, "stem_stride": 1, "contrast_stem": False, "widths": [16, 32, 64]}
    | {"crops": "random", "stretch": 0, "band_shift": 0, "equalise_db": 0, "random_gain": True}
    | {"mask_ratio": 0.8, "vet_labels": False, "optimiser": "adam", "learning_rate": 0.004}
    | {"weight_decay": 0, "validation_share": 0.1, "inference": "whole", "refit_heads": False}
)
PROBE_ALONE = ("speeds", "speech_trunks", "try_minutes", "good_enough")
SHARED_WITH_PROBE = ("sample_rate", "trunk", "weights", "chunk_seconds", "pooling", "vet_labels")
ParametersOf = Callable[[str], Collection[str]]


def old_parameters(notebook: str, parameters_of: ParametersOf) -> list[str]:
    """The keys that `--set` may name for a member of this notebook, besides its parameters."""
    if notebook == OLD_CNN:
        return [*parameters_of(CLIP_CNN), *FIXED[CLIP_CNN]]
    return list(FIXED.get(notebook, ()))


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
        notebook, given = FAST_DENSENET, OLD_DENSENET_DEFAULTS | given
    own = parameters_of(notebook)
    fixed = {key: value for key, value in FIXED.get(notebook, {}).items() if key not in own}
    for key in given["sweep"] if isinstance(given.get("sweep"), dict) else ():
        if key in fixed:
            raise EarmarkError(f"members.{name}.sweep: {notebook} has no parameter {key} any more.")
    lost = [
        f"{key}: {value}, not {given[key]}"
        for key, value in fixed.items()
        if value is not ANY and given.get(key, value) != value
    ]
    note = (
        f"The member {name} has settings that are no longer parameters. {notebook} always uses "
        f"{'; '.join(lost)}. To change that, edit a copy of the notebook: `earmark init` makes one."
    )
    return _without(given, fixed) | {"notebook": notebook}, [note] if lost else []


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


def upgraded_member(given: Tree) -> Tree:
    return _from_transfer(given) if given.get("notebook") == TRANSFER else given
