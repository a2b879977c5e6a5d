"""Making sure that every pretrained trunk can be had and loaded, before anything trains."""

from contextlib import suppress
from importlib.util import find_spec
from itertools import product
from typing import Any

import earmark
from earmark.backbones import weights
from earmark.data.out_folder import PROVENANCE
from earmark.errors import EarmarkError, printable
from earmark.pipeline.recipe import MemberSpec, Recipe
from earmark.pipeline.step import STAMP, Step
from earmark.system.files import cache_path, content_digest, digest, read_json, write_text
from earmark.system.processes import process_pool
from earmark.system.terminal import console

TRUNK_KEYS = ("trunk", "weights", "chunk_seconds")


def require_backbones(recipe: Recipe) -> None:
    for name, spec in recipe.members.items():
        if str(spec.settings.get("backbone")).startswith("timm/") and not find_spec("timm"):
            raise EarmarkError(f"The backbone of {name} needs timm: run make install EXTRAS=timm")


def weight_fingerprints(recipe: Recipe, *, fetch: bool) -> dict[str, str]:
    """By member. Without `fetch`, nothing is downloaded, and missing weights are no error."""
    fingerprints: dict[str, str] = {}
    for name, spec in recipe.members.items():
        if not set(TRUNK_KEYS) <= set(spec.settings):
            continue
        swept = {key: values for key, values in spec.sweep.items() if key in TRUNK_KEYS}
        for values in product(*swept.values()):
            settings = spec.settings | dict(zip(swept, values, strict=True))
            with suppress(() if fetch else weights.NotFetchedError):  # type: ignore[arg-type]
                if fingerprint := _fingerprint(spec, settings, fetch):
                    fingerprints[name] = fingerprints.get(name, "") + fingerprint
    return fingerprints


def _fingerprint(spec: MemberSpec, settings: dict[str, Any], fetch: bool) -> str:
    trunk, mode = settings["trunk"], settings.get("mode")
    if mode == "scratch" or spec.pretrain:
        found = None
    elif trunk == "vgg" and mode:  # the network in the notebook's own cells
        return content_digest(weights.own_weights(settings["weights"]))
    else:
        found = weights.locate(trunk, settings["weights"], fetch=fetch)
    for rate in spec.rates:
        weights.require_rate(trunk, found, rate)
    if found is None:
        return ""
    if fetch:
        own = {key: settings[key] for key in (*TRUNK_KEYS, "embedding_tensor") if key in settings}
        _load_once(own, None if mode else spec.rates[0], content_digest(found))
    local = filter(None, map(weights.local_folder, settings.get("speech_trunks", [])))
    return digest(content_digest(found), list(map(content_digest, local)))


def _load_once(settings: dict[str, Any], probe_rate: int | None, fingerprint: str) -> None:
    """Try the weights in another process, which keeps PyTorch out of the runner."""
    note = cache_path("surveys", f"trunk-{digest(settings, probe_rate, fingerprint)}")
    if not note.exists():
        with process_pool(1) as process:
            write_text(note, process.submit(_load, settings, probe_rate).result())
    if text := note.read_text(encoding="utf-8"):
        console.print(printable(text))


def _load(settings: dict[str, Any], probe_rate: int | None) -> str:
    """Returns what the user should know about the trunk."""
    if probe_rate:
        return earmark.frozen_trunk(settings.pop("trunk"), probe_rate, **settings).note
    earmark.open_trunk(settings.pop("trunk"), **settings)
    return ""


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
