"""Cards that let a reader see and hear a clip."""

import base64
import html
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.data.mel import Mel
from earmark.plots import page
from earmark.plots.fragments import EXCERPT_SECONDS, loudest, player_html

RATE = 32000
MOST_CARDS = 48
BANDS, COLUMNS = 64, 256  # of a spectrogram, and of a waveform
Sound = tuple[str, str, np.ndarray]  # a title, a line of detail, and samples


def _painter(rate: int) -> Callable[[np.ndarray], bytes]:
    """A function from samples to a JPEG. It keeps one figure, as making axes takes the longest."""
    mel = Mel(rate, 2 ** round(np.log2(rate / 32)), rate // 100, BANDS)
    drawn = page.figure(3.1, 1.9, arranged=False)  # fixed margins draw several times faster
    top, bottom = drawn.subplots(2, height_ratios=[1, 2.4])
    drawn.subplots_adjust(0.17, 0.22, 0.97, 0.97, hspace=0.12)
    (outline,) = top.fill([0], [0], linewidth=0.4, color="C0")
    top.set(xlim=(0, 1), xticks=[], ylim=(-1, 1), yticks=[0], ylabel="level")
    image = bottom.imshow([[0]], origin="lower", aspect="auto", cmap="magma", vmin=-70, vmax=0)
    marks = [hertz for hertz in (500, 2000, 8000) if hertz <= rate / 2]
    places = np.interp(marks, mel.centres, np.arange(BANDS) + 0.5)
    bottom.set_yticks(places, [f"{hertz / 1000:g}" for hertz in marks])
    bottom.set(xlabel="seconds", ylabel="kHz")
    bottom.locator_params(axis="x", nbins=4)
    for axes in (top, bottom):  # placed by hand, or each drawing would measure every tick
        axes.yaxis.set_label_coords(-0.14, 0.5)
        axes.set_title("", y=1)
    bottom.xaxis.set_label_coords(0.5, -0.26)
    across = np.linspace(0, 1, COLUMNS)

    def paint(samples: np.ndarray) -> bytes:
        columns = samples[: len(samples) // COLUMNS * COLUMNS].reshape(COLUMNS, -1)
        heights = np.r_[columns.max(axis=1), columns.min(axis=1)[::-1]]
        outline.set_xy(np.c_[np.r_[across, across[::-1]], heights])
        whole = max((len(samples) - mel.n_fft) // mel.hop, 1)  # later frames run past the end
        magnitudes = mel.of(samples)[:whole].T
        image.set_data(20 * np.log10(magnitudes / (magnitudes.max() + 1e-20) + 1e-4))
        image.set_extent((0, len(samples) / rate, 0, BANDS))
        return page.picture(drawn, "jpeg", pil_kwargs={"quality": 70})

    return paint


def cards(sounds: Iterable[Sound], rate: int) -> None:
    """A waveform, a mel spectrogram and a player for each sound. With many, players are shorter."""
    sounds, paint, made = list(sounds), _painter(rate), ""
    seconds = min(EXCERPT_SECONDS, 80 / max(len(sounds), 1))
    for title, detail, samples in sounds:
        samples = np.pad(samples, (0, max(2048 - len(samples), 0)))
        image = base64.b64encode(paint(samples)).decode()
        made += (
            f'<div style="width:280px;overflow-wrap:anywhere"><b>{html.escape(title)}</b><br>'
            f"<small>{html.escape(detail)}</small>"
            f'<img alt="Waveform and spectrogram" src="data:image/jpeg;base64,{image}">'
            f"{player_html(samples[: int(seconds * rate)], rate)}</div>"
        )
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
    names, heard = [], np.flatnonzero(targets.any(axis=0))[:MOST_CARDS]
    for column in targets.T[heard]:
        best = train[(column > 0) & (merit == merit[column > 0].max())].sort_values(
            "seconds", kind="stable"
        )
        names.append(best.index[len(best) // 2])
    clips(dataset, pd.Series([dataset.classes[at] for at in heard], names))
    if len(dataset.classes) > len(heard):
        page.say(f"These are {len(heard)} of the {len(dataset.classes)} classes.")
