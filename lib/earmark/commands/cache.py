"""`earmark cache`."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from earmark.errors import format_list
from earmark.system.files import CACHE_LEDGER, cache_folder
from earmark.system.terminal import print_facts

PARTS = {
    "arrays": "audio and embeddings",
    "surveys": "facts about files",
    "fetched": "downloads and demo data",
}
OTHER_PARTS = "graphs and models"


def show(*, clear: bool) -> None:
    """Both the sizes and the clearing cover only what Earmark wrote."""
    root, entries = cache_folder(), own_entries()
    sizes = dict.fromkeys([*PARTS.values(), OTHER_PARTS], 0)
    for entry in entries:
        part = entry.relative_to(root).parts[0]
        sizes[PARTS.get(part, OTHER_PARTS)] += size(entry)
    sizes["freed" if clear else "total"] = sum(sizes.values())
    facts = {"cache": str(root)} | {what: f"{size / 1e6:,.1f} MB" for what, size in sizes.items()}
    if clear:
        remove(entries)
        left = [path for part in PARTS for path in sorted(root.glob(f"{part}/[!.]*"))]
        if left:
            facts["kept, as not all Earmark's"] = format_list(
                (p.relative_to(root) for p in left), 5
            )
    print_facts(facts)


NAMED_BY_FINGERPRINT = re.compile(
    r"arrays/[\w.-]+-[0-9a-f]{12,24}(-[\w.-]+)?/(?P<start>[0-9a-f]{2})/(?P=start)[0-9a-f]{22}"
    r"|surveys/([0-9a-f]{24}\.json|trunk-[0-9a-f]{24})"
    r"|([^/]+/)+\.[0-9a-f]{12}\.partial(\.\w+)?"
)
# Downloads from before the ledger. Fetching one left a lock file beside it.
DOWNLOADS = re.compile(r"yamnet\.pth|Cnn14_mAP=0\.431\.pth|(ESC-50|FSDKaggle2018\.\w+)\.zip")
# The files of the data sets that Earmark makes or unpacks.
DATA_SET_FILE = re.compile(
    r"demo(-source)?-[0-9a-f]{12}/(audio_(train|test)/[0-9a-f]{8}\.wav"
    r"|(train|test_post_competition|sample_submission)\.csv)"
    r"|fsdkaggle2018/FSDKaggle2018\.(audio_(train|test)/[0-9a-f]{8}\.wav"
    r"|meta/(train_post_competition|test_post_competition_scoring_clips)\.csv)"
    r"|esc50/ESC-50-[0-9a-f]{40}/(audio/\d-\d+-[A-Z]-\d+\.wav|(meta/)?esc50[\w-]*\.\w+|LICENSE"
    r"|README\.md|pytest\.ini|requirements\.txt|tests/test_dataset\.py|\.(git|circleci).*)"
)


def _files(place: Path) -> Iterator[Path]:
    """The file itself, or those in the folder. Links are listed, and never followed."""
    if place.is_symlink() or place.is_file():
        yield place
    elif place.is_dir():
        for child in place.iterdir():
            yield from _files(child)


def _ledger(root: Path) -> set[str]:
    path = root / CACHE_LEDGER
    lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    return {line for line in lines if "/" in line and not {"", ".", ".."} & set(line.split("/"))}


def _is_fetched(entry: Path) -> bool:
    """A data set that holds a user's file stays whole: what was left would pass for all of it."""
    if entry.is_symlink():
        return False
    if entry.is_file():
        return bool(DOWNLOADS.fullmatch(entry.name)) and _lock(entry).exists()
    names = [path.relative_to(entry.parent).as_posix() for path in _files(entry)]
    names = [re.sub(r"^\.([^/]+)\.partial/", r"\1/", name) for name in names]
    return bool(names) and all(map(DATA_SET_FILE.fullmatch, names))


def _lock(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.lock")


def own_entries() -> list[Path]:
    """The files and folders in the cache that Earmark wrote."""
    root = cache_folder()
    found = {root / name for name in _ledger(root) if os.path.lexists(root / name)}
    found = {path for path in found if not path.is_symlink()}
    found.update(filter(_is_fetched, root.glob("fetched/*")))
    for part in {"arrays", "surveys", "fetched", *(p.relative_to(root).parts[0] for p in found)}:
        for path in (file for entry in root.glob(f"{part}/*") for file in _files(entry)):
            if NAMED_BY_FINGERPRINT.fullmatch(path.relative_to(root).as_posix()):
                found.add(path)
    return [path for path in found if found.isdisjoint(path.parents)]


def size(entry: Path) -> int:
    return sum(path.lstat().st_size for path in _files(entry))


def remove(entries: list[Path]) -> None:
    """Remove these, their lock files, and the folders that only they filled."""
    root = cache_folder()
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            if not _lock(entry).stat().st_size:
                _lock(entry).unlink()
    (root / CACHE_LEDGER).unlink(missing_ok=True)
    folders = {entry.parent for entry in entries}
    folders |= {above for folder in folders for above in folder.parents}
    for folder in sorted(folders - {root, *root.parents}, reverse=True):
        with suppress(OSError):
            folder.rmdir()
