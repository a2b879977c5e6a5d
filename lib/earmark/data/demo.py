"""The demo data: generated, seeded, and laid out like the FSDKaggle2018 download."""

import wave
from pathlib import Path

import numpy as np

from earmark.data import synth
from earmark.data.ingest.tables import write_table

TRAIN_PER_CLASS, TEST_PER_CLASS = 30, 12
UNVERIFIED, WRONG_AMONG_UNVERIFIED = 0.5, 0.15


def write_wav(path: Path, samples: np.ndarray, rate: int = synth.RATE) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())


def recording(sound: synth.Sound, others: list[synth.Sound], random: synth.Random) -> np.ndarray:
    """The sound as a poor microphone might catch it: in noise, often with another behind it."""
    t = np.arange(int(synth.RATE * np.exp(random.uniform(np.log(0.5), np.log(2.9))))) / synth.RATE
    voice = sound(t, random)
    mix = voice / voice.std()
    mix += synth.noise(t, random, random.uniform(200, 4000), 3) * 10 ** (
        -random.uniform(-5, 15) / 20
    )
    if random.random() < 0.7:
        other = others[random.integers(len(others))](t, random)
        mix += other / other.std() * 10 ** (-random.uniform(2, 12) / 20)
    return mix / np.abs(mix).max() * random.uniform(0.1, 0.9)


def write(folder: Path, *, source: bool = False) -> None:
    """Write the demo, or with `source`, a corpus of other classes to pretrain on."""
    random = np.random.default_rng(int(source))
    kinds = synth.SOURCE if source else synth.TARGET
    classes = [kind.__name__.capitalize() for kind in kinds]

    def clips(subfolder: str, per_class: int) -> list[tuple[str, int]]:
        made = [(f"{random.integers(16**8):08x}.wav", n % 8) for n in range(8 * per_class)]
        for name, kind in made:
            write_wav(folder / subfolder / name, recording(kinds[kind], kinds, random))
        return sorted(made)

    train = []
    for name, kind in clips("audio_train", TRAIN_PER_CLASS):
        verified = source or random.random() >= UNVERIFIED
        wrong = not verified and random.random() < WRONG_AMONG_UNVERIFIED
        train.append((name, classes[(kind + wrong * random.integers(1, 8)) % 8], int(verified)))
    write_table(folder / "train.csv", ["fname", "label", "manually_verified"], train)
    if source:
        return
    test = [
        (name, classes[kind], "Private" if index % 4 else "Public")
        for index, (name, kind) in enumerate(clips("audio_test", TEST_PER_CLASS))
    ]
    write_wav(folder / "audio_test" / "0b0427e2.wav", np.zeros(0))
    ignored = ["0b0427e2.wav", *(name for name, _ in clips("audio_test", 1))]
    test = sorted(test + [(name, "None", "Ignored") for name in ignored])
    write_table(folder / "test_post_competition.csv", ["fname", "label", "usage"], test)
    sample = [(name, " ".join(classes[:3])) for name, _, _ in test]
    write_table(folder / "sample_submission.csv", ["fname", "label"], sample)
