from earmark.evaluation.competition import chosen_metric
from earmark.evaluation.metrics import signed_score
from earmark.evaluation.targets import target_of


def headline_score(dataset, targets, scores):
    return signed_score(targets, scores, chosen_metric(dataset), multilabel=dataset.multilabel)


def oof_scores(dataset, oof):
    return target_of(dataset).on(oof.index).scores(oof)
