"""Making sure that every pretrained trunk can be had and loaded, before anything trains."""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from typing import Any

from earmark.backbones import weights
from earmark.data.out_folder import PROVENANCE
from earmark.errors import EarmarkError
from earmark.pipeline.recipe import MemberSpec, Recipe
from earmark.pipeline.step import STAMP, Step
from earmark.system.files import cache_path, digest, read_json, write_text
from earmark.system.processes import process_pool

TRUNK_KEYS = ("trunk", "weights", "chunk_seconds")


def require_backbones(recipe: Recipe) -> None:
    for name, spec in recipe.members.items():
        if str(spec.settings.get("backbone")).startswith("timm/") and not find_spec("timm"):
            raise EarmarkError(f"The backbone of {name} needs timm: pip install -e '.[timm]'")


def weight_fingerprints(recipe: Recipe, *, fetch: bool) -> dict[str, str]:
    """By member. Without `fetch`, nothing is downloaded, and missing weights are no error."""
    fingerprints = {}
    for name, spec in recipe.members.items():
        if set(TRUNK_KEYS) <= set(spec.settings):
            with suppress(() if fetch else weights.NotFetchedError):  # type: ignore[arg-type]
                swept = {key: spec.sweep.get(key, [spec.settings[key]]) for key in TRUNK_KEYS}
                each = [
                    dict(zip(swept, values, strict=True)) for values in product(*swept.values())
                ]
                specs = [replace(spec, settings=spec.settings | values) for values in each]
                fingerprints[name] = "".join(_fingerprint(own, fetch) for own in specs)
    return {name: fingerprint for name, fingerprint in fingerprints.items() if fingerprint}


def _fingerprint(spec: MemberSpec, fetch: bool) -> str:
    trunk, given = spec.settings["trunk"], spec.settings["weights"]
    if spec.settings.get("mode") == "scratch" or spec.pretrain:
        for rate in spec.rates:
            weights.require_rate(trunk, None, rate)
        return ""
    if trunk == "vgg" and "mode" in spec.settings:  # the network in the notebook's own cells
        return weights.own_weights(given).fingerprint()
    found = weights.locate(trunk, given, fetch=fetch)
    for rate in spec.rates:
        weights.require_rate(trunk, found, rate)
    if fetch:
        _load_once({key: spec.settings[key] for key in TRUNK_KEYS}, spec, found.fingerprint())
    extra = [weights.local_folder(name) for name in spec.settings.get("speech_trunks", [])]
    return digest(found.fingerprint(), [weights.Weights(f, "").fingerprint() for f in extra if f])


def _load_once(settings: dict[str, Any], spec: MemberSpec, fingerprint: str) -> None:
    """Try the weights in another process, which keeps PyTorch out of the runner."""
    rate = None if "mode" in spec.settings else spec.rates[0]
    marker = cache_path("surveys", f"trunk-{digest(settings, rate, fingerprint)}")
    if not marker.exists():
        with process_pool(1) as process:
            process.submit(_load, settings, rate).result()
        write_text(marker, "")


def _load(settings: dict[str, Any], probe_rate: int | None) -> None:
    if probe_rate:
        from earmark.training.pretrained import frozen_trunk

        frozen_trunk(settings.pop("trunk"), probe_rate, **settings)
    else:
        from earmark.backbones.loading import open_trunk

        open_trunk(settings.pop("trunk"), **settings)


def went_without(steps: list[Step]) -> dict[str, list[Step]]:
    """By trunk, the finished trainings that would have tried it, had it been there."""
    found: dict[str, list[Step]] = {}
    for step in steps:
        for name in read_json(step.folder / PROVENANCE).get("went_without", []):
            found.setdefault(name, []).append(step)
    return found


def reopen_what_went_without(steps: list[Step]) -> None:
    """A training that lacked a trunk is no longer done once that trunk can be had."""
    for name, own in went_without(steps).items():
        with suppress(EarmarkError):
            weights.locate(name)
            for step in own:
                (step.folder / STAMP).unlink(missing_ok=True)
