"""Finding a trunk's pretrained weights. No framework, so the runner can look before it trains."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from earmark.errors import EarmarkError, suggest
from earmark.system.downloads import download
from earmark.system.files import cache_path, read_json


class NotFetchedError(EarmarkError):
    """The weights exist, but are not on this machine."""


class Published(NamedTuple):
    """A PyTorch trunk's module has its name, and a `build`. A graph needs no module."""

    file: str
    url: str
    checksum: str | None
    sample_rate: int
    seconds: float | None = None  # a graph's window
    peak: float | None = None  # what a graph's windows are scaled to


PUBLISHED = {
    "yamnet": Published(
        "yamnet.pth",
        "https://github.com/w-hc/torch_audioset/releases/download/v0.1/yamnet.pth",
        None,
        16000,
    ),
    "cnn14": Published(
        "Cnn14_mAP=0.431.pth",
        "https://zenodo.org/records/3987831/files/Cnn14_mAP%3D0.431.pth?download=1",
        "sha256:0dc499e40e9761ef5ea061ffc77697697f277f6a960894903df3ada000e34b31",
        32000,
    ),
    "perch": Published(
        "perch_v2.onnx",
        "https://huggingface.co/justinchuby/Perch-onnx/resolve/"
        "da88bf8c37c0b3068fc706fe509f633b9fbd28c1/perch_v2.onnx",
        "sha256:bf0c8467a924cb074663970ca4a0ab1e143602121930209657d0dff5d5cefa1f",
        32000,
        seconds=5,
        peak=0.25,
    ),
}


def is_graph(trunk: str) -> bool:
    return (PUBLISHED[trunk].file if trunk in PUBLISHED else trunk).lower().endswith(".onnx")


def require_rate(trunk: str, found: Path | None, sample_rate: int) -> None:
    config = read_json(found / "preprocessor_config.json") if found else {}
    own = PUBLISHED[trunk].sample_rate if trunk in PUBLISHED else config.get("sampling_rate")
    if own and sample_rate != own:
        raise EarmarkError(f"sample_rate: {trunk} takes {own} Hz, not {sample_rate}.")


def locate(trunk: str, weights: str = "", *, fetch: bool = True) -> Path:
    """`weights` if given; else from the EARMARK_WEIGHTS folder; else from the publisher, once."""
    if not (trunk in PUBLISHED or is_graph(trunk) or "/" in trunk or local_folder(trunk)):
        hint = suggest(trunk, [*PUBLISHED, "vgg"])
        raise EarmarkError(f"trunk: {trunk!r} is not a folder or a name like owner/model. {hint}")
    if weights or (is_graph(trunk) and trunk not in PUBLISHED):
        return own_weights(weights or trunk)
    return _published(PUBLISHED[trunk], fetch) if trunk in PUBLISHED else _hub(trunk, fetch)


def own_weights(name: str) -> Path:
    if not name:
        raise EarmarkError(
            "A frozen or fine-tuned network of your own needs pretraining: name a corpus with "
            "--set source=DIR, or a file in `weights`. The cnn14 recipe needs neither."
        )
    if not (path := Path(name).expanduser()).exists():
        raise EarmarkError(f"There are no weights at {path}.")
    return path


def _own_folder() -> Path | None:
    own = os.environ.get("EARMARK_WEIGHTS")
    return Path(own).expanduser().absolute() if own else None


def _published(model: Published, fetch: bool) -> Path:
    folder = _own_folder()
    if folder and (folder / model.file).is_file():
        return folder / model.file
    path = cache_path("fetched", model.file)
    try:
        if not path.exists() and not fetch:
            raise EarmarkError("Not downloaded yet.")
        return path if path.exists() else download(model.url, path, model.checksum)
    except EarmarkError as error:
        place = folder or "a folder, and set EARMARK_WEIGHTS to that folder"
        raise NotFetchedError(
            f"{error} Get {model.url} some other way, save it as {model.file} in {place}. "
            "The scratch recipe needs no download."
        ) from error


def local_folder(name: str) -> Path | None:
    folder = _own_folder()
    options = [
        Path(name).expanduser(),
        *([folder / name, folder / Path(name).name] if folder else []),
    ]
    return next((path for path in options if (path / "config.json").is_file()), None)


def _hub(name: str, fetch: bool) -> Path:
    if found := local_folder(name):
        return found
    from huggingface_hub import snapshot_download, utils

    if not sys.stderr.isatty():
        utils.disable_progress_bars()
    utils.logging.set_verbosity_error()
    wanted, cause = ["config.json", "preprocessor_config.json", "model*.safetensors*"], None
    for offline in (True, False) if fetch else (True,):
        try:
            path = Path(snapshot_download(name, allow_patterns=wanted, local_files_only=offline))
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            cause = error
            continue
        if all(any(path.glob(pattern)) for pattern in wanted):
            return path
    reason = type(cause).__name__ if cause else "it has no safetensors"
    raise NotFetchedError(
        f"Couldn't get {name} ({reason}). Save config.json, preprocessor_config.json and "
        f"model.safetensors from https://huggingface.co/{name} in a folder named {Path(name).name} "
        f"inside {_own_folder() or 'the folder that EARMARK_WEIGHTS names'}."
    )
