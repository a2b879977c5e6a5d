"""One notebook execution, and the stamp on disk that says whether it is done."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earmark.system.files import read_json, write_json

STAMP = "step.json"


@dataclass(frozen=True)
class Failure:
    """`cell` counts code cells from 1, as the executed notebook numbers them."""

    cell: int | None
    cause: str

    @classmethod
    def of(cls, cell: int | None, kind: str, message: str) -> Failure:
        """An exception in a user's words, where it is one of the usual faults."""
        detail, text = " ".join(message.split())[:400], f"{kind} {message}".lower()
        if any(sign in text for sign in ("no space left", "disk quota", "file too large")):
            return cls(cell, f"The disk is full ({detail}). Free some space and run again.")
        if any(
            sign in text
            for sign in ("memoryerror", "resourceexhausted", "out of memory", "allocate memory")
        ):
            advice = "Use fewer --jobs or a smaller batch_size, and run again."
            return cls(cell, f"Most likely out of memory ({detail}). {advice}")
        if kind in ("ImportError", "ModuleNotFoundError") and "earmark" in text:
            return cls(
                cell,
                f"{detail}. This notebook seems to be from an earlier Earmark. `earmark init NEW` "
                "writes today's, and CHANGELOG.md says how to move your changes into them.",
            )
        return cls(cell, message if kind == "EarmarkError" else f"{kind}: {detail}")


@dataclass(frozen=True)
class Step:
    """`key` is a fingerprint of all that shapes the result. `needs` names earlier steps.

    `folder` holds the stamp, and a training's files. `products` are its other files in OUT.
    `editable` ones may be changed by the user without the step running again.
    `code` is the part of a training's key that its notebook and modules make.
    `frameworks` are those that its notebook imports: "torch", "tensorflow", or none.
    """

    name: str
    notebook: Path
    parameters: dict[str, Any]
    key: str
    out: Path
    folder: Path
    needs: tuple[str, ...] = ()
    products: tuple[str, ...] = ()
    code: str = ""
    member: str = ""
    rate: int | None = None
    fold: int | None = None
    editable: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()

    @property
    def trains(self) -> bool:
        return bool(self.member)

    @property
    def fold_name(self) -> str:
        return "final fit" if self.name.endswith("-final") else f"fold {self.fold}"

    @property
    def executed(self) -> Path:
        return self.out / "notebooks" / f"{self.name}.ipynb"

    @property
    def rewritten(self) -> list[Path]:
        """The files that running it replaces, and in which a user may have made notes."""
        return [self.executed, *(self.out / name for name in self.editable)]

    def stamp(self) -> dict[str, Any]:
        """This step's stamp. One left by different work is no stamp."""
        stamp = read_json(self.folder / STAMP)
        return stamp if stamp.get("key") == self.key else {}

    def mark(self, state: str, **more: Any) -> None:
        write_json(
            self.folder / STAMP,
            {"key": self.key, "state": state, "notebook": self.executed.name} | more,
        )

    def sizes(self) -> dict[str, int]:
        places = [self.executed, self.folder, *(self.out / name for name in self.products)]
        files = [file for place in places for file in (place, *place.rglob("*")) if file.is_file()]
        return {
            file.relative_to(self.out).as_posix(): -1
            if file == self.executed
            else file.stat().st_size
            for file in files
            if file.name != STAMP and "/." not in f"/{file.relative_to(self.out).as_posix()}"
        }

    def is_done(self) -> bool:
        """Finished under this key, with every file intact. The notebook may be re-saved."""
        stamp = self.stamp()
        return stamp.get("state") == "done" and stamp["files"].items() <= self.sizes().items()
