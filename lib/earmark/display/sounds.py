"""Cards that let a reader see and hear a clip."""

import base64
import html
from collections.abc import Iterable

import librosa
import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.display import page
from earmark.display.fragments import EXCERPT_SECONDS, loudest, player_html

RATE = 32000
MOST_CARDS = 48
Sound = tuple[str, str, np.ndarray]  # a title, a line of detail, and samples


def _card(title: str, detail: str, samples: np.ndarray, rate: int, *, seconds: float) -> str:
    samples = np.pad(samples, (0, max(2048 - len(samples), 0)))
    drawn = page.figure(3.1, 1.9, arranged=False)  # fixed margins draw several times faster
    top, bottom = drawn.subplots(2, sharex=True, height_ratios=[1, 2.4])
    drawn.subplots_adjust(0.17, 0.22, 0.97, 0.97, hspace=0.12)
    columns = samples[: len(samples) // 256 * 256].reshape(256, -1)
    times = np.linspace(0, len(samples) / rate, 256)
    top.fill_between(times, columns.min(axis=1), columns.max(axis=1), linewidth=0.4, color="C0")
    top.set(ylim=(-1, 1), yticks=[0], ylabel="level")
    window = 2 ** round(np.log2(rate / 32))
    frames = np.lib.stride_tricks.sliding_window_view(samples, min(window, len(samples)))[
        :: rate // 100
    ]
    power = np.abs(np.fft.rfft(frames * np.hanning(frames.shape[1]), window)).T ** 2
    mel = librosa.filters.mel(sr=rate, n_fft=window, n_mels=64) @ power
    decibels = 10 * np.log10(mel / (mel.max() + 1e-20) + 1e-8)
    bottom.imshow(
        decibels,
        origin="lower",
        aspect="auto",
        cmap="magma",
        vmin=-70,
        vmax=0,
        extent=(0, times[-1], 0, 64),
    )
    marks = [hertz for hertz in (500, 2000, 8000) if hertz <= rate / 2]
    places = np.interp(marks, librosa.mel_frequencies(66, fmax=rate / 2)[1:-1], np.arange(64))
    bottom.set_yticks(places, [f"{hertz / 1000:g}" for hertz in marks])
    bottom.set(xlabel="seconds", ylabel="kHz")
    image = base64.b64encode(page.picture(drawn, "jpeg", pil_kwargs={"quality": 70})).decode()
    return (
        f'<div style="width:280px;overflow-wrap:anywhere"><b>{html.escape(title)}</b><br>'
        f"<small>{html.escape(detail)}</small>"
        f'<img alt="Waveform and spectrogram" src="data:image/jpeg;base64,{image}">'
        f"{player_html(samples[: int(seconds * rate)], rate)}</div>"
    )


def cards(sounds: Iterable[Sound], rate: int) -> None:
    """A waveform, a mel spectrogram and a player for each sound. With many, players are shorter."""
    sounds = list(sounds)
    seconds = min(EXCERPT_SECONDS, 80 / max(len(sounds), 1))
    made = "".join(_card(*sound, rate, seconds=seconds) for sound in sounds)
    style = "display:flex;flex-wrap:wrap;gap:16px;align-items:flex-end"
    page.markup(f'<div style="{style}">{made or "None."}</div>')


def clips(dataset: Dataset, titles: pd.Series) -> None:
    """Cards for training clips. `titles` is indexed by file name."""
    rows = dataset.train.loc[titles.index]
    details = [
        f"{row.fname}, {row.seconds:.1f} s, {'verified' if row.verified else 'unverified'}"
        for row in rows.itertuples()
    ]
    details = [
        text + ", excerpt" * (s > EXCERPT_SECONDS)
        for text, s in zip(details, rows["seconds"], strict=True)
    ]
    excerpts = [loudest(wave, RATE) for wave in dataset.split(rows, RATE).waves()]
    cards(zip(titles, details, excerpts, strict=True), RATE)


def class_examples(dataset: Dataset) -> None:
    """For each class a clip of median length, verified and with that label alone if possible."""
    train = dataset.train
    targets = dataset.targets(train["label"])
    merit = 4 * (train["problem"] == "") + 2 * train["verified"] + (targets.sum(axis=1) == 1)
    names = []
    for column in targets.T[:MOST_CARDS]:
        best = train[(column > 0) & (merit == merit[column > 0].max())].sort_values(
            "seconds", kind="stable"
        )
        names.append(best.index[len(best) // 2])
    clips(dataset, pd.Series(dataset.classes[:MOST_CARDS], names))
    if len(dataset.classes) > MOST_CARDS:
        page.say(f"These are the first {MOST_CARDS} of {len(dataset.classes)} classes.")
