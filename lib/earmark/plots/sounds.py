"""Cards that let a reader see and hear a clip."""

import base64
import html
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from earmark.data.clips import Clips
from earmark.data.mel import Mel
from earmark.errors import EarmarkError
from earmark.plots import page
from earmark.plots.fragments import loudest, player_html

RATE = 32000
MOST_CARDS = 48
PLAYED_SECONDS = 80  # shared among the players of one call; a second takes 7 kB
BANDS, COLUMNS = 64, 300  # of a picture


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
    drawn = page.figure(3.3, 2.0, arranged=False)  # one for all, as making axes takes the longest
    top, bottom = drawn.subplots(2, height_ratios=[1, 2.4])
    drawn.subplots_adjust(0.18, 0.22, 0.97, 0.97, hspace=0.12)
    (outline,) = top.plot([], [], linewidth=0.8)
    top.set(xlim=(0, COLUMNS), xticks=[], ylim=(-1, 1), yticks=[0], ylabel="level")
    bottom.set_xlabel("seconds")
    cards, most = [], PLAYED_SECONDS * sample_rate // max(len(arrays), 1)
    titles = [""] * len(arrays) if titles is None else titles
    for title, detail, samples in zip(titles, details, arrays, strict=False):
        padded = np.pad(samples, (0, COLUMNS - len(samples) % COLUMNS))
        columns = padded.reshape(COLUMNS, -1) / max(np.abs(padded).max(), 1)
        extremes = np.c_[columns.min(axis=1), columns.max(axis=1)]
        outline.set_data(np.arange(COLUMNS).repeat(2), extremes.ravel())
        draw_spectrogram(bottom, padded, sample_rate)
        cards.append(card(str(title), detail, drawn, samples[:most], sample_rate))
    show_cards(cards)


def draw_spectrogram(axes: Axes, samples: np.ndarray, rate: int, start: float = 0) -> None:
    """Draw a mel spectrogram in decibels, in place of any that the axes had."""
    hop, end = max(len(samples) // COLUMNS, 1), start + len(samples) / rate
    mel = Mel(rate, int(np.clip(2 ** np.ceil(np.log2(2 * hop)), 512, 2048)), hop, BANDS)
    centred = np.pad(samples, (mel.n_fft // 2, 0))
    levels = 20 * np.log10(mel.of(centred)[: len(samples) // hop + 1].T + 1e-7)
    floor = max(np.quantile(levels, 0.05), levels.max() - 70)
    for image in axes.get_images():
        image.remove()
    extent = start, end, 0, BANDS
    axes.imshow(levels, "magma", origin="lower", aspect="auto", extent=extent, vmin=floor)
    marks = [hertz for hertz in (500, 2000, 8000) if hertz <= rate / 2]
    places = np.interp(marks, mel.centres, np.arange(BANDS) + 0.5)
    axes.set_yticks(places, [f"{hertz / 1000:g}" for hertz in marks])
    axes.set(ylabel="kHz", xlim=(start, end))


def card(title: str, detail: str, drawn: Figure, samples: np.ndarray, rate: int) -> str:
    image = base64.b64encode(page.picture(drawn, "jpeg", pil_kwargs={"quality": 70})).decode()
    return (
        f'<div style="width:300px;overflow-wrap:anywhere"><b>{html.escape(title)}</b><br>'
        f"<small>{html.escape(detail)}</small><br>"
        f'<img alt="Spectrogram" src="data:image/jpeg;base64,{image}">'
        f"{player_html(samples, rate)}</div>"
    )


def show_cards(cards: list[str]) -> None:
    style = "display:flex;flex-wrap:wrap;gap:16px;align-items:flex-end"
    page.markup(f'<div style="{style}">{"".join(cards) or "None."}</div>')
