"""Folders in the shape of BirdCLEF's downloads. `python tests/birdclef.py CLIPS OUT` builds one."""

import csv
import shutil
import sys
from pathlib import Path

import numpy as np
import soxr
from helpers import rows_of, tone, write_rows

from earmark.readers.demo import write_wav

RATE, WINDOW = 8000, 5
CLASSES = ["007", "22961", "barswa"]
NO_AUDIO = "47158son01"  # a class of 2026 that has no recording


def sample_submission(folder, classes, stem, windows=3):
    rows = [
        (f"{stem}_{WINDOW * (n + 1)}", *[1 / len(classes)] * len(classes)) for n in range(windows)
    ]
    write_rows(folder / "sample_submission.csv", ("row_id", *classes), *rows)
    (folder / "test_soundscapes").mkdir(exist_ok=True)
    (folder / "test_soundscapes" / "readme.txt").write_text("Audio appears when scoring.\n")


def soundscape_labels(folder, windows):
    """`windows` are (file, number, labels). Every row is written twice, as in 2026."""

    def clock(number):
        return "00:{:02}:{:02}".format(*divmod(number * WINDOW, 60))

    rows = [(name, clock(n), clock(n + 1), ";".join(labels)) for name, n, labels in windows]
    header = ("filename", "start", "end", "primary_label")
    write_rows(folder / "train_soundscapes_labels.csv", header, *rows, *rows)


def call(label, seconds, seed):
    return tone(400 * 2 ** CLASSES.index(label), seconds, RATE, seed)


def generated(folder, year=2026, each=6, test_seconds=()):
    """That year's layout, with a test soundscape of each length in `test_seconds`."""
    rows = [("primary_label", "secondary_labels", "type", "rating", "filename")]
    for number in range(each * len(CLASSES)):
        label, name = CLASSES[number % 3], f"{CLASSES[number % 3]}/XC{100 + number}.wav"
        samples, secondary = call(label, 1, number), "['']" if year == 2025 else "[]"
        if number % 5 == 0:
            other = CLASSES[(number + 1) % 3]
            samples, secondary = samples + 0.3 * call(other, 1, number), str([other])
        write_wav(folder / "train_audio" / name, samples, RATE)
        rows.append((label, secondary, "['call']", 4.0, name))
    classes = sorted(CLASSES + [NO_AUDIO] * (year == 2026))
    if year == 2026:
        rows = [(*row, "Aves" if at else "class_name") for at, row in enumerate(rows)]
    write_rows(folder / ("train.csv" if year > 2024 else "train_metadata.csv"), *rows)
    if year > 2024:
        write_rows(
            folder / "taxonomy.csv",
            ("primary_label", "class_name"),
            *((c, "Aves") for c in classes),
        )
    else:
        write_rows(
            folder / "eBird_Taxonomy_v2021.csv",
            ("CATEGORY", "SPECIES_CODE"),
            ("species", "ostric2"),
        )
    place = folder / ("train_soundscapes" if year > 2024 else "unlabeled_soundscapes")
    for number in range(4 * (year > 2023)):
        calls = [call(label, WINDOW, 1000 + number) for label in CLASSES]
        write_wav(place / f"night{number}.wav", np.concatenate(calls), RATE)
    if year == 2026:
        heard = [(f"night{k}.wav", n, CLASSES[n : n + 1 + k]) for k in (0, 1) for n in range(3)]
        soundscape_labels(folder, heard)
    sample_submission(folder, classes, "soundscape_0")
    for number, seconds in enumerate(test_seconds):
        path = folder / "test_soundscapes" / f"soundscape_{number}.wav"
        write_wav(path, call(CLASSES[number % 3], seconds, 2000 + number), RATE)
    return folder


def from_clips(source, folder, labelled=5, unlabelled=20, tests=0, rate=32000):
    """The 2026 layout from `train.csv` (fname,labels), `audio/` and `unlabelled/`.

    A soundscape joins twelve clips, which then appear nowhere else.
    """
    import librosa

    def join(paths, target):
        parts = [soxr.resample(*librosa.load(path, sr=None), rate) for path in paths]
        parts = [librosa.util.fix_length(part, size=WINDOW * rate) for part in parts]
        write_wav(target, np.concatenate(parts).clip(-1, 1), rate)

    clips = [
        (r["fname"], next(csv.reader([r["labels"]])))
        for r in rows_of(source / "train.csv")
        if r["labels"]
    ]
    clips = [clips[at] for at in np.random.default_rng(0).permutation(len(clips))]
    classes, windows = sorted({label for _, labels in clips for label in labels} | {NO_AUDIO}), []
    for number in range(labelled):
        name, part = f"BC2026_Train_{number:04}.wav", clips[12 * number : 12 * number + 12]
        join([source / "audio" / fname for fname, _ in part], folder / "train_soundscapes" / name)
        windows += [(name, n, labels) for n, (_, labels) in enumerate(part)]
    soundscape_labels(folder, windows)
    rows = [("primary_label", "secondary_labels", "class_name", "filename")]
    for fname, (primary, *secondary) in sorted(clips[12 * labelled :]):
        (folder / "train_audio" / primary).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / "audio" / fname, folder / "train_audio" / primary / fname)
        rows.append((primary, str(secondary), "Aves", f"{primary}/{fname}"))
    write_rows(folder / "train.csv", *rows)
    write_rows(
        folder / "taxonomy.csv", ("primary_label", "class_name"), *((c, "Aves") for c in classes)
    )
    sample_submission(folder, classes, "BC2026_Test_0000")
    spare = sorted((source / "unlabelled").iterdir())
    names = [f"train_soundscapes/BC2026_Train_{labelled + n:04}.wav" for n in range(unlabelled)]
    names += [f"test_soundscapes/BC2026_Test_{n:04}.wav" for n in range(tests)]
    for number, name in enumerate(names):
        join(spare[12 * number : 12 * number + 12], folder / name)
    return folder


if __name__ == "__main__":
    from_clips(*map(Path, sys.argv[1:]))
