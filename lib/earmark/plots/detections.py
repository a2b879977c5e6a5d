"""Events under their recording's spectrogram, to see and to play."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from earmark.data.dataset import PRESENT, Dataset
from earmark.plots import page, sounds
from earmark.plots.fragments import player_html

EVENTS_IN_VIEW, EVENTS_IN_CARD = 11, 4  # a picture's length, in events' lengths
SHORTEST_VIEW, LONGEST_VIEW, LONGEST_PLAYER = 0.5, 120, 20  # seconds
LETTERS_AN_INCH = 13
COLUMNS = ["fname", "start", "end", "label"]
Lanes = Mapping[str, pd.DataFrame]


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
    for name, start, end, label, score in around.reindex(columns=[*COLUMNS, "score"]).to_numpy():
        drawn = page.figure(3.3, 1.6 + 0.35 * len(lanes), arranged=False)
        drawn.subplots_adjust(0.27, 0.2, 0.96, 0.98, hspace=0.05)
        view = (start + end) / 2, EVENTS_IN_CARD * (end - start)
        samples, rate = _draw(drawn, dataset, lanes, name, *view)
        drawn.axes[0].vlines([start, end], 0, sounds.BANDS, "white", "dashed", linewidth=0.8)
        detail = (
            f"{name}, {start:.2f} to {end:.2f} s{'' if pd.isna(score) else f', score {score:.2f}'}"
        )
        spare = max(len(samples) - sounds.PLAYED_SECONDS * rate // len(around), 0) // 2
        cards.append(sounds.card(label, detail, drawn, samples[spare : len(samples) - spare], rate))
    sounds.show_cards(cards)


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
    total, rate = row["seconds"].item(), min(row["rate"].item(), sounds.RATE)
    seconds = min(max(seconds, SHORTEST_VIEW), LONGEST_VIEW, total)
    start = float(np.clip(middle - seconds / 2, 0, total - seconds))
    end = start + seconds
    samples = dataset.split(row.assign(start=start, end=end), rate).wave(0).normalised()
    top, below = drawn.subplots(2, sharex=True, height_ratios=[3, len(lanes)])
    sounds.draw_spectrogram(top, samples, rate, start)
    for lane, events in enumerate(lanes.values()):
        seen = events[(events["fname"] == name) & (events["end"] > start) & (events["start"] < end)]
        free = start  # an event that overlaps the one before goes on a second line
        for first, last, label in seen.sort_values("start")[COLUMNS[1:]].to_numpy():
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
