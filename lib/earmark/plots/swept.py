"""A sweep's table, and its score against each parameter."""

from collections.abc import Mapping

import pandas as pd

from earmark.plots import page
from earmark.system.terminal import heading


def show(tables: Mapping[str, pd.DataFrame], metric: str) -> None:
    """Each table has a row per member: its swept values as text, then `metric`, low and high."""
    if not tables:
        page.say("Nothing was swept.")
    for family, rows in tables.items():
        parameters = rows.columns[: rows.columns.get_loc(metric)]  # type: ignore[misc]
        page.table(rows)
        drawn = page.figure(min(3.4 * len(parameters) + 1, 11), 2.6)
        plots = drawn.subplots(1, len(parameters), sharey=True, squeeze=False)[0]
        for axes, parameter in zip(plots, parameters, strict=True):
            order = pd.to_numeric(rows[parameter], errors="coerce").argsort(kind="stable")
            ordered = rows.iloc[order] if order.min() >= 0 else rows
            places, values = pd.factorize(ordered[parameter])
            axes.vlines(places, ordered["low"], ordered["high"], color="C0", alpha=0.4)
            axes.plot(places, ordered[metric], "o")
            axes.set_xticks(range(len(values)), page.legible(drawn, values, 16))
            axes.set(
                title=f"{family}: {parameter}", xlabel=parameter, xlim=(-0.5, len(values) - 0.5)
            )
        plots[0].set_ylabel(heading(metric))
        page.show(drawn)
