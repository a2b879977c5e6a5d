"""Clips and events to see and to hear: spectrograms with players."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from earmark.data.clips import Clips
from earmark.data.dataset import PRESENT, Dataset
from earmark.data.mel import Mel
from earmark.errors import EarmarkError
from earmark.plots import page
from earmark.plots.fragments import loudest, player_html

RATE = 32000
MOST_CARDS = 48
PLAYED_SECONDS = 80  # shared among the players of one call; a second takes 7 kB
BANDS, COLUMNS = 64, 300  # of a picture
EVENTS_IN_VIEW, EVENTS_IN_CARD = 11, 4  # a picture's length, in events' lengths
SHORTEST_VIEW, LONGEST_VIEW, LONGEST_PLAYER = 0.5, 120, 20  # seconds
LETTERS_AN_INCH = 13
EVENT = ["fname", "start", "end", "label"]
Lanes = Mapping[str, pd.DataFrame]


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
        _draw_spectrogram(bottom, padded, sample_rate)
        cards.append(_card(str(title), detail, drawn, samples[:most], sample_rate))
    _show_cards(cards)


def _draw_spectrogram(axes: Axes, samples: np.ndarray, rate: int, start: float = 0) -> None:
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


def _card(title: str, detail: str, drawn: Figure, samples: np.ndarray, rate: int) -> str:
    image = base64.b64encode(page.picture(drawn, "jpeg", pil_kwargs={"quality": 70})).decode()
    return (
        f'<div style="width:300px;overflow-wrap:anywhere"><b>{html.escape(title)}</b><br>'
        f"<small>{html.escape(detail)}</small><br>"
        f'<img alt="Spectrogram" src="data:image/jpeg;base64,{image}">'
        f"{player_html(samples, rate)}</div>"
    )


def _show_cards(cards: list[str]) -> None:
    style = "display:flex;flex-wrap:wrap;gap:16px;align-items:flex-end"
    page.markup(f'<div style="{style}">{"".join(cards) or "None."}</div>')


def plot_events(dataset: Dataset, lanes: Lanes, *, around: pd.DataFrame | None = None) -> None:
    """Show events as bars under their recording's spectrogram, with a player.

    Args:
        dataset: The experiment's data set. The events lie in its training recordings.
        lanes: Tables with the columns fname, start, end (in seconds) and label, by name. Each is
            drawn as a lane of bars.
        around: Events to show one by one, each between dashed lines in a small picture. Without
            it, one wide picture shows a busy stretch of a recording that the tables share.

    Example:
        lanes = {"annotated": dataset.events, "found": found}
        em.plot_events(dataset, lanes)
        em.plot_events(dataset, lanes, around=found.nlargest(4, "score"))
    """
    lanes = {k: v[v["present"] == PRESENT] if "present" in v else v for k, v in lanes.items()}
    if around is None:
        _show_stretch(dataset, lanes)
        return
    cards = []
    for name, start, end, label, score in around.reindex(columns=[*EVENT, "score"]).to_numpy():
        drawn = page.figure(3.3, 1.6 + 0.35 * len(lanes), arranged=False)
        drawn.subplots_adjust(0.27, 0.2, 0.96, 0.98, hspace=0.05)
        view = (start + end) / 2, EVENTS_IN_CARD * (end - start)
        samples, rate = _draw(drawn, dataset, lanes, name, *view)
        drawn.axes[0].vlines([start, end], 0, BANDS, "white", "dashed", linewidth=0.8)
        detail = (
            f"{name}, {start:.2f} to {end:.2f} s{'' if pd.isna(score) else f', score {score:.2f}'}"
        )
        spare = max(len(samples) - PLAYED_SECONDS * rate // len(around), 0) // 2
        cards.append(_card(label, detail, drawn, samples[spare : len(samples) - spare], rate))
    _show_cards(cards)


def _show_stretch(dataset: Dataset, lanes: Lanes) -> None:
    events = next(iter(lanes.values()))
    for other in (dataset.train, *lanes.values()):
        if (shared := events["fname"].isin(other["fname"])).any():
            events = events[shared]
    if events.empty:
        page.show("There are no events to show.")
        return
    name = str(events.groupby("fname")["label"].nunique().idxmax())
    middle = events["start"][events["fname"] == name].quantile(interpolation="higher")
    seconds = EVENTS_IN_VIEW * (events["end"] - events["start"]).quantile(0.75)
    drawn = page.figure(7.5, 2.3 + 0.45 * len(lanes))
    samples, rate = _draw(drawn, dataset, lanes, name, middle, seconds)
    drawn.suptitle(page.short(name, 80))
    page.show(drawn)
    page.markup(player_html(samples[: LONGEST_PLAYER * rate], rate))


def _draw(
    drawn: Figure, dataset: Dataset, lanes: Lanes, name: str, middle: float, seconds: float
) -> tuple[np.ndarray, int]:
    """Draw the `seconds` around `middle` of a recording, and return their samples and rate."""
    row = dataset.train.loc[[name]]
    total, rate = row["seconds"].item(), min(row["rate"].item(), RATE)
    seconds = min(max(seconds, SHORTEST_VIEW), LONGEST_VIEW, total)
    start = float(np.clip(middle - seconds / 2, 0, total - seconds))
    end = start + seconds
    samples = dataset.split(row.assign(start=start, end=end), rate).wave(0).normalised()
    top, below = drawn.subplots(2, sharex=True, height_ratios=[3, len(lanes)])
    _draw_spectrogram(top, samples, rate, start)
    for lane, events in enumerate(lanes.values()):
        seen = events[(events["fname"] == name) & (events["end"] > start) & (events["start"] < end)]
        free = start  # an event that overlaps the one before goes on a second line
        for first, last, label in seen.sort_values("start")[EVENT[1:]].to_numpy():
            left, width = max(first, start), min(last, end) - max(first, start)
            y, free = (lane + 0.22, free) if left < free else (lane - 0.22, last - width / 4)
            colour = f"C{dataset.classes.index(label) % 10}"
            below.barh(y, width, 0.42, left, color=colour, alpha=0.45, ec="white")
            room = int(LETTERS_AN_INCH * drawn.get_figwidth() * width / seconds)
            if room >= min(len(label), 3):
                text = page.short(label, room)
                below.text(left + width / 2, y, text, ha="center", va="center", size=7)
    below.set_yticks(range(len(lanes)), list(lanes))
    below.set(ylim=(len(lanes) - 0.5, -0.5), xlabel="seconds")
    return samples, rate
