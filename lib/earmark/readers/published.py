"""Data sets that `--data` knows by name: generated, or downloaded once from their publisher."""

import shutil
from collections.abc import Callable
from functools import partial
from hashlib import md5
from pathlib import Path

from filelock import FileLock

from earmark.errors import EarmarkError, format_list
from earmark.readers import demo, synth
from earmark.system.downloads import download, unpack
from earmark.system.files import cache_folder, code_digest, record_in_cache

ZENODO = "https://zenodo.org/records/2552860/files/{}?download=1"
FSDKAGGLE2018 = {
    "FSDKaggle2018.meta.zip": "md5:f16828ac8be0e5285b9175a12f90d784",
    "FSDKaggle2018.audio_test.zip": "md5:f85c8665c3fc39311ea1b748e194a81d",
    "FSDKaggle2018.audio_train.zip": "md5:a8b47ff4b52022c178f88fa5c6f080d0",
}
ESC50 = "https://github.com/karolpiczak/ESC-50/archive/33c8ce9eb2cf0b1c2f8bcf322eb349b6be34dbb6.zip"
ESC50_TABLE_MD5, ESC50_CLIPS = "54a0d0055a10bb7df84ad340a148722e", 2000
NAMES = ("demo", "demo-source", "demo-events", "demo-numbers", "fsdkaggle2018", "esc50", "esc10")


def data_name(data: str) -> str:
    place = Path(data).expanduser().resolve()
    return (place.parent if place.is_file() else place).name


def locate(data: str) -> tuple[Path, str | None]:
    """The folder or table that `data` means, and a column that picks a subset of its rows."""
    path = Path(data).expanduser()
    if path.exists():
        return path.absolute(), None
    if data not in NAMES:
        raise EarmarkError(f"{data} is not a folder or one of the data sets {format_list(NAMES)}.")
    if data.startswith("demo"):
        code = code_digest(str(demo.__file__), str(synth.__file__))
        clips = partial(demo.write, source=data == "demo-source")
        others = {"demo-events": demo.write_events, "demo-numbers": demo.write_numbers}
        return _once(f"{data}-{code}", others.get(data, clips)), None
    try:
        if data == "fsdkaggle2018":
            return _once(data, _fetch_fsdkaggle2018), None
        return _once("esc50", _fetch_esc50), "esc10" if data == "esc10" else None
    except EarmarkError as error:
        remedy = "You can also unpack it yourself and pass the folder."
        raise EarmarkError(f"{error} {remedy}") from error


def _once(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the cache that appears only when it is complete."""
    folder = cache_folder() / "fetched" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{name}.lock")):
        if not folder.exists():
            scratch = folder.with_name(f".{name}.partial")
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                fill(scratch)
                scratch.rename(folder)
                record_in_cache(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _fetch_fsdkaggle2018(folder: Path) -> None:
    archives = [
        download(ZENODO.format(name), folder.with_name(name), checksum)
        for name, checksum in FSDKAGGLE2018.items()
    ]
    for archive in archives:
        unpack(archive, folder)
    for archive in archives:
        archive.unlink()


def _fetch_esc50(folder: Path) -> None:
    """GitHub rebuilds its archives, so the content is checked in place of the file."""
    archive = download(ESC50, folder.with_name("ESC-50.zip"), None)
    unpack(archive, folder)
    archive.unlink()
    tables = [md5(path.read_bytes()).hexdigest() for path in folder.glob("*/meta/esc50.csv")]
    if tables != [ESC50_TABLE_MD5] or len(list(folder.glob("*/audio/*.wav"))) != ESC50_CLIPS:
        raise EarmarkError(f"The download of {ESC50} does not hold ESC-50's table and clips.")
