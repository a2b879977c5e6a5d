"""Events on their spectrograms, to see and to play, and how a detector trades its two errors."""

import base64
import html
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from earmark.data.dataset import Dataset
from earmark.data.mel import Mel
from earmark.evaluation.event_board import fold_detections
from earmark.plots import charts, page
from earmark.plots.fragments import player_html
from earmark.training.batches import Batch

RATE, BANDS, COLUMNS = 32000, 64, 400
EVENTS_IN_VIEW, EVENTS_IN_CARD = 14, 4  # a picture's length, in events' lengths
LONGEST_VIEW = 120  # seconds
MOST_CLASSES = 12
Lanes = Mapping[str, pd.DataFrame]  # tables of events, by what they are


def _around(dataset: Dataset, event: pd.Series, seconds: float) -> tuple[np.ndarray, int, float]:
    """Samples with the event in their middle, their rate, and where they start."""
    row = dataset.train.loc[[event["fname"]]]
    total, rate = row["seconds"].iloc[0], int(min(row["rate"].iloc[0], RATE))
    seconds = min(max(seconds, 0.5), LONGEST_VIEW, total)
    start = float(np.clip((event["start"] + event["end"] - seconds) / 2, 0, total - seconds))
    wave = dataset.split(row.assign(start=start, end=start + seconds), rate).wave(0)
    return wave.normalised(), rate, start


def _draw(
    top: Axes,
    below: Axes,
    sound: tuple[np.ndarray, int, float],
    name: str,
    lanes: Lanes,
    classes: list[str],
) -> None:
    """A spectrogram above, and below it a lane of bars for each table's events."""
    samples, rate, start = sound
    end, hop = start + len(samples) / rate, max(len(samples) // COLUMNS, 1)
    mel = Mel(rate, int(np.clip(2 ** np.ceil(np.log2(2 * hop)), 512, 2048)), hop, BANDS)
    levels = 20 * np.log10(
        mel.of(np.pad(samples, (mel.n_fft // 2, 0)))[: len(samples) // hop + 1].T + 1e-7
    )
    limits = {"vmin": max(np.quantile(levels, 0.05), levels.max() - 70), "vmax": levels.max()}
    top.imshow(
        levels, "magma", origin="lower", aspect="auto", extent=(start, end, 0, BANDS), **limits
    )
    marks = [hertz for hertz in (500, 2000, 8000) if hertz < rate / 2]
    top.set_yticks(
        np.interp(marks, mel.centres, np.arange(BANDS) + 0.5), [f"{x / 1000:g}" for x in marks]
    )
    top.set(ylabel="kHz", xticks=[])
    for lane, events in enumerate(lanes.values()):
        seen = events[(events["fname"] == name) & (events["end"] > start) & (events["start"] < end)]
        levels_free: list[float] = []  # events that overlap go on lines of their own
        for first, last, label in seen.sort_values("start")[["start", "end", "label"]].to_numpy():
            first, last = max(first, start), min(last, end)
            line = next(
                (n for n, free in enumerate(levels_free) if free <= first), len(levels_free)
            )
            levels_free[line : line + 1] = [last - (last - first) / 4]
            y = lane - 0.22 + 0.44 * (line % 2)
            below.barh(
                y,
                last - first,
                0.42,
                first,
                color=f"C{classes.index(label) % 10}",
                alpha=0.45,
                ec="white",
            )
            room = int(24 * top.figure.bbox.width / 160 * (last - first) / (end - start))
            if room >= min(len(label), 3):
                text = page.legible(top.figure, [label], 200)[0]
                below.text(
                    (first + last) / 2, y, page.short(text, room), ha="center", va="center", size=7
                )
    below.set_yticks(range(len(lanes)), list(lanes))
    below.set(xlim=(start, end), ylim=(len(lanes) - 0.5, -0.5), xlabel="seconds")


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
    lanes = {k: own[own["present"] == 1] if "present" in own else own for k, own in lanes.items()}
    if around is None:
        stretch(dataset, lanes)
    else:
        in_context(dataset, around, lanes)


def stretch(dataset: Dataset, lanes: Lanes) -> None:
    """A busy stretch of the first table's events, with every table's below it, and a player."""
    events = next(iter(lanes.values()))
    events = events[events["fname"].isin(dataset.train.index)]
    for other in lanes.values():
        if (shared := events["fname"].isin(other["fname"])).any():
            events = events[shared]
    if events.empty:
        page.show("There are no events to show.")
        return
    own = events[events["fname"] == events.groupby("fname")["label"].nunique().idxmax()]
    seconds = EVENTS_IN_VIEW * float((events["end"] - events["start"]).quantile(0.75))
    sound = _around(dataset, event := own.iloc[len(own) // 2], seconds)
    drawn = page.figure(10, 2.3 + 0.45 * len(lanes))
    top, below = drawn.subplots(2, height_ratios=[3.5, len(lanes)])
    _draw(top, below, sound, event["fname"], lanes, dataset.classes)
    top.set_title(page.legible(drawn, [event["fname"]], 80)[0])
    page.show(drawn)
    page.markup(player_html(sound[0][: 20 * sound[1]], sound[1]))


def in_context(dataset: Dataset, events: pd.DataFrame, lanes: Lanes) -> None:
    """A card for each of `events`, which lies between the dashed lines, with what is around it."""
    made = ""
    for _, event in events.iterrows():
        sound = _around(dataset, event, EVENTS_IN_CARD * (event["end"] - event["start"]))
        drawn = page.figure(3.4, 1.6 + 0.35 * len(lanes), arranged=False)
        top, below = drawn.subplots(2, height_ratios=[3, len(lanes)])
        drawn.subplots_adjust(0.24, 0.2, 0.96, 0.98, hspace=0.05)
        _draw(top, below, sound, event["fname"], lanes, dataset.classes)
        top.vlines([event["start"], event["end"]], 0, BANDS, "white", "dashed", linewidth=0.8)
        top.set_xlim(below.get_xlim())
        below.locator_params(axis="x", nbins=4)
        image = base64.b64encode(page.picture(drawn, "jpeg", pil_kwargs={"quality": 75})).decode()
        detail = f"{event['fname']}, {event['start']:.2f} to {event['end']:.2f} s"
        detail += f", score {event['score']:.2f}" if "score" in event else ""
        samples, rate, _ = sound
        spare = max(len(samples) - int(max(80 / len(events), 4) * rate), 0) // 2
        made += (
            f'<div style="width:306px;overflow-wrap:anywhere"><b>{html.escape(event["label"])}</b>'
            f"<br><small>{html.escape(detail)}</small>"
            f'<img alt="Spectrogram with events" src="data:image/jpeg;base64,{image}">'
            f"{player_html(samples[spare : len(samples) - spare], rate)}</div>"
        )
    page.markup(f'<div style="display:flex;flex-wrap:wrap;gap:16px">{made or "None."}</div>')


def varied(events: pd.DataFrame, most: int = 6) -> pd.DataFrame:
    """The first event of each class, then the second of each, and so on."""
    return events.iloc[
        np.argsort(events.groupby("label").cumcount().to_numpy(), kind="stable")[:most]
    ]


def typical(events: pd.DataFrame) -> pd.DataFrame:
    """An event of median length from each of the commonest classes."""
    by_length = events.iloc[np.argsort((events["end"] - events["start"]).to_numpy(), kind="stable")]
    groups = sorted((own for _, own in by_length.groupby("label")), key=len, reverse=True)
    return pd.DataFrame([own.iloc[len(own) // 2] for own in groups[:MOST_CLASSES]])


def lengths(events: pd.DataFrame) -> None:
    """Each class's count, and the spread of its events' lengths."""
    seconds = (events["end"] - events["start"]).groupby(events["label"])
    rows = pd.DataFrame(
        {k: seconds.quantile(q) for k, q in {"low": 0.05, "median": 0.5, "high": 0.95}.items()}
    )
    counts = seconds.size().sort_values(ascending=False, kind="stable")[: charts.MOST_ROWS]
    rows = rows.loc[counts.index].set_axis(
        [f"{label} ({count:,})" for label, count in counts.items()]
    )
    charts.plot_intervals(
        rows, "median", title="Events of each class, and their lengths", x="seconds"
    )


def of_fold(dataset: Dataset, folder: Path) -> None:
    """A stretch of a held-out recording, with what one trained fold finds in it."""
    assert dataset.events is not None
    found = fold_detections(dataset, folder)
    truth = dataset.events[dataset.events["fname"].isin(found["fname"])].query("present == 1")
    stretch(dataset, {"annotated": truth, "found": found})


def examples(batch: Batch, classes: list[str], seconds: float, most: int = 3) -> None:
    """The first spectrograms of a batch, over their (1 + steps, classes) targets."""
    drawn = page.figure(10, 3)
    columns = drawn.subplots(2, most, height_ratios=[2.5, 1], sharex=True).T
    for (top, below), x, y in zip(columns, batch.inputs, batch.targets, strict=False):
        top.imshow(
            np.log(x.T + 0.003 * x.mean() + 1e-8),
            "magma",
            origin="lower",
            aspect="auto",
            extent=(0, seconds, 0, x.shape[1]),
        )
        y = np.nan_to_num(np.fmax(y[1:], y[0]))
        shown = [at for at in np.argsort(-y.sum(axis=0))[:4] if y[:, at].any()]
        times = (np.arange(len(y)) + 0.5) * seconds / len(y)
        lines = [below.plot(times, y[:, at], color=f"C{at % 10}")[0] for at in shown]
        names = page.legible(drawn, [classes[at] for at in shown], 18)
        top.legend(lines, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8)
        top.set(ylabel="mel band")
        below.set(xlabel="seconds", ylabel="target", ylim=(-0.05, 1.05))
    page.show(drawn)
