"""A scikit-learn forest as the last stage of a model, and as an ONNX graph.

skl2onnx would convert more kinds of estimator, but it doesn't import under scikit-learn 1.10.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import helper
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from earmark.errors import EarmarkError

FLOOR = 0.01  # shared among the classes: a zero would veto the other members of a blend
GRAPH = """<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3]>
forest (float[windows, width] features) => (float[windows, classes] scores) {{
    half = Cast<to = 10>(features)
    rounded = Cast<to = 1>(half)
    votes = ai.onnx.ml.TreeEnsembleRegressor<n_targets = {classes}>(rounded)
    floor = Constant<value_float = {floor:e}>()
    scores = Add(votes, floor)
}}"""


class SklearnStage:
    """A forest that was fitted to (clips, classes) targets.

    It reads features rounded to float16, as they are cached. Otherwise, a feature could fall on
    one side of a split in the notebook, and on the other side in the graph.
    """

    variables = ()

    def __init__(self, forest: Any) -> None:
        if not isinstance(forest, RandomForestRegressor | ExtraTreesRegressor):
            raise EarmarkError(
                f"A {type(forest).__name__} can't be saved as a graph. Use a RandomForestRegressor "
                "or an ExtraTreesRegressor, or pass `finish` a function, which is pickled."
            )
        values = np.concatenate([tree.tree_.value.ravel() for tree in forest.estimators_])
        has_probabilities = values.min() >= 0 and 0.1 < values.max() <= 1  # not numeric targets
        self.forest, self.floor = forest, FLOOR if has_probabilities else 0.0

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        scores = self.forest.predict(inputs.astype(np.float16)).reshape(len(inputs), -1)
        return ((1 - self.floor) * scores + self.floor / scores.shape[1]).astype(np.float32)

    def to_onnx(self, examples: list[np.ndarray], opset: int) -> onnx.ModelProto:
        """A leaf lists only the classes that it holds, which keeps a large forest small."""
        trees, classes = self.forest.estimators_, self.forest.n_outputs_
        attributes: dict[str, Any] = defaultdict(list)
        for number, tree in enumerate(estimator.tree_ for estimator in trees):
            is_leaf = tree.children_left < 0
            listed = tree.value[:, :, 0] != 0
            listed[:, 0] = True  # ONNX Runtime misreads a leaf that lists nothing
            leaves, targets = np.nonzero(listed & is_leaf[:, None])
            columns = {
                "nodes_treeids": np.full(tree.node_count, number),
                "nodes_nodeids": np.arange(tree.node_count),
                "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
                "nodes_featureids": tree.feature.clip(0),
                "nodes_values": tree.threshold,
                "nodes_truenodeids": tree.children_left.clip(0),
                "nodes_falsenodeids": tree.children_right.clip(0),
                "target_treeids": np.full(len(leaves), number),
                "target_nodeids": leaves,
                "target_ids": targets,
                "target_weights": tree.value[leaves, targets, 0] * (1 - self.floor) / len(trees),
            }
            for name, values in columns.items():
                attributes[name] += values.tolist()
        text = GRAPH.format(opset=opset, classes=classes, floor=self.floor / classes)
        model = onnx.parser.parse_model(text)
        (node,) = (node for node in model.graph.node if node.domain)
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return model
