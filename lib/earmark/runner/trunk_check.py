"""Making sure that every pretrained trunk can be had and loaded, before anything trains."""

from typing import Any

from earmark.runner.recipe import Recipe
from earmark.system.files import cache_folder, digest, write_text
from earmark.system.processes import helpers
from earmark.transfer import weights

TRUNK_KEYS = ("trunk", "mode", "head", "weights", "widths", "chunk_seconds")


def weight_fingerprints(recipe: Recipe, *, fetch: bool) -> dict[str, str]:
    """By member. Without `fetch`, nothing is downloaded, and missing weights are no error."""
    fingerprints = {}
    for name, spec in recipe.members.items():
        settings, found = spec.settings, None
        if not set(TRUNK_KEYS) <= set(settings):
            continue
        if settings["mode"] != "scratch" and not spec.pretrain:
            try:
                found = weights.locate(settings["trunk"], settings["weights"], fetch=fetch)
                fingerprints[name] = found.fingerprint()
            except weights.NotFetchedError:
                if fetch:
                    raise
        for rate in spec.rates:
            weights.require_fit(
                settings["trunk"],
                found,
                mode=settings["mode"],
                head=settings["head"],
                sample_rate=rate,
            )
        if found and fetch:
            chosen = {key: settings[key] for key in TRUNK_KEYS} | {"sample_rate": spec.rates[0]}
            _load_once(chosen, fingerprints[name])
    return fingerprints


def _load_once(settings: dict[str, Any], fingerprint: str) -> None:
    """Try the weights in another process, which keeps PyTorch out of the runner."""
    marker = cache_folder() / "surveys" / f"trunk-{digest(settings, fingerprint)}"
    if not marker.exists():
        with helpers(1) as process:
            process.submit(_load, settings).result()
        write_text(marker, "")


def _load(settings: dict[str, Any]) -> None:
    from earmark.transfer.trunks import open_trunk

    open_trunk(settings.pop("trunk"), **settings)
