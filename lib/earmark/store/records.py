"""What the records of a member's folds say."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from earmark.store.out import PROVENANCE
from earmark.system.files import digest, read_json

Record = Mapping[str, Any]


def settings_of(record: Record) -> str:
    """A fingerprint of the parameters that a member's folds must share."""
    return digest(record["parameters"] | {"fold": 0, "data": "", "out": ""})


def are_whole(records: Sequence[Record], data: str) -> bool:
    """Whether every fold has finished, on the `data` of this fingerprint, with the same settings.

    The runner's folds always agree, even if a path among their parameters has since moved.
    """
    if any(record.get("data") != data for record in records):
        return False
    return len(set(map(settings_of, records))) == 1 or not any(r["by_hand"] for r in records)


def pretraining_of(weights: object) -> dict[str, Any]:
    """The name and time of the runner's pretraining that these weights come from, if they do."""
    fold = Path(str(weights)).parent
    if fold.parts[-5:-4] != ("sources",) or not (record := read_json(fold / PROVENANCE)):
        return {}
    return {"pretraining": fold.parts[-4], "pretraining_seconds": record["seconds"]}
