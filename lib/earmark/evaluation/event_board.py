import pandas as pd

from earmark.evaluation.targets import target_of

EVENT_PRODUCTS = ("metrics.json", "ensemble", "events/oof.csv", "events/test.csv")


def fold_detections(dataset, folder):
    return target_of(dataset).fold_predictions(folder)[""]


def fold_scores(dataset, folder):
    names = dataset.train.index[dataset.train["fold"] == int(folder.name[4:])]
    return pd.Series(target_of(dataset).on(names).scores(fold_detections(dataset, folder)))
