"""The card that travels with a model: what its graphs take, and how their scores are joined."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from earmark.errors import EarmarkError
from earmark.inference.listing import is_experiment
from earmark.inference.metadata import Column
from earmark.inference.windows import Windows
from earmark.system.files import read_json

CARD = "model.json"
FORMAT = 3
LOWEST_LEVEL = 0.05  # below it, events run together


@dataclass(frozen=True)
class Familiarity:
    """What out-of-distribution audio is judged by.

    `examples` holds embeddings of training clips, and known sounds mostly reach a cosine of
    `threshold` with them. Its first `noise_rows` rows are instead the directions in which added
    noise moves an embedding.
    """

    examples: Path
    threshold: float
    spread: float
    noise_rows: int = 0


@dataclass(frozen=True)
class Network:
    """One way from samples to a clip's scores.

    `files` are ONNX graphs, run in order on each of the `windows`. Without windows, the one file
    is a pickled function of whole clips, which `requires` these packages and this version of
    `python`, such as "3.14".

    In a detector, the last graph gives "frames": (windows, frames, classes) logits. Or the network
    is one of clips, and scores `span` seconds at a time. A frame's logits come from the window
    whose middle is nearest to `shift` seconds before it, so a stream gives them that much sooner.

    With `metadata`, the last graph has a second input of that name: these columns' features.
    With `pooling` as "features", the second of two graphs runs once, on the mean of its inputs.
    """

    files: tuple[Path, ...]
    sample_rate: int
    level: str
    windows: Windows | None
    pooling: str = "mean"
    pool_logits: bool = False
    power: float = 1.0
    familiarity: Familiarity | None = None
    requires: list[str] = field(default_factory=list)
    span: float = 0.0
    python: str = ""
    shift: float = 0.0
    metadata: list[Column] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The length of audio that a detector's network takes at once."""
        if self.span or not self.windows:
            return self.span
        return self.windows.length / self.sample_rate


@dataclass(frozen=True)
class Detector:
    """How scores for frames of `step` seconds become events. Other lengths are in frames.

    Scores are averaged over `smoothing` frames. A run at `level` or above is a candidate, and runs
    up to `gap` apart are one. If classes are `exclusive`, runs are found in their sum, and go to
    the likeliest. A candidate is kept if it is no shorter than `shortest` and its mean score
    reaches its class's threshold. It then grows by `margin` at both ends.
    """

    step: float
    thresholds: list[float]
    level: float = 0.5
    smoothing: int = 1
    gap: int = 0
    shortest: int = 1
    margin: float = 0.5
    exclusive: bool = False

    def with_threshold(self, threshold: float) -> "Detector":
        """This detector with one threshold for all classes, as `--threshold` sets it."""
        level = min(self.level, max(threshold, LOWEST_LEVEL))
        return replace(self, thresholds=[threshold] * len(self.thresholds), level=level)


@dataclass(frozen=True)
class Numbers:
    """Numeric targets. `means` are the training clips', and stand in where there is no audio.

    With `limits`, a lowest and a highest for each target, a submission has whole numbers.
    """

    means: list[float]
    limits: list[list[float]] | None = None

    def submitted(self, values: np.ndarray) -> np.ndarray:
        return np.rint(values).clip(self.limits[0], self.limits[1]) + 0.0 if self.limits else values


@dataclass(frozen=True)
class Card:
    """A whole model. Its logits are the sum of the networks', each times its weight, `power`.

    With `numbers`, `classes` name the targets, and the model gives the networks' weighted mean.
    """

    classes: list[str]
    multilabel: bool
    networks: list[Network]
    detector: Detector | None = None
    numbers: Numbers | None = None

    @property
    def metadata(self) -> list[str]:
        """The names of the columns that the model reads beside the audio."""
        return sorted({column.name for network in self.networks for column in network.metadata})

    def text(self, folder: Path) -> str:
        """The card as JSON, with paths relative to `folder`."""

        def relative(path: Path) -> str:
            return Path(os.path.relpath(path, folder)).as_posix()

        return json.dumps({"format": FORMAT} | asdict(self), indent=1, default=relative) + "\n"

    @classmethod
    def read(cls, folder: Path) -> "Card":
        def place(name: str) -> Path:
            if not (path := (folder / name).resolve()).is_file():
                raise EarmarkError(f"The model in {folder} lacks its file {name}.")
            return path

        def network(given: dict[str, Any]) -> Network:
            given["files"] = tuple(map(place, given["files"]))
            if given["windows"]:
                given["windows"] = Windows(**given["windows"])
            if known := given["familiarity"]:
                given["familiarity"] = Familiarity(**known | {"examples": place(known["examples"])})
            given["metadata"] = [Column(**own) for own in given.get("metadata", [])]
            return Network(**given)

        try:
            card = json.loads((folder / CARD).read_text(encoding="utf-8"))
            if card["format"] > FORMAT:
                raise EarmarkError(f"{folder} was written by a newer Earmark. Upgrade to use it.")
            networks = list(map(network, card["networks"]))
            detector = Detector(**card["detector"]) if card.get("detector") else None
            numbers = Numbers(**card["numbers"]) if card.get("numbers") else None
            return cls(card["classes"], card["multilabel"], networks, detector, numbers)
        except (ValueError, KeyError, TypeError) as error:
            raise EarmarkError(f"{folder / CARD} is damaged: {error}") from error


def exported_card(folder: Path) -> Card | None:
    """The card of an exported folder, or None if the folder is something else."""
    if is_experiment(folder) or not read_json(folder / CARD).get("networks"):
        return None
    card = Card.read(folder)
    if any(not network.windows and not network.python for network in card.networks):
        raise EarmarkError(
            f"{folder} holds code that was pickled under an earlier Python, and could crash this "
            "one. Run its predict.py under the Python that trained it, or train it again."
        )
    return card
