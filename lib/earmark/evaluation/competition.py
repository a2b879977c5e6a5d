"""What the data asks for: the shape of a submission, and the metric."""

from earmark.data.dataset import Dataset
from earmark.evaluation import metrics
from earmark.inference.submission_format import Shape, shape_of


def chosen_metric(dataset: Dataset) -> str:
    """The metric of clips: the recipe's, or else the one that suits the data."""
    return dataset.metric or default_metric(
        _asked(dataset), multilabel=dataset.multilabel, windows=bool(dataset.submission_window)
    )


headline_metric = chosen_metric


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
    if shape := _asked(dataset):
        return shape
    if dataset.multilabel or metrics.find(name).reads == "scores":
        return Shape("columns")
    return Shape("ranked", metrics.places(name) or 1)


def _asked(dataset: Dataset) -> Shape | None:
    header = dataset.submission_header
    if len(header) < 2:
        is_fsdkaggle2018 = "post_competition" in dataset.description and not dataset.multilabel
        return Shape("ranked", 3) if is_fsdkaggle2018 else None
    return shape_of(header, dataset.submission_cells or [], dataset.classes, dataset.multilabel)
