"""One notebook execution, and the stamp on disk that says whether it is done."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from earmark.system.files import read_json, write_json

STAMP = "step.json"
WORK = "work"  # in a step's folder: what it left in its working directory
FULL_DISK = ("no space left", "disk quota", "file too large")
FULL_MEMORY = ("memoryerror", "resourceexhausted", "out of memory", "allocate memory")


@dataclass(frozen=True)
class Failure:
    """`cell` counts code cells from 1, as the executed notebook numbers them."""

    cell: int | None
    cause: str

    @classmethod
    def of(cls, cell: int | None, kind: str, message: str) -> Failure:
        """An exception in a user's words, where it is one of the usual faults."""
        detail, text = " ".join(message.split())[:400], f"{kind} {message}".lower()
        if any(sign in text for sign in FULL_DISK):
            return cls(cell, f"The disk is full ({detail}). Free some space and run again.")
        if any(sign in text for sign in FULL_MEMORY):
            advice = "Use fewer --jobs or a smaller batch_size, and run again."
            return cls(cell, f"Most likely out of memory ({detail}). {advice}")
        return cls(cell, message if kind == "EarmarkError" else f"{kind}: {detail}")

    @classmethod
    def caused_by(cls, error: BaseException) -> Failure:
        return cls.of(None, type(error).__name__, str(error))


@dataclass(frozen=True)
class Step:
    """`key` is a fingerprint of all that shapes the result. `needs` names earlier steps.

    `folder` holds the stamp, and a training's files. `products` are its other files in OUT.
    `code` is the part of a training's key that its notebook and modules make.
    `inputs` has the content's fingerprint for each file that its parameters name.
    `frameworks` are those that its notebook uses: "torch", "tensorflow", or none.
    """

    name: str
    notebook: Path
    parameters: dict[str, Any]
    key: str
    out: Path
    folder: Path
    needs: tuple[str, ...] = ()
    inputs: dict[str, str] = field(default_factory=dict)
    products: tuple[str, ...] = ()
    code: str = ""
    member: str = ""
    rate: int | None = None
    fold: int | None = None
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
    def working_directory(self) -> Path:
        """As deep as OUT/notebooks, so that the executed notebook's paths hold there too."""
        return self.out / f".work-{self.key}"

    def stamp(self) -> dict[str, Any]:
        """This step's stamp. One left by different work is no stamp."""
        stamp = read_json(self.folder / STAMP)
        return stamp if stamp.get("key") == self.key else {}

    def mark(self, state: str, **more: Any) -> None:
        stamp = {"key": self.key, "state": state, "notebook": self.executed.name}
        write_json(self.folder / STAMP, stamp | more)

    def sizes(self) -> dict[str, int]:
        """The size of each file that it made, except hidden ones and those in `work`."""
        places = [self.folder, *(self.out / name for name in self.products)]
        files = [file for place in places for file in (place, *place.rglob("*")) if file.is_file()]
        sizes = {
            file.relative_to(self.out).as_posix(): file.stat().st_size
            for file in files
            if file.name != STAMP and not file.is_relative_to(self.folder / WORK)
        }
        if self.executed.is_file():  # its size is not compared, so that it may be saved again
            sizes[f"notebooks/{self.executed.name}"] = -1
        return {name: size for name, size in sizes.items() if "/." not in name}

    def is_done(self) -> bool:
        """Whether it finished under this key, and every file that it made is intact."""
        stamp = self.stamp()
        return stamp.get("state") == "done" and stamp["files"].items() <= self.sizes().items()
