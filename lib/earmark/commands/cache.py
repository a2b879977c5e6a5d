"""`earmark cache`: the size of what the cache's ledger lists, and its removal."""

import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

from earmark.errors import format_list
from earmark.system.files import CACHE_LEDGER, cache_folder, write_text
from earmark.system.terminal import print_facts

PARTS = {
    "arrays": "audio and embeddings",
    "surveys": "facts about files",
    "fetched": "downloads, graphs and demo data",
}


def show(*, clear: bool) -> None:
    """Both the sizes and the clearing cover only what Earmark wrote."""
    root = cache_folder()
    listed = _listed(root)
    entries = [path for path in listed if _is_removable(path, listed)]
    sizes = Counter(dict.fromkeys(PARTS.values(), 0))
    for entry in entries:
        part = entry.relative_to(root).parts[0]
        sizes[PARTS.get(part, part)] += sum(p.lstat().st_size for p in (entry, *entry.rglob("*")))
    sizes["freed" if clear else "total"] = sizes.total()
    facts = {"cache": str(root)} | {what: f"{size / 1e6:,.1f} MB" for what, size in sizes.items()}
    if clear:
        _remove(root, entries)
        if left := [p.relative_to(root) for part in PARTS for p in root.glob(f"{part}/[!.]*")]:
            facts["kept, as yours or an earlier Earmark's"] = format_list(sorted(left), 5)
    print_facts(facts)


def _listed(root: Path) -> set[Path]:
    """The files and folders of the ledger that are still there. A link is never Earmark's."""
    ledger = root / CACHE_LEDGER
    lines = ledger.read_text("utf-8", "replace").splitlines() if ledger.exists() else []
    inside = {root / n for n in lines if "/" in n and not {"", ".", ".."} & set(n.split("/"))}
    return {path for path in inside if path.exists() and not path.is_symlink()}


def _is_removable(entry: Path, listed: set[Path]) -> bool:
    """A data set that holds a user's file stays whole: what was left would pass for all of it."""
    inside = set(entry.rglob("*")) if entry.is_dir() else set()
    return listed.isdisjoint(entry.parents) and (inside <= listed or listed.isdisjoint(inside))


def _remove(root: Path, entries: list[Path]) -> None:
    """Remove these, their locks and half-written files, and the folders that only they filled."""
    for entry in entries:
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
        entry.with_name(f".{entry.name}.lock").unlink(missing_ok=True)
    folders = {above for entry in entries for above in entry.parents} - {root, *root.parents}
    for folder in sorted(folders, reverse=True):
        for scratch in folder.glob(f".{'[0-9a-f]' * 12}.partial*"):
            scratch.unlink()
        with suppress(OSError):
            folder.rmdir()
    if kept := _listed(root):
        write_text(root / CACHE_LEDGER, "".join(f"{path.relative_to(root)}\n" for path in kept))
    else:
        (root / CACHE_LEDGER).unlink(missing_ok=True)
