"""A forest's graph gives what scikit-learn does."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.svm import SVC

from earmark.errors import EarmarkError
from earmark.inference.graphs import Graph
from earmark.training.sklearn_adapter import SklearnStage


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize(("classes", "least"), [(1, 1), (2, 1), (7, 1), (7, 5), (3, 200)])
def test_the_graph_agrees_with_the_forest(kind, classes, least):
    random = np.random.default_rng(classes)
    features = random.normal(100, 3, (2200, 4)).astype(np.float32)  # float16 is coarse here
    targets = (random.random((200, classes)) < 0.3).astype(float).squeeze()
    rounded = features.astype(np.float16)
    forest = kind(5, min_samples_leaf=least, random_state=0).fit(rounded[:200], targets)
    expected = 0.99 * forest.predict(rounded).reshape(-1, classes) + 0.01 / classes
    stage = SklearnStage(forest)
    graph = Graph(stage.to_onnx([features[:2]], 18).SerializeToString())
    assert np.abs(graph({"features": features})["scores"] - expected).max() < 1e-5
    assert np.abs(stage(features) - expected).max() < 1e-5


def test_another_estimator_is_told_the_way_on():
    with pytest.raises(EarmarkError, match="pass `finish` a function"):
        SklearnStage(SVC())
