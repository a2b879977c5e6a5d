"""Pictures of a data set."""

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from earmark.data.spectra import share_between
from earmark.plots import charts, page

QUIETEST_DECIBELS = -40


def class_balance(counts: pd.DataFrame) -> None:
    """`counts` has a row per class, and the columns "verified" and "unverified"."""
    ordered = counts.loc[counts.sum(axis=1).sort_values(ascending=False, kind="stable").index]
    title, half = "Training clips per class", charts.MOST_ROWS // 2
    if len(ordered) > charts.MOST_ROWS:
        ordered = pd.concat([ordered[:half], ordered[-half:]])
        title += f": the {half} largest and {half} smallest"
    drawn, axes = charts.tall(len(ordered))
    places = charts.name_rows(axes, ordered.index)
    axes.barh(places, ordered["verified"], label="verified")
    axes.barh(
        places, ordered["unverified"], left=ordered["verified"], label="unverified", color="#a9cce8"
    )
    axes.set(title=title, xlabel="clips")
    drawn.legend(loc="outside right upper")
    page.show(drawn)


def durations(clips: pd.DataFrame) -> None:
    decoded = clips[clips["seconds"] > 0]
    edges = np.geomspace(decoded["seconds"].min() / 1.3, decoded["seconds"].max() * 1.3, 40)
    drawn = page.figure(8, 2.6)
    axes = drawn.subplots()
    for split in decoded["split"].unique():
        axes.hist(
            decoded["seconds"][decoded["split"] == split], edges.tolist(), alpha=0.6, label=split
        )
    axes.set(title="Clip lengths", xlabel="seconds (log scale)", ylabel="clips", xscale="log")
    axes.xaxis.set_major_locator(
        LogLocator(subs=(1, 2, 3, 4, 5, 7) if edges[-1] < 30 * edges[0] else (1, 3))
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend()
    page.show(drawn)


def energy_by_frequency(spectra: pd.DataFrame, *, low: float, high: float) -> None:
    """`spectra` as from `class_spectra`, against the range in hertz that a model hears."""
    if spectra.empty:
        page.say("No clip with sound in it could be read from the data folder.")
        return
    bands = pd.IntervalIndex(spectra.columns)
    edges = np.append(bands.left, bands.right[-1])
    decibels = 10 * np.log10(spectra.div(spectra.max(axis=1), axis=0).to_numpy() + 1e-12)
    drawn, axes = charts.tall(len(spectra))
    rows = np.arange(len(spectra) + 1) - 0.5
    mesh = axes.pcolormesh(np.log10(edges), rows, decibels, cmap="Blues", vmin=QUIETEST_DECIBELS)
    places = charts.name_rows(axes, spectra.index)
    for limit in (low, high):
        axes.axvline(np.log10(limit), color="C3", linestyle="--", linewidth=1.2)
    top = 1.1 * max(edges[-1], high)
    marks = [m for m in (30, 100, 300, 1e3, 3e3, 1e4, 3e4, 1e5) if m <= top]
    axes.set_xticks(np.log10(marks), [_hertz(mark) for mark in marks])
    axes.set(
        title=f"Energy by frequency, and the share from {_hertz(low)} to {_hertz(high)}",
        xlabel="frequency (log scale)",
        xlim=np.log10([edges[0], top]),
    )
    for place, share in zip(places, share_between(spectra, low, high), strict=True):
        axes.text(1.01, place, f"{share:.0%}", transform=axes.get_yaxis_transform(), va="center")
    drawn.colorbar(mesh, label="dB from the peak", pad=0.02)
    page.show(drawn)


def _hertz(value: float) -> str:
    return f"{value / 1000:g} kHz" if value >= 1000 else f"{value:g} Hz"
