"""Pictures of members' and blends' scores."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from earmark.evaluation import metrics
from earmark.evaluation.truth import Truth
from earmark.plots import charts, page
from earmark.system.terminal import heading


def explain(metric: str) -> None:
    page.say(f"The headline is {heading(metric)}: {metrics.find(metric).meaning}.")


def leaderboard(board: pd.DataFrame, metric: str) -> None:
    x = f"out-of-fold {heading(metric)}, with its 95% interval"
    charts.plot_intervals(board, metric, title="The leaderboard", x=x)


def by_fold(scores: pd.DataFrame, metric: str) -> None:
    name = heading(metric)
    charts.heatmap(
        scores,
        title=f"{name} by member and fold",
        x="held-out fold",
        y="member and rate (Hz)",
        unit=name,
        decimals=3,
    )


def confusion(counts: pd.DataFrame) -> None:
    """With very many classes, those with the most mistakes."""
    mistakes = (counts.sum(axis=1) - np.diag(counts)).nlargest(charts.MOST_ROWS)
    kept = counts.index[counts.index.isin(mistakes.index)]
    charts.heatmap(
        counts.loc[kept, kept], title="Confusion matrix", x="guess", y="label", unit="clips"
    )


def by_class(scores: pd.DataFrame) -> None:
    """A table, since it holds any name in full."""
    page.table(scores.sort_values("f1", kind="stable"), most=charts.MOST_ROWS)


def worst_errors(truth: Truth, oof: pd.DataFrame, most: int = 6) -> pd.Series:
    """A title for each of the clips whose label got the least probability, by file name."""
    scores, classes = truth.scores(oof), np.array(truth.classes)
    given = np.where(truth.targets > 0, scores, np.inf)
    missed = np.flatnonzero((truth.guesses(oof) < truth.targets).any(axis=1))
    rows = missed[np.argsort(given[missed].min(axis=1), kind="stable")][:most]
    other = np.where(truth.targets > 0, -1, scores)
    titles = [
        f"{classes[given[row].argmin()]} ({given[row].min():.2f}) "
        f"heard as {classes[other[row].argmax()]} ({other[row].max():.2f})"
        for row in rows
    ]
    return pd.Series(titles, truth.names[rows], dtype=object)


def score_against_time(board: pd.DataFrame, metric: str) -> Figure:
    board = board.dropna(subset=["seconds"])[:20]
    drawn = page.figure(8.5, max(3.2, 0.6 + 0.22 * len(board)))
    axes = drawn.subplots()
    for label, (name, row) in zip(page.legible(drawn, board.index), board.iterrows(), strict=True):
        marker = "*" if str(name).startswith("blend: ") else "o"
        error = [[max(row[metric] - row["low"], 0)], [max(row["high"] - row[metric], 0)]]
        axes.errorbar(
            row["seconds"] / 60,
            row[metric],
            error,
            fmt=marker,
            markersize=14 if marker == "*" else 7,
            linewidth=0.8,
            label=label,
        )
    axes.set(
        title="Score against training time",
        xlabel="minutes, summed over folds",
        ylabel=heading(metric),
    )
    axes.set_xlim(0, 1.08 * board["seconds"].max() / 60 + 0.01)
    drawn.legend(loc="outside right upper")
    return drawn
