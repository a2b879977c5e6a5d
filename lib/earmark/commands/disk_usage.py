"""`earmark cache`."""

from earmark.errors import some
from earmark.store import cache_contents
from earmark.system.files import cache_folder
from earmark.system.terminal import print_facts

PARTS = {
    "arrays": "audio and embeddings",
    "surveys": "facts about files",
    "fetched": "downloads and demo data",
}
OTHER_PARTS = "graphs and models"


def show(*, clear: bool) -> None:
    """Both the sizes and the clearing cover only what Earmark wrote."""
    root, entries = cache_folder(), cache_contents.own_entries()
    sizes = dict.fromkeys([*PARTS.values(), OTHER_PARTS], 0)
    for entry in entries:
        part = entry.relative_to(root).parts[0]
        sizes[PARTS.get(part, OTHER_PARTS)] += cache_contents.size(entry)
    sizes["freed" if clear else "total"] = sum(sizes.values())
    facts = {"cache": str(root)} | {what: f"{size / 1e6:,.1f} MB" for what, size in sizes.items()}
    if clear:
        cache_contents.remove(entries)
        left = [path for part in PARTS for path in sorted(root.glob(f"{part}/[!.]*"))]
        if left:
            facts["kept, as not all Earmark's"] = some((p.relative_to(root) for p in left), 5)
    print_facts(facts)
