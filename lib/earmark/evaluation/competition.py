"""What a competition asks for: its metric, and a submission in the shape of its sample."""

import numpy as np
import pandas as pd

from earmark.data.dataset import Dataset
from earmark.errors import EarmarkError
from earmark.evaluation import metrics
from earmark.inference.cards import Numbers
from earmark.inference.submission_format import Shape, filled_cells, shape_of, unheard


def chosen_metric(dataset: Dataset) -> str:
    """The metric of clips: the recipe's, or else the one that suits the data."""
    if dataset.metric and (dataset.metric in metrics.OF_NUMBERS) != dataset.numeric:
        taken, other = ("numbers", "classes") if dataset.numeric else ("classes", "number")
        raise EarmarkError(
            f"The targets are {taken}, which {dataset.metric} doesn't score. Choose another "
            f"metric, or use --set data.target={other}"
        )
    if dataset.numeric:
        return dataset.metric or "rmse"
    return dataset.metric or default_metric(
        _asked(dataset), multilabel=dataset.multilabel, windows=bool(dataset.submission_window)
    )


def default_metric(shape: Shape | None, *, multilabel: bool, windows: bool = False) -> str:
    """Balanced accuracy is the fallback, as no constant guess scores well on it."""
    if windows and shape and shape.kind == "columns":
        return "roc_auc"
    if multilabel:
        return "lwlrap"
    if shape and shape.count > 1:
        return f"map{shape.count}"
    return "roc_auc" if shape and shape.kind == "probability" else "balanced_accuracy"


def ranking_metric(multilabel: bool) -> str:
    """metrics.json has this one, whatever the chosen metric is."""
    return "lwlrap" if multilabel else "map3"


def submission_shape(dataset: Dataset) -> Shape:
    """The sample submission's shape, or without one, what the metric reads."""
    name = chosen_metric(dataset)
    if dataset.numeric:
        return Shape("numbers")
    if shape := _asked(dataset):
        return shape
    if dataset.multilabel or name in metrics.NEED_PROBABILITIES:
        return Shape("columns")
    return Shape("ranked", metrics.places(name) or 1)


def _asked(dataset: Dataset) -> Shape | None:
    header = dataset.submission_header
    if len(header) < 2:
        is_fsdkaggle2018 = "post_competition" in dataset.description and not dataset.multilabel
        return Shape("ranked", 3) if is_fsdkaggle2018 else None
    return shape_of(header, dataset.submission_cells, dataset.classes, dataset.multilabel)


def numbers_of(dataset: Dataset) -> Numbers | None:
    """What a model's card says about numeric targets. Kappa scores only whole numbers."""
    if not dataset.numeric:
        return None
    values = dataset.targets(dataset.train["label"])
    limits = np.rint([values.min(axis=0), values.max(axis=0)]).tolist()
    return Numbers(values.mean(axis=0).tolist(), limits if dataset.metric == "qwk" else None)


def submission(dataset: Dataset, predictions: pd.DataFrame) -> pd.DataFrame:
    """The sample submission's rows and columns, filled as the sample is."""
    shape, header = submission_shape(dataset), dataset.submission_header
    if len(header) < 2:
        header = [
            "fname",
            *(dataset.classes if shape.kind in ("columns", "numbers") else ["label"]),
        ]
    if names := dataset.test.index.tolist():
        scores = predictions.loc[names, dataset.classes].to_numpy()
    else:
        names = dataset.submission_rows
        scores = np.tile(unheard(dataset.classes, dataset.multilabel), (len(names), 1))
    if numbers := numbers_of(dataset):
        scores = numbers.submitted(scores)
    cells = filled_cells(shape, header, dataset.classes, scores)
    return pd.DataFrame([[k, *row] for k, row in zip(names, cells, strict=True)], columns=header)
