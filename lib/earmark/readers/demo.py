"""The demo data: generated and seeded. Clips are laid out like the FSDKaggle2018 download."""

import wave
from pathlib import Path

import numpy as np
import pandas as pd
import soxr

from earmark.readers import synth
from earmark.system.files import write_text

TRAIN_PER_CLASS, TEST_PER_CLASS = 30, 12
RATED = 120
UNVERIFIED, WRONG_AMONG_UNVERIFIED = 0.5, 0.15
ANNOTATED, UNANNOTATED, EVENT_RATE, RECORDING_SECONDS = 20, 2, 16000, 20
EVENTS = {  # each class's sound, its shortest and longest, and how many a recording may have
    "Chirp": (synth.chirp, 0.15, 0.3, 7),
    "Engine": (synth.engine, 1.5, 3.0, 2),
    "Siren": (synth.siren, 0.6, 1.4, 4),
}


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
    background = synth.noise(t, random, random.uniform(200, 4000), 3)
    mix += background * 10 ** (-random.uniform(-5, 15) / 20)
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
        other = (kind + random.integers(1, 8)) % 8
        train.append((name, classes[other if wrong else kind], int(verified)))
    table = pd.DataFrame(train, columns=["fname", "label", "manually_verified"])
    table.to_csv(folder / "train.csv", index=False)
    if source:
        return
    test = [
        (name, classes[kind], "Private" if index % 4 else "Public")
        for index, (name, kind) in enumerate(clips("audio_test", TEST_PER_CLASS))
    ]
    write_wav(folder / "audio_test" / "0b0427e2.wav", np.zeros(0))
    ignored = ["0b0427e2.wav", *(name for name, _ in clips("audio_test", 1))]
    test = sorted(test + [(name, "None", "Ignored") for name in ignored])
    table = pd.DataFrame(test, columns=["fname", "label", "usage"])
    table.to_csv(folder / "test_post_competition.csv", index=False)
    sample = table[["fname"]].assign(label=" ".join(classes[:3]))
    sample.to_csv(folder / "sample_submission.csv", index=False)


def write_numbers(folder: Path) -> None:
    """Write sounds in noise. The target is how far each stands above its noise, in decibels."""
    random, rows = np.random.default_rng(3), []
    t = np.arange(synth.RATE) / synth.RATE
    for number in range(RATED):
        voice, decibels = synth.TARGET[number % 8](t, random), round(random.uniform(-10, 20), 1)
        noise = synth.noise(t, random, random.uniform(200, 4000), 3)
        mix = voice / voice.std() + noise / noise.std() * 10 ** (-decibels / 20)
        write_wav(folder / f"clip_{number:03}.wav", 0.5 * mix / np.abs(mix).max())
        rows.append((f"clip_{number:03}.wav", decibels, "test" if number % 5 == 4 else "train"))
    pd.DataFrame(rows, columns=["fname", "snr", "split"]).to_csv(folder / "labels.csv", index=False)


def soundscape(random: synth.Random) -> tuple[np.ndarray, list[tuple[float, float, str]]]:
    """Events in noise at `EVENT_RATE`, and their times. Only different classes overlap."""
    t = np.arange(RECORDING_SECONDS * synth.RATE) / synth.RATE
    mix, events = synth.noise(t, random, random.uniform(300, 2000), 3), []
    for label, (sound, shortest, longest, most) in EVENTS.items():
        slot = RECORDING_SECONDS / most
        for turn in np.flatnonzero(random.random(most) < 0.7):
            length = round(random.uniform(shortest, longest), 3)
            start = round(turn * slot + random.uniform(0.3, slot - length - 0.3), 3)
            age, first = t[: int(length * synth.RATE)], int(start * synth.RATE)
            voice = sound(age, random) * np.minimum(np.minimum(age, length - age) / 0.01, 1)
            mix[first:][: len(age)] += voice / voice.std() * 10 ** (random.uniform(-6, 6) / 20)
            events.append((start, start + length, label))
    mix = soxr.resample(mix, synth.RATE, EVENT_RATE)
    return mix / np.abs(mix).max() * random.uniform(0.3, 0.9), sorted(events)


def write_events(folder: Path) -> None:
    """Write recordings with Audacity tracks, and a few with none."""
    random = np.random.default_rng(2)
    for number in range(1, ANNOTATED + UNANNOTATED + 1):
        samples, events = soundscape(random)
        path = folder / f"recording_{number:02}.wav"
        write_wav(path, samples, EVENT_RATE)
        if number <= ANNOTATED:
            lines = (f"{start:.3f}\t{end:.3f}\t{label}\n" for start, end, label in events)
            write_text(path.with_suffix(".txt"), "".join(lines))
