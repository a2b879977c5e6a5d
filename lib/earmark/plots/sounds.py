"""Cards that let a reader see and hear a clip."""

import base64
import html
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from earmark.data.clips import Clips
from earmark.data.dataset import Dataset
from earmark.data.mel import Mel
from earmark.errors import EarmarkError
from earmark.plots import page
from earmark.plots.fragments import loudest, player_html

RATE = 32000
MOST_CARDS = 48
PLAYED_SECONDS = 80  # shared among the players of one call; a second takes 7 kB
SHORTEST = 2048  # samples that a picture needs
BANDS, COLUMNS = 64, 256  # of a spectrogram, and of a waveform
Sound = tuple[str, str, np.ndarray]  # a title, a line of detail, and samples


def _painter(rate: int) -> Callable[[np.ndarray], bytes]:
    """A function from samples to a JPEG. It keeps one figure, as making axes takes the longest."""
    mel = Mel(rate, 2 ** round(np.log2(rate / 32)), rate // 100, BANDS)
    drawn = page.figure(3.3, 2.0, arranged=False)  # fixed margins draw several times faster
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


def play(
    sounds: Clips | Sequence[np.ndarray] | np.ndarray,
    titles: Iterable[str] | None = None,
    *,
    sample_rate: int | None = None,
) -> None:
    """Show a waveform, a mel spectrogram and a player for each sound.

    Of a clip, its loudest three seconds are taken. Samples are taken whole. With many sounds the
    players are shorter, so that the notebook stays small. The first 48 sounds are shown.

    Args:
        sounds: Clips, such as `run.train[:4]`, or arrays of shape (samples,), or one such array.
        titles: One for each sound.
        sample_rate: Of arrays, in Hz. Clips know their own.

    Example:
        em.play(run.held_out[:2], ["the first clip", "the second"])
        em.play(batch.inputs[:3], sample_rate=16000)
    """
    if isinstance(sounds, Clips):
        clips, sample_rate = sounds[:MOST_CARDS], sounds.rate
        waves = list(clips.waves())
        arrays = [loudest(wave, sample_rate) for wave in waves]
        details = [
            f"{name}, {len(wave) / sample_rate:.1f} s{'' if verified else ', unverified'}"
            for name, wave, verified in zip(clips.names, waves, clips.verified, strict=True)
        ]
    elif sample_rate is None:
        raise EarmarkError("To play arrays of samples, pass their `sample_rate`.")
    else:
        is_one = len(sounds) and np.ndim(sounds[0]) == 0
        arrays = [np.asarray(own) for own in ([sounds] if is_one else sounds[:MOST_CARDS])]
        details = [f"{len(samples) / sample_rate:.1f} s" for samples in arrays]
    paint, made = _painter(sample_rate), []
    most = PLAYED_SECONDS * sample_rate // max(len(arrays), 1)
    titles = [""] * len(arrays) if titles is None else titles
    for title, detail, samples in zip(titles, details, arrays, strict=False):
        image = paint(np.pad(samples, (0, max(SHORTEST - len(samples), 0))))
        made.append(card(str(title), detail, image, player_html(samples[:most], sample_rate)))
    show_cards(made)


def card(title: str, detail: str, jpeg: bytes, player: str) -> str:
    return (
        f'<div style="width:300px;overflow-wrap:anywhere"><b>{html.escape(title)}</b><br>'
        f"<small>{html.escape(detail)}</small><br>"
        f'<img alt="Spectrogram" src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">'
        f"{player}</div>"
    )


def show_cards(cards: list[str]) -> None:
    style = "display:flex;flex-wrap:wrap;gap:16px;align-items:flex-end"
    page.markup(f'<div style="{style}">{"".join(cards) or "None."}</div>')


def cards(sounds: Iterable[Sound], rate: int) -> None:
    sounds = list(sounds)
    play([s[2] for s in sounds], [s[0] for s in sounds], sample_rate=rate)


def clips(dataset: Dataset, titles: pd.Series) -> None:
    play(dataset.split(dataset.train.loc[titles.index], RATE), titles)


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
