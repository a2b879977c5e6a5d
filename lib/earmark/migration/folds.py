"""Folds of format 1 as graphs. They are converted once, into the cache, and checked."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from earmark.data.dataset import Dataset
from earmark.data.decoded import ClipChangedError
from earmark.data.scan_audio import file_stamp
from earmark.errors import EarmarkError
from earmark.inference.cards import CARD, Card
from earmark.inference.progress import warn
from earmark.system.files import cache_path, code_digest, digest, read_json, write_text
from earmark.system.processes import process_pool


def converted(out: Path, folders: list[Path]) -> dict[Path, Path]:
    """For each fold's folder, another that holds its card and graphs."""
    code = code_digest(*sorted(Path(__file__).parent.glob("*.py")))
    places = {}
    for folder in folders:
        trunk = folder / read_json(folder / CARD).get("trunk", "trunk")
        files = sorted(path for path in [*folder.glob("*"), *trunk.glob("*")] if path.is_file())
        name = f"converted-{digest(str(folder), [file_stamp(path) for path in files], code)}"
        places[folder] = cache_path("fetched", name) / folder.parent.name / folder.name
    with FileLock(cache_path("fetched", ".converting.lock")):
        if missing := {folder: place for folder, place in places.items() if not _is_whole(place)}:
            warn("Converting an earlier Earmark's models, once. The originals are not changed.")
            with process_pool(1) as process:  # PyTorch stays out of the caller's process
                process.submit(_convert, out, missing).result()
    return places


def _is_whole(place: Path) -> bool:
    with suppress(EarmarkError, OSError):
        return bool(Card.read(place))
    return False


def _convert(out: Path, places: dict[Path, Path]) -> None:
    from earmark import saving
    from earmark.evaluation import predictions
    from earmark.migration import networks

    dataset = Dataset.load(out)
    for folder, place in places.items():
        old, stored = read_json(folder / CARD), predictions.read(folder / "oof.csv")
        try:
            model = networks.model_of(folder, old)
        except Exception as error:  # a damaged file can fail in any of several libraries
            raise EarmarkError(f"The model in {folder} can't be read: {error!r}") from error
        clips = dataset.split(dataset.train.loc[stored.index], old["sample_rate"])
        network = saving.save_model(model, clips, place / "model.onnx", None)
        card = Card(dataset.classes, dataset.multilabel, [network])
        with suppress(ClipChangedError):  # without the audio, there is nothing to check against
            try:
                saving.require_agreement(card, clips, stored.to_numpy())
            except saving.DisagreementError as error:
                raise EarmarkError(
                    f"The model in {folder} doesn't give its stored predictions. Its notebook "
                    "must have changed the network, which that Earmark didn't save. Train it again."
                ) from error
        write_text(place / CARD, card.text(place))
