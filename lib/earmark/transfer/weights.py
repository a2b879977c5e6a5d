"""Finding a trunk's pretrained weights. No framework, so the runner can look before it trains."""

import importlib.util
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from earmark.errors import EarmarkError, nearest
from earmark.system.downloads import download
from earmark.system.files import cache_folder, digest, file_digest, read_json


class NotFetchedError(EarmarkError):
    """The weights exist, but are not on this machine."""


class Published(NamedTuple):
    file: str
    url: str
    checksum: str | None
    credit: str


PUBLISHED = {
    "yamnet": Published(
        "yamnet.pth",
        "https://github.com/w-hc/torch_audioset/releases/download/v0.1/yamnet.pth",
        None,
        "YAMNet (Google, Apache-2.0), trained on AudioSet",
    ),
    "cnn14": Published(
        "Cnn14_mAP=0.431.pth",
        "https://zenodo.org/records/3987831/files/Cnn14_mAP%3D0.431.pth?download=1",
        "sha256:0dc499e40e9761ef5ea061ffc77697697f277f6a960894903df3ada000e34b31",
        "PANNs Cnn14 (Kong et al., CC BY 4.0), trained on AudioSet",
    ),
}
RATES = {"vgg": 16000, "yamnet": 16000, "cnn14": 32000}


@dataclass(frozen=True)
class Weights:
    """A file, or a folder in the Hugging Face format."""

    path: Path
    credit: str

    def fingerprint(self) -> str:
        files = (
            [self.path]
            if self.path.is_file()
            else [*self.path.glob("*.json"), *self.path.glob("*.safetensors")]
        )
        return digest([file_digest(path) for path in sorted(files)])


def require_fit(
    trunk: str, found: Weights | None, *, mode: str, head: str, sample_rate: int
) -> None:
    """Refuse settings that can't go together."""
    if head == "ridge" and mode != "frozen":
        raise EarmarkError(f"head: ridge needs the mode frozen, not {mode}.")
    if mode == "scratch" and trunk not in RATES:
        raise EarmarkError(f"mode: {trunk} can't be trained from scratch. {nearest(trunk, RATES)}")
    config = read_json(found.path / "preprocessor_config.json") if found else {}
    if sample_rate != (own := RATES.get(trunk) or config.get("sampling_rate", 16000)):
        raise EarmarkError(f"sample_rate: {trunk} hears {own} Hz, not {sample_rate}.")


def locate(trunk: str, weights: str = "", *, fetch: bool = True) -> Weights:
    """`weights` if given; else from the EARMARK_WEIGHTS folder; else from the publisher, once."""
    if trunk not in RATES and not importlib.util.find_spec("transformers"):
        raise EarmarkError(
            f"The trunk {trunk!r} is not built in, so it needs transformers: "
            f"pip install transformers. {nearest(trunk, RATES)}"
        )
    if weights:
        if not (path := Path(weights).expanduser()).exists():
            raise EarmarkError(f"weights: {weights} does not exist.")
        return Weights(
            path, "/".join(path.parts[-6:] if "sources" in path.parts else path.parts[-1:])
        )
    if trunk == "vgg":
        raise EarmarkError(
            "A frozen or fine-tuned VGG needs pretraining: name a corpus with --set source=DIR, "
            "or a file in `weights`. The cnn14 recipe needs neither."
        )
    own = os.environ.get("EARMARK_WEIGHTS")
    folder = Path(own).expanduser().absolute() if own else None
    return (
        _published(PUBLISHED[trunk], folder, fetch)
        if trunk in PUBLISHED
        else _hub(trunk, folder, fetch)
    )


def _published(model: Published, folder: Path | None, fetch: bool) -> Weights:
    if folder and (folder / model.file).is_file():
        return Weights(folder / model.file, model.credit)
    path = cache_folder() / "fetched" / model.file
    try:
        if not path.exists() and not fetch:
            raise EarmarkError("Not downloaded yet.")
        return Weights(
            path if path.exists() else download(model.url, path, model.checksum), model.credit
        )
    except EarmarkError as error:
        place = folder or "a folder, and set EARMARK_WEIGHTS to that folder"
        raise NotFetchedError(
            f"{error} Get {model.url} some other way, save it as {model.file} in {place}. "
            "The scratch recipe needs no download."
        ) from error


def _hub(name: str, folder: Path | None, fetch: bool) -> Weights:
    options = [
        Path(name).expanduser(),
        *([folder / name, folder / Path(name).name] if folder else []),
    ]
    if found := next((path for path in options if (path / "config.json").is_file()), None):
        return Weights(found, f"the encoder in the folder {found.resolve().name}")
    if "/" not in name:
        raise EarmarkError(
            f"trunk: {name!r} is no folder, nor a name like owner/model. {nearest(name, RATES)}"
        )
    from huggingface_hub import snapshot_download

    wanted, cause = ["config.json", "preprocessor_config.json", "model*.safetensors*"], None
    for offline in (True, False) if fetch else (True,):
        try:
            path = Path(snapshot_download(name, allow_patterns=wanted, local_files_only=offline))
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            cause = error
            continue
        if all(any(path.glob(pattern)) for pattern in wanted):
            return Weights(path, f"{name}, from the Hugging Face hub")
    reason = type(cause).__name__ if cause else "it has no safetensors"
    raise NotFetchedError(
        f"Couldn't get {name} ({reason}). Save config.json, preprocessor_config.json and "
        f"model.safetensors from https://huggingface.co/{name} in a folder named {Path(name).name} "
        f"inside {folder or 'the folder that EARMARK_WEIGHTS names'}."
    )
