"""Blending prediction tables: fixed weights (equation 8), or weights fitted without a leak."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.evaluation.blend import fit_blend_weights
from earmark.evaluation.truth import Truth
from earmark.inference.logits import combine as combine_arrays
from earmark.inference.logits import logits

Tables = Mapping[str, pd.DataFrame]
PULL = 5.0  # toward equal shares, in units of summed log loss: it matters only on small sets


def combine(
    tables: Sequence[pd.DataFrame], powers: Sequence[float], *, multilabel: bool
) -> pd.DataFrame:
    """The product of the tables, each raised to its power, renormalised."""
    first = tables[0]
    arrays = [table.loc[first.index, first.columns].to_numpy() for table in tables]
    blended = combine_arrays(arrays, powers, multilabel=multilabel)
    return pd.DataFrame(blended, first.index, first.columns)


def geometric_mean(tables: Sequence[pd.DataFrame], *, multilabel: bool) -> pd.DataFrame:
    return combine(tables, [1 / len(tables)] * len(tables), multilabel=multilabel)


@dataclass(frozen=True)
class Blend:
    """`powers` make the test predictions. With fitted weights, `oof` is cross-fitted."""

    powers: dict[str, float]
    oof: pd.DataFrame
    multilabel: bool

    def of(self, tables: Tables) -> pd.DataFrame:
        chosen = [tables[name] for name in self.powers]
        return combine(chosen, list(self.powers.values()), multilabel=self.multilabel)


def fixed_blend(dataset: Dataset, oofs: Tables, weights: Mapping[str, float]) -> Blend:
    """The weighted geometric mean."""
    powers = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    oof = combine([oofs[n] for n in powers], list(powers.values()), multilabel=dataset.multilabel)
    return Blend(powers, oof, dataset.multilabel)


def fitted_blend(dataset: Dataset, oofs: Tables) -> Blend:
    """Calibrate and weigh the members. Each fold's rows get weights fitted on the other folds."""
    tables = list(oofs.values())
    folds = dataset.train["fold"].loc[tables[0].index]
    usable = folds[folds.index.isin(dataset.learnable)]
    if len(tables) < 2 or usable.nunique() < 2:
        return fixed_blend(dataset, oofs, dict.fromkeys(oofs, 1.0))
    parts = []
    for fold in folds.unique():
        powers = fit_powers(Truth.headline(dataset, usable.index[usable != fold]), tables)
        held_out = [table.loc[folds.index[folds == fold]] for table in tables]
        parts.append(combine(held_out, powers, multilabel=dataset.multilabel))
    powers = fit_powers(Truth.headline(dataset, usable.index), tables)
    oof = pd.concat(parts).loc[folds.index]
    return Blend(dict(zip(oofs, powers, strict=True)), oof, dataset.multilabel)


def fit_powers(truth: Truth, tables: Sequence[pd.DataFrame]) -> list[float]:
    members = np.stack([logits(truth.scores(t), multilabel=truth.multilabel) for t in tables])
    return fit_blend_weights(
        members, truth.targets, multilabel=truth.multilabel, metric=truth.metric
    ).tolist()


def blend(dataset: Dataset, oofs: Tables, weights: Mapping[str, float], *, fitted: bool) -> Blend:
    if fitted:
        return fitted_blend(dataset, {name: oofs[name] for name in weights})
    return fixed_blend(dataset, oofs, weights)


def contributions(
    dataset: Dataset, oofs: Tables, weights: Mapping[str, float], *, fitted: bool
) -> pd.DataFrame:
    """For each member, how much the blend gains by having it, with an interval."""
    whole = blend(dataset, oofs, weights, fitted=fitted)
    truth, rows = Truth.headline(dataset, whole.oof.index), {}
    for name in weights if len(weights) > 1 else ():
        rest = {other: weight for other, weight in weights.items() if other != name}
        gain = truth.gain(whole.oof, over=blend(dataset, oofs, rest, fitted=fitted).oof)
        rows[name] = (whole.powers[name], gain.value, gain.low, gain.high)
    return pd.DataFrame.from_dict(rows, "index", columns=["power", "gain", "low", "high"])


def agreement(oofs: Tables) -> pd.DataFrame:
    """For each pair of members, the share of clips on which their top guess is the same."""
    tops = np.stack([table.sort_index().to_numpy().argmax(axis=1) for table in oofs.values()])
    return pd.DataFrame([(tops == top).mean(axis=1) for top in tops], list(oofs), list(oofs))
