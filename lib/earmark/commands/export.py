"""`earmark export`: a folder that tags audio with only the runtime's four packages."""

import os
import re
import shutil
import tempfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from earmark.commands.timing import pace
from earmark.commands.wheels import fetch
from earmark.errors import EarmarkError, format_list, printable
from earmark.inference.cards import CARD, Card
from earmark.inference.listing import EXPERIMENT_MARKER
from earmark.inference.progress import warn
from earmark.pipeline.finished import finished_card
from earmark.system.files import atomic_write, file_digest, read_json, write_json
from earmark.system.shipped import PACKAGE, find

MANIFEST = ".exported.json"
SOURCES = (
    "errors.py",
    "inference/*.py",
    "inference/*.html",
    "system/files.py",
    "system/hardware.py",
    "system/written.py",
)
PACKAGES = ("numpy", "onnxruntime", "av", "soxr")
PACKAGE_TEXT = '"""The part of Earmark that an exported model runs on."""\n'
Files = dict[Path, Path | str]  # each place, and the file or text that goes there
SCRIPT = '''"""Tag audio with the model in this folder: python predict.py --help"""

from pathlib import Path

from earmark.inference.command import main  # the copy beside this file

main(Path(__file__).resolve().parent)
'''


def export(
    out: Path, folder: Path, member: str | None, *, wheels: bool | None, trust_code: bool
) -> None:
    card, folder = finished_card(out, member), folder.expanduser().resolve()
    is_code = any(network.windows is None for network in card.networks)
    places, requirements, ours = _places(card, folder), _requirements(card), _ours(folder)
    files: Files = {place: path for path, place in places.items()}
    for path in (path for pattern in SOURCES for path in PACKAGE.glob(pattern)):
        files[folder / "earmark" / path.relative_to(PACKAGE)] = path
    files |= {folder / "earmark" / part / "__init__.py": PACKAGE_TEXT for part in ("", "system")}
    files[folder / "predict.py"] = SCRIPT
    files[folder / "requirements.txt"] = requirements
    files[folder / "inference.ipynb"] = _notebook(trust_code=is_code and trust_code)
    files[folder / CARD] = _moved(card, places).text(folder)
    _require_free(folder, files, ours)
    if wheels is None:
        is_competition = read_json(out.expanduser() / EXPERIMENT_MARKER).get("submission_header")
        wheels = bool(is_competition) or any(path.suffix == ".whl" for path in ours)
    with tempfile.TemporaryDirectory() as scratch:
        if wheels:
            files |= _wheels(folder, requirements, ours, Path(scratch))
            _require_free(folder, files, ours)
        _write(folder, files, ours)
    size = sum(path.stat().st_size for path in files if path.suffix != ".whl") / 1e6
    print(printable(f"Exported the model, {size:,.1f} MB, to {folder}. There, run:"))
    print("  pip install -r requirements.txt")
    output = "--events found.csv" if card.detector else "--csv scores.csv"
    print(f"  python predict.py AUDIO... {output}" + " --trust-code" * is_code)
    if any(path.suffix == ".whl" for path in files):
        print("On Kaggle, upload the folder as a data set, and attach it to its inference.ipynb.")
    if is_code:
        print("Pickled members load only under the version of Python that trained them.")
    if is_code and not trust_code:
        print(
            "The model holds pickled Python, which was copied and not run. With --trust-code, it "
            "is timed, and inference.ipynb may load it."
        )
    else:
        print(pace(Card.read(folder), trust_code=trust_code))


def _notebook(*, trust_code: bool) -> str:
    text = find("notebooks", "inference").read_text(encoding="utf-8")
    return text.replace("trust_code: bool = False", f"trust_code: bool = {trust_code}")


def _wheels(folder: Path, requirements: str, ours: set[Path], scratch: Path) -> Files:
    """An earlier export's, if it asked for the same packages. With no network there are none."""
    listed = {folder / name for name in read_json(folder / MANIFEST) if name.endswith(".whl")}
    asked = folder / "requirements.txt"
    if listed and {asked, *listed} <= ours and asked.read_text(encoding="utf-8") == requirements:
        return {path: path for path in listed}
    print("Fetching wheels for Kaggle. --no-wheels leaves them out.", flush=True)
    try:
        return {folder / "wheels" / path.name: path for path in fetch(requirements, scratch)}
    except EarmarkError as error:
        warn(
            f"No wheels were fetched. {error}\nThe folder works wherever its requirements are "
            "installed. For Kaggle, export again with a network."
        )
        return {}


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
    ranges = {re.split(r"[<>=~!]", line)[0]: line for line in metadata.requires("earmark") or []}
    own = [ranges.get(name, name) for name in PACKAGES]
    pickled = {line for network in card.networks for line in network.requires}
    return "".join(f"{line}\n" for line in [*own, *sorted(pickled)])


def _ours(folder: Path) -> set[Path]:
    """An earlier export's files that are as it left them."""
    listed = {folder / name: known for name, known in read_json(folder / MANIFEST).items()}
    return {
        path
        for path, known in listed.items()
        if path.is_file() and path.resolve().is_relative_to(folder) and file_digest(path) == known
    }


def _require_free(folder: Path, files: Files, ours: set[Path]) -> None:
    def is_same(path: Path) -> bool:
        content = files[path]
        if isinstance(content, Path):
            return path.is_file() and file_digest(path) == file_digest(content)
        return path.is_file() and path.read_bytes() == content.encode()

    there = (path for path in files if os.path.lexists(path) and path not in ours)
    if theirs := sorted(path.relative_to(folder) for path in there if not is_same(path)):
        raise EarmarkError(
            f"{folder} has files that an export would replace, and that are not an earlier "
            f"export's as it left them: {format_list(theirs, 5)}. Choose another folder."
        )


def _write(folder: Path, files: Files, ours: set[Path]) -> None:
    """The card goes first and comes back last, so that no mixture of two models can load."""
    (folder / CARD).unlink(missing_ok=True)
    try:
        for path, content in sorted(files.items(), key=lambda item: item[0] == folder / CARD):
            with atomic_write(path) as scratch:
                if isinstance(content, Path):
                    shutil.copyfile(content, scratch)
                else:
                    scratch.write_bytes(content.encode())
        for path in ours - set(files):
            path.unlink()
    finally:
        there = sorted(path for path in {*files, *ours} if path.is_file())
        written = {path.relative_to(folder).as_posix(): file_digest(path) for path in there}
        write_json(folder / MANIFEST, written)
