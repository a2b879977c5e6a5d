"""Finding notebooks and recipes: the user's own copies first, then those that ship with Earmark."""

import shutil
from pathlib import Path

from earmark.errors import EarmarkError, suggest

PACKAGE = Path(__file__).parents[1]
IN_CHECKOUT = PACKAGE.parent.name == "lib" and not (PACKAGE / "bundled").is_dir()
HOME = PACKAGE.parents[1] if IN_CHECKOUT else PACKAGE / "bundled"
KINDS = {"notebooks": ".ipynb", "params": ".yaml"}


def find(kind: str, name: str, near: Path | None = None) -> Path:
    """A file in "notebooks" or "params", by path or by name. `near` is a recipe's folder."""
    folders = [near, near.parent / kind] if near else []
    folders += [Path.cwd() / kind, HOME / kind]
    given = Path(name).expanduser()
    if given.suffix in (KINDS[kind], ".yml"):
        options = [*([near / given] if near else []), given, *(f / given for f in folders)]
    else:
        options = [folder / f"{name}{KINDS[kind]}" for folder in folders]
    if found := next((path for path in [*options, given] if path.is_file()), None):
        return found.absolute()
    known = {path.stem for folder in folders for path in folder.glob(f"*{KINDS[kind]}")}
    what = "recipe" if kind == "params" else "notebook"
    raise EarmarkError(f"There is no {what} {name!r}. {suggest(given.stem, known)}")


def copy_to(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copy the notebooks and recipes. Returns the files written, and those left as they were."""
    written: list[Path] = []
    kept: list[Path] = []
    for kind, suffix in KINDS.items():
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for source in sorted((HOME / kind).glob(f"*{suffix}")):
            target = folder / kind / source.name
            if target.exists():
                kept.append(target)
            else:
                written.append(Path(shutil.copyfile(source, target)))
    return written, kept


def outputs_folder() -> Path:
    """Where a notebook that was given no OUT keeps its own: beside `notebooks`, not inside."""
    here = Path.cwd()
    return (here.parent if here.name == "notebooks" else here) / "outputs"
