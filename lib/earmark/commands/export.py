"""`earmark export`: a folder that tags audio as a command or a library, with no framework."""

import json
import re
import shutil
import sysconfig
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2

from earmark.commands import kaggle
from earmark.data.out_folder import PROVENANCE
from earmark.errors import printable
from earmark.inference.cards import CARD, FORMAT, Card
from earmark.inference.ensemble import Ensemble
from earmark.inference.events import delay
from earmark.inference.listing import EXPERIMENT_MARKER
from earmark.inference.tagging import MAX_BYTES
from earmark.inference.text import tidy
from earmark.pipeline.finished import BLEND, finished_card
from earmark.system import written
from earmark.system.files import file_digest, read_json
from earmark.system.shipped import PACKAGE, find

SOURCES = ["errors.py", "tagger.py", "inference/*.py", "inference/*.html"]
SOURCES += ["system/files.py", "system/hardware.py", "system/written.py"]
PACKAGES = ("numpy", "onnxruntime", "av", "soxr")
OLD_MANIFEST = ".exported.json"  # where release 0.2 listed the files of an export
PACKAGE_TEXT = '"""The part of Earmark that an exported model runs on."""\n'
LIBRARY = f"""{PACKAGE_TEXT}
from earmark.errors import EarmarkError as EarmarkError
from earmark.tagger import load as load
"""
LICENCES = {
    "yamnet": "Apache-2.0, by Google",
    "cnn14": "CC BY 4.0, by Kong et al. (PANNs, 2020), changed by this training",
    "perch": "Apache-2.0, by Google",
}
SCRIPT = '''"""Tag audio with the model in this folder: python predict.py --help"""

from pathlib import Path

from earmark.inference.command import main  # the copy beside this file

main(Path(__file__).resolve().parent)
'''
PICKLED = (
    "The model holds pickled code, which was copied and not run. It runs only under Python {}, "
    "which trained it. inference.ipynb loads it only if you export with --trust-code."
)
type Files = dict[Path, Path | str]  # each destination, and the file or text that goes there


def export(
    out: Path, folder: Path, member: str | None, *, wheels: bool | None, trust_code: bool
) -> None:
    """Write the model to `folder`. If anything fails, an earlier export there stays as it was."""
    card, folder = finished_card(out, member), folder.expanduser().resolve()
    pythons = sorted({network.python for network in card.networks if network.python})
    files, earlier = _files(card, folder, trust_code=trust_code), _earlier_files(folder)
    written.require_replaceable(*files, folder / "README.md")
    remark, seconds = PICKLED.format(" and ".join(pythons)), None
    if not pythons or (trust_code and pythons == [sysconfig.get_python_version()]):
        ensemble = Ensemble(card, threads=1, trust_code=trust_code)  # it proves that it loads
        remark, seconds = kaggle.time_estimate(ensemble), delay(ensemble)
    graphs = [own for path, own in files.items() if path.parent == folder / "graphs"]
    size = sum(Path(path).stat().st_size for path in graphs) / 1e6
    known = {"pythons": pythons, "speed": remark, "delay": seconds, "megabytes": size}
    files[folder / "README.md"] = _readme(out.expanduser(), member, card, known)
    old_wheels: Files = {path: path for path in earlier if path.suffix == ".whl"}
    if wheels is None:
        facts = read_json(out.expanduser() / EXPERIMENT_MARKER)
        wheels = bool(old_wheels or facts.get("submission_header"))
    with tempfile.TemporaryDirectory() as scratch:
        if wheels and not kaggle.download_wheels(_requirements(card), pythons, Path(scratch)):
            files |= old_wheels
        files |= {folder / "wheels" / path.name: path for path in Path(scratch).glob("*.whl")}
        _write(folder, files, earlier)
    python, trust = (f"python{pythons[0]}", " --trust-code") if pythons else ("python", "")
    output = "--events found.csv" if card.detector else "--csv scores.csv"
    lines = [
        f"Exported the model, {size:,.1f} MB, to {folder}. Read its README.md, or run there:",
        f"  {python} -m pip install -r requirements.txt",
        f"  {python} predict.py AUDIO... {output}{trust}",
    ]
    if any(path.suffix == ".whl" for path in files):
        lines.append("On Kaggle, upload the folder with --dir-mode zip, and use inference.ipynb.")
    print(printable("\n".join([*lines, remark])))


def _files(card: Card, folder: Path, *, trust_code: bool) -> Files:
    """All but the wheels. The card comes first."""
    graphs: Files = {}

    def place(path: Path) -> str:
        """A fold's files have the same names in every fold. A trunk is named for its content."""
        parts = path.parts[-3:] if path.name.startswith("model") else [path.name]
        graphs[folder / "graphs" / "-".join(parts)] = path
        return "graphs/" + "-".join(parts)

    notebook = find("notebooks", "inference").read_text(encoding="utf-8")
    if trust_code and any(network.windows is None for network in card.networks):
        notebook = notebook.replace("trust_code: bool = False", "trust_code: bool = True")
    files: Files = {
        folder / CARD: json.dumps({"format": FORMAT} | asdict(card), indent=1, default=place),
        folder / "predict.py": SCRIPT,
        folder / "requirements.txt": "".join(f"{line}\n" for line in _requirements(card)),
        folder / "inference.ipynb": notebook,
        folder / "earmark/__init__.py": LIBRARY,
        folder / "earmark/system/__init__.py": PACKAGE_TEXT,
    }
    for path in (path for pattern in SOURCES for path in PACKAGE.glob(pattern)):
        files[folder / "earmark" / path.relative_to(PACKAGE)] = path
    return files | graphs


def _readme(out: Path, member: str | None, card: Card, known: dict[str, Any]) -> str:
    metrics, blend = read_json(out / "metrics.json"), read_json(out / BLEND)
    rows = metrics.get("members" if member else "blends", {})
    facts = known | {key: metrics.get(key) for key in ("metric", "scored_on")}
    facts["warnings"] = metrics.get("verdict", {}).get("warnings", [])
    facts["scores"] = rows.get(member or blend.get("name"))
    weights = _pretrained(out, [member] if member else blend.get("powers", []))
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["line"] = lambda name: printable(tidy(name))
    template = Path(__file__).with_name("export_readme.md.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        facts, card=card, weights=weights, licences=LICENCES, max_bytes=MAX_BYTES
    )


def _pretrained(out: Path, members: list[str]) -> dict[str, bool]:
    """The weights that these members' settings name, and whether each is certain to be used."""
    found: dict[str, bool] = {}
    for path in (path for name in members for path in (out / "members" / name).glob("*/")):
        given = read_json(path / PROVENANCE).get("parameters", {})
        found = dict.fromkeys(given.get("speech_trunks") or [], False) | found
        if given.get("pretrained", True) and given.get("mode") != "scratch":
            names = [given.get(key) for key in ("trunk", "backbone", "weights")]
            found |= {str(name): True for name in names if name and name != "vgg"}
    return {Path(name).name if Path(name).is_absolute() else name: x for name, x in found.items()}


def _requirements(card: Card) -> list[str]:
    """Earmark's own ranges, any recent pandas, and the exact versions behind any pickle."""
    ranges = {re.split(r"[<>=~!]", line)[0]: line for line in metadata.requires("earmark") or []}
    pickled = {line for network in card.networks for line in network.requires}
    return [*(ranges[name] for name in PACKAGES), "pandas>=2", *sorted(pickled)]


def _earlier_files(folder: Path) -> set[Path]:
    """An earlier export's graphs, code and wheels, less any that were edited."""
    for name, known in read_json(folder / OLD_MANIFEST).items():
        path = (folder / name).resolve()
        if path.is_relative_to(folder) and path.is_file() and file_digest(path) == known:
            written.record(path)
    paths = (
        path for part in ("graphs", "earmark", "wheels") for path in (folder / part).rglob("*")
    )
    return set(filter(written.is_ours, paths))


def _write(folder: Path, files: Files, earlier: set[Path]) -> None:
    """Copy everything before anything is replaced.

    The old card goes first and the new one comes last, so that no mixture of two models can load.
    """
    written.require_replaceable(*files)
    with ExitStack() as stack:
        for path, content in files.items():
            scratch = stack.enter_context(written.replacing(path))
            if isinstance(content, Path):
                shutil.copyfile(content, scratch)
            else:
                scratch.write_bytes(content.encode())
        written.remove(folder / CARD)
    for path in earlier - files.keys():
        written.remove(path)
        with suppress(OSError):
            path.parent.rmdir()
    (folder / OLD_MANIFEST).unlink(missing_ok=True)
