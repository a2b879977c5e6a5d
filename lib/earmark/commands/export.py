"""`earmark export`: a folder that tags audio with only the runtime's four packages."""

import shutil
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from earmark.errors import EarmarkError, some
from earmark.runner.finished import finished_card
from earmark.runtime.cards import CARD, Card
from earmark.system.files import atomic_write, file_digest, read_json, write_json
from earmark.system.shipped import PACKAGE

MANIFEST = ".exported.json"
SOURCES = ("errors.py", "runtime/*.py", "system/files.py")
PACKAGES = ("numpy", "onnxruntime", "av", "soxr")
SCRIPT = '''"""Tag audio with the model in this folder: python predict.py --help"""

from pathlib import Path

from earmark.runtime.command import main  # the copy beside this file

main(Path(__file__).resolve().parent)
'''


def export(out: Path, folder: Path, member: str | None) -> None:
    card, folder = finished_card(out, member), folder.expanduser().resolve()
    places = _places(card, folder)
    files: dict[Path, Path | str] = {place: path for path, place in places.items()}
    for path in (path for pattern in SOURCES for path in PACKAGE.glob(pattern)):
        files[folder / "earmark" / path.relative_to(PACKAGE)] = path
    files |= {folder / "earmark" / part / "__init__.py": "" for part in ("", "system")}
    files[folder / "predict.py"] = SCRIPT
    files[folder / "requirements.txt"] = _requirements(card)
    files[folder / CARD] = _moved(card, places).text(folder)
    _write(folder, files)
    size = sum(path.stat().st_size for path in files) / 1e6
    trust = " --trust-code" * any(network.windows is None for network in card.networks)
    print(f"Exported {len(card.networks)} networks, {size:,.1f} MB, to {folder}. There, run:")
    print(
        f"  pip install -r requirements.txt\n  python predict.py AUDIO... --csv scores.csv{trust}"
    )


def _places(card: Card, folder: Path) -> dict[Path, Path]:
    """Where each of the model's files goes, named for its member and fold."""
    paths = [path for network in card.networks for path in network.files]
    paths += [network.familiarity.examples for network in card.networks if network.familiarity]
    return {
        path: folder
        / "graphs"
        / "-".join(path.parts[-3 if path.name.startswith("model") else -1 :])
        for path in paths
    }


def _moved(card: Card, places: dict[Path, Path]) -> Card:
    networks = [
        replace(
            network,
            files=tuple(places[path] for path in network.files),
            familiarity=(known := network.familiarity)
            and replace(known, examples=places[known.examples]),
        )
        for network in card.networks
    ]
    return replace(card, networks=networks)


def _requirements(card: Card) -> str:
    """The ranges that Earmark itself asks for, and the exact versions behind any pickle."""
    own = [
        line
        for line in metadata.requires("earmark") or []
        if line.split(">")[0].split("<")[0] in PACKAGES
    ]
    pickled = {line for network in card.networks for line in network.requires}
    return "".join(f"{line}\n" for line in [*own, *sorted(pickled)])


def _write(folder: Path, files: dict[Path, Path | str]) -> None:
    """Replace an earlier export's files, and nobody else's."""
    listed = {folder / name: known for name, known in read_json(folder / MANIFEST).items()}
    ours = {
        path
        for path, known in listed.items()
        if path.is_file() and path.resolve().is_relative_to(folder) and file_digest(path) == known
    }
    if theirs := sorted(
        path.relative_to(folder) for path in files if path.exists() and path not in ours
    ):
        raise EarmarkError(
            f"{folder} has files that an export would replace, and that are not an earlier "
            f"export's as it left them: {some(theirs, 5)}. Choose another folder."
        )
    for path in ours - set(files):
        path.unlink()
    try:
        for path, content in files.items():
            with atomic_write(path) as scratch:
                if isinstance(content, Path):
                    shutil.copyfile(content, scratch)
                else:
                    scratch.write_text(content, encoding="utf-8")
    finally:
        written = {p.relative_to(folder).as_posix(): file_digest(p) for p in files if p.is_file()}
        write_json(folder / MANIFEST, written)
