"""`earmark cache`."""

import shutil

from earmark.system.files import cache_folder, size_on_disk
from earmark.system.terminal import print_facts

PARTS = {
    "arrays": "audio and embeddings",
    "surveys": "facts about files",
    "fetched": "downloads and demo data",
}


def show(*, clear: bool) -> None:
    """Clearing removes Earmark's own three folders, and nothing else that lies beside them."""
    sizes = {what: size_on_disk(cache_folder() / part) for part, what in PARTS.items()}
    sizes["freed" if clear else "total"] = sum(sizes.values())
    for part in PARTS if clear else ():
        if (cache_folder() / part).exists():
            shutil.rmtree(cache_folder() / part)
    print_facts(
        {"cache": str(cache_folder())} | {k: f"{size / 1e6:,.1f} MB" for k, size in sizes.items()}
    )
