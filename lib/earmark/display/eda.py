"""Pictures of a data set."""

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from earmark.display import charts, page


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
    heard = clips[clips["seconds"] > 0]
    edges = np.geomspace(heard["seconds"].min() / 1.3, heard["seconds"].max() * 1.3, 40)
    drawn = page.figure(8, 2.6)
    axes = drawn.subplots()
    for split in heard["split"].unique():
        axes.hist(heard["seconds"][heard["split"] == split], edges.tolist(), alpha=0.6, label=split)
    axes.set(title="Clip lengths", xlabel="seconds (log scale)", ylabel="clips", xscale="log")
    axes.xaxis.set_major_locator(
        LogLocator(subs=(1, 2, 3, 4, 5, 7) if edges[-1] < 30 * edges[0] else (1, 3))
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend()
    page.show(drawn)
